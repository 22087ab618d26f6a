"""The store against an independent model, under a random mix of everything, one transaction at a time."""

import inspect
from contextlib import closing
from random import Random

import pytest

from tests.support.cluster import value
from tests.support.concurrency import ISOLATIONS
from tests.support.data import SOAK, at, damage
from tests.support.model import ROUTINES
from tests.support.referee import Referee
from tests.support.rounds import next_round
from tests.support.writer import Writer

UNMODELLED_ROUTINES = {
    "restore": "needs an empty store, so nothing can write beside it",
    "new_id": "writes nothing",
}
UNMODELLED_ARGUMENTS = {
    "context": "stands in for the setting, which every transaction here has",
    "matching": "is a jsonpath, which PostgreSQL evaluates",
}
MAY_WRITE = """
    SELECT proname,
           ARRAY(SELECT name FROM unnest(proargnames, proargmodes) a (name, mode) WHERE coalesce(mode, 'i') = 'i')
    FROM pg_proc WHERE pronamespace = 'everwas'::regnamespace AND provolatile = 'v'"""


def test_the_model_has_every_routine_that_writes_with_all_its_arguments(db):
    """The random tests call all that the model has, and each fails unless every one of those succeeded in it."""
    stored = dict(db.execute(MAY_WRITE).fetchall())
    assert set(stored) == {*ROUTINES, *UNMODELLED_ROUTINES}, "see tests/support/model/__init__.py"
    for name, routine in ROUTINES.items():
        _, *modelled = inspect.signature(routine.apply).parameters
        assert set(stored[name]) - set(UNMODELLED_ARGUMENTS) == set(modelled), name


def plain(version):
    ids = (version.entity_id, version.version_id, version.previous_version_id, version.schema_version_id)
    entity, own, previous, schema = (x and str(x) for x in ids)
    members = {"entityId": entity, "versionId": own, "previousVersionId": previous, "category": version.category}
    return members | {"schemaVersionId": schema, "content": version.content}


def check_reads(store, model, past, random):
    page_size = random.randint(1, 4)
    as_of, then = random.choice([(None, [v["versionId"] for v in model.current()]), random.choice(past)])
    heads = sorted((model.versions[own] for own in then if own in model.versions), key=lambda v: v["entityId"])
    paging = {"page_size": page_size, "as_of": as_of}
    entity = random.choice(list(model.chains))
    schema = random.choice([None, *model.current("entity_schema")])
    name, type_id = (schema["content"]["resourceName"], schema["entityId"]) if schema else (None, None)
    referring = {own for own, _, _, target in model.references() if target == entity}
    start = at(random.randint(0, 6))
    end = start + (at(random.randint(1, 4)) - at(0))

    assert [plain(v) for v in store.list_versions(entity)] == [model.versions[own] for own in model.chains[entity]]
    for head in random.sample(heads, min(2, len(heads))):
        assert (
            plain(store.get_entity(head["entityId"], as_of=as_of))
            == plain(store.get_version(head["versionId"]))
            == head
        )
    of_type = [v for v in heads if not name or (v["category"] == "business" and model.type_of(v) == type_id)]
    assert [plain(v) for v in store.list_entities(None, name, **paging)] == of_type
    assert [plain(v) for v in store.list_entities(referring_to=entity, **paging)] == [
        v for v in heads if v["versionId"] in referring
    ]
    assert [str(r.version_id) for r in store.list_referrers(entity, "all", page_size=page_size)] == sorted(referring)

    listed = model.observations(start, end, type_id, heads)
    seen = {v["versionId"]: model.versions.get(v["content"]["contentVersionId"], {}).get("content") for v in listed}
    assert [(plain(o), o.observed) for o in store.list_observations(start, end, name, **paging)] == [
        (v, seen[v["versionId"]]) for v in listed
    ]
    for filters, passes in [
        ({"containing": {"title": "a"}}, lambda v: (seen[v["versionId"]] or {}).get("title") == "a"),
        ({"referring_to": entity}, lambda v: v["content"]["contentVersionId"] in referring),
        ({"observer_id": entity}, lambda v: model.entity_of(v["content"]["observerVersionId"]) == entity),
    ]:
        assert [plain(o) for o in store.list_observations(start, end, name, **paging, **filters)] == list(
            filter(passes, listed)
        )

    reached, level, references = {}, {model.chains[entity][-1]}, model.references()
    for depth in range(1, 11):
        found = {
            (own, path): target for own, path, target, _ in references if own in level and (own, path) not in reached
        }
        reached |= dict.fromkeys(found, depth)
        level = set(found.values())
    assert {(str(s.version_id), s.path): s.depth for s in store.trace(model.chains[entity][-1])} == reached


@pytest.mark.soaked
@pytest.mark.parametrize("mode", ["serial", "parallel"])
def test_the_store_does_what_the_model_does(dsn, store, mode):
    random, past = Random(mode), []
    writer = Writer(random, is_alone=True)
    with closing(Referee(dsn)) as referee:
        for number in range(1, 500 if SOAK else 60):
            transactions = next_round(referee, writer, mode, random.choices(ISOLATIONS, k=4), most_calls=2)
            for transaction in transactions:
                referee.session.run(transaction)
            referee.judge(transactions)
            model = referee.model
            past.append((value(referee.db, "SELECT clock_timestamp()"), [v["versionId"] for v in model.current()]))
            if model.chains and number % 3 == 0:
                check_reads(store, model, past[-10:], random)
            if model.references() and number % 10 == 0:
                damage(referee.db, "DELETE FROM version_references")
                assert store.rebuild(batch_size=5) == len(model.references())
            if number % 25 == 0:
                referee.start_afresh()
                past = []
    # The run must have reached what it claims to compare.
    assert referee.unreached("UNIQUE-1", "REFERENCE-1", "new", "retry", "left out", "unchanged", "grown") == []
    assert len(referee.seen) > 30, referee.seen
