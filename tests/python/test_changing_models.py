"""Models of a type that changes, and of records that end."""

import asyncio
import warnings
from dataclasses import dataclass
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr, create_model
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

import everwas
from tests.support.cluster import connect
from tests.support.data import field, rows


class Euros(BaseModel):
    model_config = ConfigDict(extra="forbid")
    number: str
    euros: int


class WithNote(Euros):
    note: str | None = None


class Cents(BaseModel):
    number: str
    cents: int


@dataclass
class Claim:
    policy: Annotated[UUID | None, everwas.Reference("policies")]
    others: list[Annotated[UUID, everwas.Reference("policies")]]


def to_cents(old):
    return {"number": old["number"], "cents": old["euros"] * 100}


@pytest.fixture
def old(store):
    policies = store.model("policies", Euros, unique=["number"])
    policies.put([Euros(number=f"P{n}", euros=n) for n in range(5)])
    return policies


def in_cents(store, upgrade=to_cents):
    return store.model("policies", Cents, unique=["number"], upgrade=upgrade)


def test_an_old_writer_keeps_a_newer_field(store, old):
    with warnings.catch_warnings(action="error"):
        new = store.model("policies", WithNote, unique=["number"])
    noted = new.put(WithNote(number="P1", euros=1, note="kept"))
    assert old.update(noted, Euros(number="P1", euros=2)).content == Euros(number="P1", euros=2)
    assert [old.put(Euros(number="P1", euros=3)).outcome for _ in range(2)] == ["updated", "unchanged"]
    assert new.get(noted.entity_id).content == WithNote(number="P1", euros=3, note="kept")


def test_without_upgrade_a_model_warns_and_a_read_says_what_to_do(store, old):
    record = old.find(number="P1")
    with pytest.warns(UserWarning, match="do not fit Cents.*upgrade"):
        new = in_cents(store, None)
    with pytest.raises(
        everwas.Conflict, match=f"/cents of the entity {record.entity_id}.*an upgrade function"
    ) as error:
        new.get(record.entity_id)
    assert (error.value.entity_id, error.value.path) == (record.entity_id, "/content/cents")
    with pytest.raises(everwas.Conflict, match="later Schema version"):
        old.get(new.create(Cents(number="P9", cents=1)).entity_id)


def test_every_read_goes_through_upgrade(store, old):
    record, ordinals = old.find(number="P2"), set()
    new = in_cents(store, lambda content, ordinal: ordinals.add(ordinal) or to_cents(content))
    new.update(record, Cents(number="P2", cents=250))
    assert new.get(record.entity_id, as_of=record.recorded_at).content.cents == 200
    assert new.find(number="P3").content.cents == 300
    assert [each.content.cents for each in new.list(order_by="number", page_size=2)] == [0, 100, 250, 300, 400]
    assert (ordinals, new.count(outdated=True), new.count(containing={"cents": 300})) == ({1}, 4, 0)
    assert new.revert(record).content.cents == store.get_entity(record.entity_id).content["cents"] == 200


def test_a_migration_closes_the_old_shape(db, store, old):
    new, notices = in_cents(store), []
    old.archive(old.find(number="P0"))
    before = rows(db)
    with pytest.raises(everwas.Error, match="current"):
        old.migrate()
    assert (new.migrate(dry_run=True), rows(db)) == (4, before)

    assert new.migrate(batch_size=3, context={"job": "cents"}, on_notice=notices.append) == 4
    assert notices == ["migrate: 3 entities migrated", "migrate: 4 entities migrated"]
    assert len(list(store.audit_log(context_containing={"job": "cents"}))) == 4
    assert sorted(each.content["cents"] for each in store.list_entities("business")) == [100, 200, 300, 400]
    with pytest.raises(everwas.Conflict, match="SCHEMA-16"):
        store.model("policies", Euros).create(Euros(number="P9", euros=9))
    assert (new.migrate(), store.verify()) == (0, [])


@pytest.mark.parametrize(
    "upgrade, said",
    [
        (lambda old: to_cents(old) | {"cents": 1 // (old["euros"] % 2)}, "ZeroDivisionError.*2 more"),
        (lambda old: to_cents(old) | {"number": "same"}, "UNIQUE-1"),
        (lambda old: to_cents(old) | {"cents": "many"}, "/cents.*4 more"),
        (lambda old: to_cents(old) | old, "/euros.*rename or remove"),
        (lambda old: to_cents(old) | {"number": "\0"}, "cannot be stored"),
        (lambda old: None, "must return the content"),
    ],
)
def test_a_migration_that_would_fail_changes_nothing(db, store, old, upgrade, said):
    new = in_cents(store, upgrade)
    before = rows(db)
    with pytest.raises(everwas.Error, match=said) as refused:
        new.migrate(batch_size=1)
    assert (rows(db), refused.value.entity_id in {each.entity_id for each in old.list()}) == (before, True)


@pytest.mark.parametrize("upgrade", ["to_cents", lambda: {}, lambda a, b, c: {}])
def test_a_bad_upgrade_is_refused_before_the_type_changes(db, store, old, upgrade):
    before = rows(db)
    with pytest.raises(everwas.Invalid, match="upgrade must"):
        in_cents(store, upgrade)
    assert rows(db) == before


def test_only_a_dry_run_joins_the_applications_transaction(dsn, store, old):
    new, engine = (
        in_cents(store),
        create_engine("postgresql+psycopg://", creator=lambda: connect(dsn, autocommit=False)),
    )
    with Session(engine) as session:
        new.using(session).create(Cents(number="P9", cents=9))
        assert new.using(session).migrate(dry_run=True) == 5
        with pytest.raises(everwas.Invalid, match="autocommit"):
            new.using(session).migrate()
        assert new.count() == 5
        session.commit()
    engine.dispose()
    assert (new.count(), new.count(outdated=True)) == (6, 5)


def test_the_async_model_migrates(dsn, old):
    async def migrate():
        async with await everwas.connect_async(dsn) as store:
            new = await in_cents(store)
            counts = await asyncio.gather(new.migrate(batch_size=1), new.migrate(batch_size=2))
            return sum(counts), await new.count(outdated=True), (await new.find(number="P4")).content.cents

    assert asyncio.run(migrate()) == (5, 0, 400)


def test_the_store_migrates_with_a_sql_function(db, store, old):
    db.execute(
        "CREATE FUNCTION to_cents(c jsonb) RETURNS jsonb RETURN jsonb_build_object('cents', c['euros']::int * 100)"
    )
    with pytest.warns(UserWarning, match="number"):
        store.define_type("policies", {"cents": field("integer")})
    with pytest.raises(everwas.Invalid, match="give it to a model as upgrade"):
        store.migrate_type("policies", to_cents)
    assert [store.migrate_type("policies", "to_cents(jsonb)", dry_run=dry) for dry in (True, False, False)] == [5, 5, 0]
    assert sum(each.content["cents"] for each in store.list_entities("business")) == 1000


def test_a_record_is_archived_redacted_and_brought_back(store, old):
    first = old.find(number="P1")
    second = old.update(first, Euros(number="P1", euros=7))
    with pytest.raises(everwas.Conflict, match="VERSION-6"):
        old.archive(first)
    old.archive(second)
    with pytest.raises(everwas.Gone, match="ARCHIVE-1"):
        old.get(first.entity_id)
    assert (old.find(number="P1"), old.count(), old.count(include_archived=True)) == (None, 4, 5)
    assert [each.entity_id for each in old.list(include_archived=True) if each.is_archived] == [first.entity_id]
    assert old.redact(first.entity_id, {"number": "erased"}) == 3
    back = old.revert(first.version_id)
    assert (back.content, back.is_archived) == (Euros(number="erased", euros=1), False)


def test_a_model_does_not_reach_another_types_entity(db, store, old):
    claims, record = store.model("claims", Claim), old.find(number="P1")
    before = rows(db)
    for call in (
        claims.archive,
        claims.history,
        claims.delete,
        lambda entity_id: claims.redact(entity_id, {"number": ""}),
    ):
        with pytest.raises(everwas.NotFound):
            call(record.entity_id)
    with pytest.raises(everwas.NotFound):
        claims.revert(record.version_id)
    assert rows(db) == before


def test_referred_gives_the_target_as_it_is_now(store, old):
    claims, first = store.model("claims", Claim), old.find(number="P1")
    claim = claims.create(Claim(first.version_id, [first.version_id]))
    now = old.update(first, Euros(number="P1", euros=7))
    assert old.referred(claim, "policy") == old.referred(claim, "/others/0") == now
    assert old.referred(claim, "policy", as_of=claim.recorded_at) == first
    assert old.referred(claims.create(Claim(None, [])), "policy") is None
    for name, said in [("polcy", "no field polcy"), ("others", "does not hold one reference")]:
        with pytest.raises(everwas.Invalid, match=said):
            old.referred(claim, name)
    with pytest.raises(everwas.NotFound, match="That id is a version's") as refused:
        old.get(claim.content.policy)
    assert refused.value.entity_id == first.entity_id


def test_a_job_is_found_undone_and_made_anonymous(store, old):
    with store.context(job="raise", actor="u17"):
        raised = old.put(Euros(number="P1", euros=9))
    [entry] = store.audit_log(resource_name="policies", entity_id=raised.entity_id, from_at=raised.recorded_at)
    store.redact_context(entry.seq, {"actor": "erased"})
    assert store.undo({"actor": "u17"}) == []
    assert store.undo({"job": "raise"}) == [everwas.UndoneEntity(raised.entity_id, "reverted")]
    assert old.get(raised.entity_id).content.euros == 1


def test_a_migration_does_not_save_what_would_not_read_back(store, old):
    class Masked(BaseModel):
        number: SecretStr
        euros: int
        note: str = ""

    masked = store.model("policies", Masked, upgrade=dict)
    with pytest.raises(everwas.Error, match="/number cannot be saved"):
        masked.migrate()
    assert masked.count(outdated=True) == 5


def test_reverting_saves_the_record_as_the_model_reads_it(store, old):
    first = old.find(number="P1")
    assert in_cents(store, lambda c: c | to_cents(c)).revert(first.version_id).content == Cents(number="P1", cents=100)


def test_a_put_is_saved_though_an_outdated_record_looks_the_same(store, old):
    class Small(BaseModel):
        number: str
        euros: int = Field(le=1000)

    doubled = store.model("policies", Small, unique=["number"], upgrade=lambda c: c | {"euros": 2 * c["euros"]})
    saved = doubled.put([Small(number="P1", euros=1)] * 2)
    assert [(each.outcome, each.content.euros) for each in saved] == [("updated", 1), ("unchanged", 1)]


@pytest.mark.parametrize(
    ("around", "holding"),
    [
        (lambda inner: inner | int, lambda value: value),
        (lambda inner: dict[str, inner], lambda value: {"a": value}),
        (lambda inner: list[tuple[int, inner]] | None, lambda value: [(1, value)]),
    ],
)
def test_a_change_inside_a_json_field_goes_through_upgrade(store, around, holding):
    before, after = (create_model("Holder", held=(around(inner), ...)) for inner in (Euros, Cents))
    saved = store.model("holders", before).create(before(held=holding(Euros(number="P", euros=1))))
    assert store.model("holders", before).schema_version_id == saved.schema_version_id
    holders = store.model("holders", after, upgrade=lambda _: {"held": holding({"number": "P", "cents": 100})})
    assert holders.migrate() == 1
    assert holders.get(saved.entity_id).content == after(held=holding(Cents(number="P", cents=100)))


def test_a_model_can_go_back_to_an_earlier_shape(store, old):
    in_cents(store).migrate()
    store.revert_entity(store.model("policies", Euros).schema_version_id)

    def to_euros(content):
        return {"number": content["number"], "euros": content["cents"] // 100}

    again = store.model("policies", Euros, unique=["number"], upgrade=to_euros)
    assert (again.migrate(), again.find(number="P2").content.euros) == (5, 2)


def test_a_class_in_a_union_gains_a_member_that_another_has(store):
    unions = [Euros | Cents, create_model("Both", __base__=Euros, cents=(int, 0)) | Cents]
    assert len({store.model("holders", create_model("H", held=(u, ...))).schema_version_id for u in unions}) == 2


@pytest.mark.parametrize("name, kind", [("code", str), ("number", int)])
def test_a_key_that_has_changed_misses_no_outdated_record(store, old, name, kind):
    model = create_model("Keyed", **{name: kind})
    with pytest.warns(UserWarning, match="unique index"):
        new = store.model("policies", model, unique=[name], upgrade=lambda old: {name: kind(old["number"][1:])})
    for use_key in (lambda: new.find(**{name: kind(1)}), lambda: new.put(model(**{name: kind(1)}))):
        with pytest.raises(everwas.Conflict, match="run the model's migrate first"):
            use_key()
    new.migrate()
    assert (new.put(model(**{name: kind(1)})).outcome, new.find(**{name: kind(9)})) == ("unchanged", None)
    later = store.model("policies", create_model("Later", __base__=model, note=(str, "")), unique=[name], upgrade=dict)
    assert later.find(**{name: kind(9)}) is None


def test_reverting_does_not_bring_back_what_is_redacted_meanwhile(store, old):
    first, erasures = old.find(number="P1"), [{"number": "erased"}]
    old.archive(first)

    def upgrade(content):
        while erasures:
            store.redact(first.entity_id, erasures.pop())
        return {"number": content["number"], "cents": content.pop("euros") * 100}

    new = in_cents(store, upgrade)
    with pytest.raises(everwas.Conflict, match="since you read it"):
        new.revert(first)
    assert {version.content["number"] for version in store.list_versions(first.entity_id)} == {"erased"}
    assert new.revert(first).content == Cents(number="erased", cents=100)
    with pytest.raises(everwas.Invalid, match="must be an object with stored"):
        store.revert_entity(first.version_id, upgraded={"content": {}})
