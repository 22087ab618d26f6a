"""Finding what the calls with a context saved, and taking it back."""

import pytest
from psycopg.types.json import Jsonb

import everwas
from tests.support.cluster import connect
from tests.support.data import field, keyed_store, rows, thing
from tests.support.plain_sql import call, one, refused, with_context

JOB = {"job": "repricing"}


def outcomes(db, **options):
    return dict(call(db, "undo", JOB, **options))


def test_each_entity_is_reverted_archived_or_left(db, store, mode):
    changed, overtaken, ended, gone = (thing(store, name="before") for _ in range(4))
    with store.context(**JOB, actor="u1"):
        store.update_entity(store.update_entity(changed.version_id, {"name": "once"}).version_id, {"name": "twice"})
        between = store.update_entity(overtaken.version_id, {"name": "wrong"})
        store.update_entity(gone.version_id, {})
        made = thing(store)
        a_type = store.get_version(store.define_type("others", {}))
    with with_context(db, **JOB):
        call(db, "archive_entity", ended.entity_id)
    store.update_entity(between.version_id, {"name": "mended"})
    store.delete_entity(gone.entity_id)
    versions = [changed, ended, made, overtaken, a_type]
    expected = dict(
        zip((v.entity_id for v in versions), ["reverted", "reverted", "archived", "left", "left"], strict=True)
    )

    before = rows(db)
    assert (outcomes(db, dry_run=True), rows(db)) == (expected, before)
    assert outcomes(db) == expected
    assert sorted(v.content["name"] for v in store.list_entities(resource_name="things")) == [
        "before",
        "before",
        "mended",
    ]
    assert (set(outcomes(db).values()), store.verify()) == ({"left"}, [])


def test_swapped_keys_and_restraints_go_back_together(db, store, mode):
    keyed_store(store)
    before = {v.entity_id: v.content for v in store.list_entities(resource_name="tools")}
    b, c = (store.find_entity("tools", {"serial": serial}) for serial in "bc")
    with store.context(**JOB):
        site = store.create_entity("sites", {"code": "B"})
        aside = store.update_entity(b.version_id, {"serial": "aside"})
        store.update_entity(c.version_id, {"serial": "b", "site": site.version_id})
        store.update_entity(aside.version_id, {"serial": "c"})
        store.create_entity("tools", {"site": site.version_id})
    outcomes(db)
    assert {v.entity_id: v.content for v in store.list_entities(resource_name="tools")} == before
    assert store.verify() == []


@pytest.mark.parametrize("dry_run", [False, True])
def test_one_refusal_undoes_nothing_and_names_its_entity(db, store, dry_run):
    keyed_store(store)
    tool = store.find_entity("tools", {"serial": "b"})
    with store.context(**JOB):
        thing(store)
        store.update_entity(tool.version_id, {"serial": "moved"})
    store.create_entity("tools", {"serial": "b"})
    before = rows(db)
    with refused(409, "UNIQUE-1", str(tool.entity_id)):
        outcomes(db, dry_run=dry_run)
    assert rows(db) == before


def test_content_from_before_a_migration_is_never_saved_under_the_new_schema_version(db, store):
    store.define_type("prices", {"amount": field("number", description="euros")})
    euros, ended = (store.create_entity("prices", {"amount": 5}) for _ in range(2))
    cents = store.define_type("prices", {"amount": field("number", description="cents")})
    with store.context(**JOB):
        store.archive_entity(ended.entity_id)
    with with_context(db, **JOB):
        call(db, "migrate_entities", cents, Jsonb([{"versionId": str(euros.version_id), "content": {"amount": 500}}]))
    before = rows(db)
    assert outcomes(db) == {euros.entity_id: "left", ended.entity_id: "left"}
    with refused(409, says="convert the content"):
        call(db, "revert_entity", euros.version_id)
    assert rows(db) == before


def test_the_audit_log_of_a_type_has_its_deletions_and_retirements_also_after_a_restore(db, store, new_database):
    store.define_type("others", {})
    other, doomed = store.create_entity("others", {}), thing(store)
    kept = thing(store)
    store.delete_entity(other.entity_id)
    store.delete_entity(doomed.entity_id)
    store.retire_field("things", "/any")
    type_id = store.get_version(kept.schema_version_id).entity_id
    expected = [("saved", kept.entity_id), ("deleted", doomed.entity_id), ("retired", type_id)]
    with connect(new_database()) as restored:
        everwas.Store(restored).restore(store.export())
        for connection in (db, restored):
            found = call(connection, "audit_log", resource_name="things")
            assert [(row.kind, row.entity_id) for row in found] == expected
    assert one(db, "audit_log", resource_name="things", entity_id=doomed.entity_id).kind == "deleted"


@pytest.mark.parametrize("given", ["{}", "[]", '"job"', None])
def test_a_context_that_would_match_anything_is_refused(db, given):
    with refused(400, says="context_containing"):
        call(db, "undo", given)


@pytest.mark.parametrize("descending", [False, True])
def test_the_audit_log_filters_give_those_rows_page_by_page(db, store, mode, descending):
    site, _ = keyed_store(store)
    with store.context(**JOB):
        doomed = thing(store)
        store.update_entity(site.version_id, {"code": "B"})
        store.delete_entity(doomed.entity_id)
    everything = call(db, "audit_log", descending=descending)
    middle = sorted(row.recorded_at for row in everything)[len(everything) // 2]
    tools = {v.entity_id for v in store.list_entities(resource_name="tools")}
    for filters, keeps in [
        ({"entity_id": site.entity_id}, lambda row: row.entity_id == site.entity_id),
        ({"entity_id": doomed.entity_id}, lambda row: row.entity_id == doomed.entity_id),
        ({"resource_name": "tools"}, lambda row: row.entity_id in tools),
        ({"context_containing": JOB}, lambda row: row.context == JOB),
        ({"from_at": middle}, lambda row: row.recorded_at >= middle),
        ({"to_at": middle}, lambda row: row.recorded_at < middle),
        (
            {"context_containing": JOB, "entity_id": site.entity_id},
            lambda r: (r.context, r.entity_id) == (JOB, site.entity_id),
        ),
    ]:
        found = []
        while page := call(db, "audit_log", found[-1].seq if found else 0, 2, descending, **filters):
            found += page
        assert found == [row for row in everything if keeps(row)] != [], filters
    assert one(db, "audit_log", entity_id=site.entity_id, context_containing=JOB).kind == "saved"
