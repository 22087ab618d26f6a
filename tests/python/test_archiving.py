"""Ending an entity, and bringing it back."""

import psycopg
import pytest

import everwas
from tests.support.cluster import connect, value
from tests.support.concurrency import ISOLATIONS, in_background, waiting
from tests.support.data import PUBLIC_TABLES, damage, field, keyed_store, rows, thing
from tests.support.plain_sql import call, one, refused


@pytest.fixture
def site(store):
    return keyed_store(store)[0]


@pytest.fixture
def tool(store, site):
    return store.find_entity("tools", {"serial": "b"})


def serials(db, **options):
    return sorted(row.content["serial"] for row in call(db, "list_entities", resource_name="tools", **options))


def test_an_archived_entity_is_left_out_and_keeps_its_history(db, store, mode, site, tool):
    db.execute(f"CREATE VIEW tools AS {store.view_sql('tools')}")
    ended = one(db, "archive_entity", tool.entity_id)

    assert (ended.previous_version_id, ended.content) == (tool.version_id, tool.content)
    assert serials(db) == serials(db, order_by="/serial") == ["a", "c"]
    assert serials(db, include_archived=True) == serials(db, as_of=tool.recorded_at) == ["a", "b", "c"]
    assert serials(db, as_of=ended.recorded_at) == ["a", "c"]
    assert value(db, "SELECT count(*) FROM tools") == len(call(db, "list_referrers", site.entity_id)) == 2
    assert store.find_entity("tools", {"serial": "b"}) is None
    for as_of in (None, ended.recorded_at):
        with refused(410, "ARCHIVE-1"):
            call(db, "get_entity", tool.entity_id, as_of)
    assert one(db, "get_entity", tool.entity_id, include_archived=True) == ended
    assert one(db, "get_entity", tool.entity_id, tool.recorded_at).version_id == tool.version_id
    assert one(db, "get_version", ended.version_id) == ended
    assert [(c.kind, c.content) for c in call(db, "changes")][-1] == ("archived", tool.content)
    assert [(d.path, d.after) for d in call(db, "diff", tool.version_id, ended.version_id)] == [("", None)]
    assert (store.verify(), store.stats()["archived"]) == ([], {"tools": 1})


def test_archiving_twice_saves_nothing_and_a_stale_version_is_refused(db, store, tool):
    store.update_entity(tool.version_id, {"serial": "b"})
    with refused(409, "VERSION-6"):
        call(db, "archive_entity", tool.entity_id, tool.version_id)
    assert one(db, "archive_entity", tool.entity_id) == one(db, "archive_entity", tool.entity_id, tool.version_id)


def test_only_a_business_entity_is_archived(db, store, tool):
    with refused(400, says="not a business entity"):
        call(db, "archive_entity", store.get_version(tool.schema_version_id).entity_id)
    with refused(404, says=str(tool.entity_id)):
        call(db, "archive_entity", tool.version_id)


def test_its_key_is_free_until_it_comes_back(db, store, mode, tool):
    ended = one(db, "archive_entity", tool.entity_id)
    (successor,) = store.put_entities("tools", ["/serial"], [{"serial": "b"}])
    assert successor.entity_id != tool.entity_id
    with refused(409, "UNIQUE-1"):
        call(db, "revert_entity", tool.version_id)

    store.update_entity(ended.version_id, {"serial": "back"})
    assert (serials(db), store.verify()) == (["a", "b", "back", "c"], [])


def test_an_archived_entity_neither_restrains_nor_is_restrained(db, store, mode, site, tool):
    with refused(409, "REFERENCE-2"):
        call(db, "archive_entity", site.entity_id)
    for each in list(store.list_entities(resource_name="tools")):
        call(db, "archive_entity", each.entity_id)
    call(db, "archive_entity", site.entity_id)
    with refused(409, "REFERENCE-2"):
        call(db, "revert_entity", tool.version_id)
    store.delete_entity(site.entity_id)
    store.delete_entity(tool.entity_id)
    assert store.verify() == []


def test_reverting_saves_the_content_again_or_archives(db, store, mode):
    first = thing(store, name="first")
    ended = one(db, "archive_entity", first.entity_id)
    store.update_entity(ended.version_id, {"name": "second"})

    assert (
        one(db, "revert_entity", first.version_id).content == store.get_entity(first.entity_id).content == first.content
    )
    again = one(db, "revert_entity", ended.version_id)
    assert one(db, "revert_entity", ended.version_id) == again
    assert (list(store.list_entities(resource_name="things")), store.verify()) == ([], [])


def test_archives_survive_an_export_a_retirement_and_a_new_index(db, store, mode, tool, new_database):
    call(db, "archive_entity", tool.entity_id)
    store.create_entity("tools", {"serial": "b"})
    store.define_index("tools", ["/serial", "/site"], is_unique=True)
    store.retire_field("tools", "/due")
    store.define_type("tools", {"serial": field("string")})
    call(db, "close_schema_versions", "tools")
    with connect(new_database()) as other:
        everwas.Store(other).restore(store.export())
        tables = [*(t for t in PUBLIC_TABLES if t != "versions"), "closed_versions"]
        assert rows(other, tables) == rows(db, tables)
        assert (serials(other), everwas.Store(other).verify(), store.verify()) == (["a", "b", "c"], [], [])


@pytest.mark.parametrize("which", ["<", ">"])
def test_rebuild_mends_whether_an_entity_counts_as_archived(db, store, tool, which):
    call(db, "archive_entity", tool.entity_id)
    before = rows(db)
    damage(db, f"UPDATE entities SET current_ordinal = -current_ordinal WHERE current_ordinal {which} 0")
    assert store.verify() != []
    store.rebuild()
    assert (rows(db), store.verify()) == (before, [])


def restrain(db, site):
    call(db, "create_entity", "tools", {"site": str(site.version_id)})


def archive(db, site):
    call(db, "archive_entity", site.entity_id)


def change_and_archive(db, site):
    call(db, "update_entity", site.version_id, {"code": "C"})
    archive(db, site)


@pytest.mark.parametrize("isolation", ISOLATIONS)
@pytest.mark.parametrize("has_committed", [False, True])
@pytest.mark.parametrize(
    ("first", "second"), [(restrain, archive), (archive, restrain), (change_and_archive, restrain)]
)
def test_of_archiving_and_restraining_the_second_fails(
    dsn, db, store, mode, site, isolation, has_committed, first, second
):
    free = store.create_entity("sites", {"code": "B"})
    with connect(dsn) as other:
        other.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT 1")
        with db.transaction():
            first(db, free)
            if not has_committed:
                late = in_background(second, other, free)
                waiting(dsn)
        with pytest.raises(psycopg.Error) as caught:
            second(other, free) if has_committed else late.result()
        other.execute("ROLLBACK")
    assert caught.value.sqlstate == ("PT409" if isolation == "read committed" else "40001")
    assert store.verify() == []
