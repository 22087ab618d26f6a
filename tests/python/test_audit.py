"""verify, rebuild and stats."""

from uuid import UUID

import pytest

import everwas
from tests.support.cluster import value
from tests.support.data import damage, everwas_command, rows, varied_store

NEW = "'0190abcd-0000-7000-8000-000000000001'"
OBSERVER = "(SELECT entity_id FROM versions WHERE content ->> 'name' = 'observer')"
SECOND = "content ->> 'name' = 'second'"
OF_LIVE_CONTENT = "content_version_id IN (SELECT version_id FROM versions)"

DERIVED = [
    ("entities", f"DELETE FROM entities WHERE entity_id = {OBSERVER}"),
    ("entities", "DELETE FROM entities"),
    ("entities", f"INSERT INTO entities (entity_id, category, current_version_id) VALUES ({NEW}, 'business', {NEW})"),
    ("entities", f"INSERT INTO entities (entity_id, deleted_at) VALUES ({NEW}, now())"),
    ("entities", f"UPDATE entities SET current_version_id = {NEW} WHERE deleted_at IS NULL"),
    (
        "entities",
        "UPDATE entities e SET current_version_id = v.version_id FROM versions v "
        "WHERE v.entity_id = e.entity_id AND ordinal = 1",
    ),
    ("entities", "UPDATE entities SET current_ordinal = 9 WHERE deleted_at IS NULL"),
    ("entities", "UPDATE entities SET category = 'input_set', schema_id = NULL WHERE deleted_at IS NULL"),
    (
        "entities",
        "UPDATE entities SET resource_name = NULL; UPDATE entities SET resource_name = 'things' "
        f"WHERE entity_id = {OBSERVER}",
    ),
    ("entities", "UPDATE entities SET deleted_at = deleted_at + interval '1 day'"),
    (
        "entities",
        f"UPDATE entities SET deleted_at = NULL, category = 'business', current_version_id = {NEW} "
        "WHERE deleted_at IS NOT NULL",
    ),
    (
        "entities",
        "UPDATE entities SET (category, schema_id, current_version_id, current_ordinal, deleted_at) = (NULL, "
        f"NULL, NULL, NULL, now()) WHERE entity_id = {OBSERVER}",
    ),
    ("current_observations", f"DELETE FROM current_observations WHERE {OF_LIVE_CONTENT}"),
    ("current_observations", "UPDATE current_observations SET fact_range = 'empty'"),
    ("current_observations", "UPDATE current_observations SET content_version_id = NULL"),
    ("current_observations", f"UPDATE current_observations SET content_schema_id = {NEW} WHERE {OF_LIVE_CONTENT}"),
    (
        "current_observations",
        "UPDATE current_observations c SET version_id = s.version_id FROM superseded_observations s "
        "WHERE s.entity_id = c.entity_id",
    ),
    (
        "current_observations",
        f"INSERT INTO current_observations VALUES ({OBSERVER}, {NEW}, {NEW}), ({NEW}, {NEW}, {NEW})",
    ),
    ("superseded_observations", f"DELETE FROM superseded_observations WHERE {OF_LIVE_CONTENT}"),
    ("superseded_observations", "UPDATE superseded_observations SET superseded_at = now()"),
    ("superseded_observations", "INSERT INTO superseded_observations SELECT *, now() FROM current_observations"),
    ("version_references", "DELETE FROM version_references"),
    ("version_references", "UPDATE version_references SET path = path || 'x'"),
    ("version_references", f"UPDATE version_references SET target_entity_id = {OBSERVER}"),
    ("version_references", f"UPDATE version_references SET target_version_id = {NEW}"),
    (
        "version_references",
        f"INSERT INTO version_references VALUES ('ffffffff-0000-7000-8000-000000000001', '/x', {NEW}, {NEW})",
    ),
    ("removals", f"INSERT INTO removals VALUES (1, {OBSERVER}, now())"),
]

AUTHORITATIVE = [
    ("SCHEMA-2", f"""UPDATE versions SET content = content || '{{"name": 1}}' WHERE {SECOND}"""),
    ("SCHEMA-3", f"UPDATE versions SET schema_version_id = {NEW} WHERE {SECOND}"),
    (
        "SCHEMA-4",
        """UPDATE versions SET content = content || '{"displayName": ""}'  WHERE category = 'entity_schema'""",
    ),
    ("ENTITY-6", f"UPDATE versions SET content = content || jsonb_build_object('link', {NEW}) WHERE {SECOND}"),
    (
        "OBSERVATION-10",
        "UPDATE versions SET content = content || jsonb_build_object('observerVersionId', content -> "
        "'contentVersionId') WHERE ordinal = 2 AND category = 'observation'",
    ),
    ("member_not_object", f"UPDATE versions SET content = '[]' WHERE {SECOND}"),
    (
        "member_not_time",
        """UPDATE versions SET content = content || '{"startAt": "now"}' WHERE category = 'observation'""",
    ),
    ("unknown_category", f"UPDATE versions SET category = 'other' WHERE {SECOND}"),
    ("not_stored_form", "UPDATE versions SET content = replace(content::text, '00Z', '00+00')::jsonb"),
    ("retired_stored", """UPDATE versions SET content = content || '{"secret": "x"}' WHERE content ? 'text'"""),
    ("broken_chain", f"UPDATE versions SET ordinal = 3 WHERE {SECOND}"),
    ("broken_chain", "DELETE FROM versions WHERE version_id IN (SELECT version_id FROM superseded_observations)"),
    (
        "versions_lost",
        f"DELETE FROM version_references WHERE version_id = (SELECT version_id FROM versions WHERE {SECOND}); "
        f"DELETE FROM versions WHERE {SECOND}",
    ),
    ("versions_lost", "DELETE FROM versions WHERE content ? 'text'"),
    ("versions_lost", "DELETE FROM version_tombstones"),
    ("stored_and_deleted", f"INSERT INTO version_tombstones VALUES ({NEW}, {OBSERVER})"),
    ("out_of_order", f"UPDATE versions SET recorded_at = '2000-01-01' WHERE {SECOND}"),
    (
        "refers_forward",
        f"UPDATE versions SET content = content || jsonb_build_object('link', version_id) WHERE {SECOND}",
    ),
]


@pytest.fixture
def sound(store, db):
    varied_store(store)
    return rows(db)


@pytest.mark.parametrize("table, statements", DERIVED)
def test_damage_to_a_derived_table_is_named_and_mended(store, db, sound, table, statements):
    damage(db, statements)
    assert {fault.check_name for fault in store.verify()} == {table}
    assert store.rebuild(batch_size=3) > 0
    assert (rows(db), store.verify(), store.rebuild()) == (sound, [], 0)


@pytest.mark.parametrize("check, statements", AUTHORITATIVE)
def test_damage_to_versions_is_named_and_never_papered_over(store, db, sound, check, statements):
    damage(db, statements)
    damaged = rows(db)
    named = [fault for fault in store.verify() if fault.check_name == check]
    notices = []
    store.rebuild(on_notice=notices.append)
    assert named and set(named) <= set(store.verify())
    assert any(str(named[0].entity_id) in notice and "cannot mend" in notice for notice in notices)
    for table in ("versions", "version_tombstones", "entities", "current_observations"):
        assert rows(db)[table] == damaged[table]


def test_what_cannot_be_derived_gets_a_stand_in(store, db, sound):
    last = list(store.changes())[-1].seq
    damage(db, "DELETE FROM current_observations; DELETE FROM removals WHERE path IS NULL")
    assert store.rebuild() == len(sound["current_observations"]) + 2
    assert value(db, "SELECT count(*) FROM everwas.current_observations WHERE content_schema_id = %s", UUID(int=0)) == 1
    assert ([change.kind for change in store.changes(last)], store.verify()) == (["deleted"] * 2, [])


def test_a_batch_size_under_one_is_refused(store):
    with pytest.raises(everwas.Invalid, match="batch_size"):
        store.rebuild(0)


def test_stats(store, sound):
    stats = store.stats()
    counts = {name: (n["entities"], n["versions"]) for name, n in (stats["types"] | stats["categories"]).items()}
    assert counts == {
        "things": (5, 6),
        "notes": (1, 1),
        "business": (6, 7),
        "entity_schema": (2, 2),
        "observation": (4, 6),
        "input_set": (1, 1),
    }
    assert (
        stats["categories"]["business"]["contentBytes"] == sum(n["contentBytes"] for n in stats["types"].values()) > 0
    )
    assert (stats["tombstones"], stats["formatVersion"], stats["unfinishedRetirements"]) == (
        {"entities": 2, "versions": 2},
        4,
        [],
    )
    assert min(stats["tables"]["versions"].values()) > 0


def test_the_commands(dsn, db, sound):
    assert "things  5         6" in everwas_command(dsn, "stats").stdout
    damage(db, "DELETE FROM version_references WHERE path = '/content/members/0'")
    assert "/content/members/0" in everwas_command(dsn, "verify", status=1).stdout
    assert everwas_command(dsn, "rebuild").stdout == "Rows mended: 1.\n"
    assert everwas_command(dsn, "verify").stdout == "The store is sound.\n"
    damage(db, AUTHORITATIVE[0][1])
    assert "cannot mend" in everwas_command(dsn, "rebuild", status=1).stderr
