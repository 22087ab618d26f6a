"""A tracked table's past through ALTER TABLE, erasure, exports, dumps and upgrades."""

import json

import pytest

import everwas
from tests.support.cluster import connect
from tests.support.installers import dump
from tests.support.plain_sql import call, one, refused
from tests.support.tables import POLICIES, as_of, entity, now, past, rows_of, versions


def test_the_next_write_makes_the_next_schema_version(policies):
    db, before = policies, now(policies)
    db.execute("ALTER TABLE policies ADD region text, DROP holder; ALTER TABLE policies RENAME TO covers")
    db.execute("UPDATE covers SET region = 'EU' WHERE id = 1; INSERT INTO covers VALUES (3)")
    first, second = versions(db, 1, "covers")
    assert set(one(db, "get_version", second.schema_version_id).content["fields"]) == {"_id", "premium", "region"}
    assert first.schema_version_id != second.schema_version_id == versions(db, 3, "covers")[0].schema_version_id
    assert as_of(db, before, "covers") == [(1, 10, None), (2, 20, None)]
    assert [fault.entity_id for fault in call(db, "verify")] == [entity(db, 2, "covers")]
    db.execute("ALTER TABLE covers ALTER premium TYPE bigint USING premium * 100")
    assert (one(db, "track_table", "covers"), past(db, 1, "premium", "covers")) == (2, [10, 10, 1000])


@pytest.mark.parametrize(
    ("change", "content"),
    [
        ("ALTER TABLE notes ADD n integer DEFAULT 7", {"n": 7, "secret": "s", "more": {"a": 1}}),
        ("ALTER TABLE notes RENAME secret TO word", {"word": "s", "more": {"a": 1}}),
        ("SELECT everwas.track_table('notes', excluded => '{secret}')", {"more": {"a": 1}}),
        ("CALL everwas.retire_field('notes', '/secret')", {"more": {"a": 1}}),
        ("CALL everwas.retire_field('notes', '/more/a')", {"secret": "s", "more": {}}),
        ("ALTER TYPE mood RENAME TO temper", {"secret": "s", "more": {"a": 1}}),
    ],
)
def test_a_writer_that_has_written_before_notices_what_another_changed(dsn, tables, change, content):
    tables.execute("""
        CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN known_mood AS mood;
        CREATE TABLE notes (mood known_mood PRIMARY KEY, count integer, secret text, more jsonb);
        INSERT INTO notes VALUES ('calm', 0, 's', '{"a": 1}'); SELECT everwas.track_table('notes')""")
    tables.execute("UPDATE notes SET count = 1")
    with connect(dsn) as other:
        other.execute(change)
    tables.execute("UPDATE notes SET count = 2")
    assert past(tables, "calm", table="notes")[-1] == {"mood": "calm", "count": 2, **content}


def test_a_change_that_is_rolled_back_is_forgotten(policies):
    with policies.transaction(force_rollback=True):
        policies.execute("ALTER TABLE policies ADD region text; UPDATE policies SET region = 'EU'")
    policies.execute("UPDATE policies SET premium = 0")
    assert len({version.schema_version_id for version in versions(policies, 1)}) == 1


@pytest.mark.parametrize("renamed", [{"holder": "name"}, {"name": "holder"}])
@pytest.mark.parametrize("writes_first", [False, True])
def test_reads_of_the_past_follow_a_renamed_column(policies, renamed, writes_first):
    db, before = policies, now(policies)
    db.execute("ALTER TABLE policies RENAME holder TO name")
    if writes_first:
        db.execute("UPDATE policies SET premium = premium")
    assert [one(db, "track_table", "policies", renamed=renamed) for _ in range(2)] == [2 * (not writes_first), 0]
    db.execute("UPDATE policies SET name = 'Al' WHERE id = 1")
    assert as_of(db, before) == [(1, "Ann", 10), (2, "Bo", 20)]
    changes = [h.changes for h in call(db, "history", entity(db, 1))[1:]]
    assert changes == [[], [{"path": "/name", "before": "Ann", "after": "Al"}]]
    assert one(db, "revert_entity", versions(db, 1)[0].version_id).content["name"] == "Ann"


def test_names_that_move_on_and_are_used_again(policies):
    db, before = policies, now(policies)
    db.execute("ALTER TABLE policies RENAME premium TO price; ALTER TABLE policies RENAME holder TO premium")
    db.execute("ALTER TABLE policies ADD holder text DEFAULT 'new'")
    for _ in range(2):
        one(db, "track_table", "policies", renamed={"holder": "premium", "premium": "price"})
    between = now(db)
    db.execute("ALTER TABLE policies RENAME price TO cost")
    one(db, "track_table", "policies", renamed={"price": "cost"})
    assert (as_of(db, before)[0], as_of(db, between)[0]) == ((1, "Ann", 10, None), (1, "Ann", 10, "new"))
    with refused(409, says="Two columns have had the name"):
        db.execute("CALL everwas.retire_field('policies', '/cost')")
    for wrong in [{"cost": "premium", "premium": "cost"}, {"nothing": "cost"}, {"cost": 1}, {"price": "nothing"}]:
        with refused(400):
            one(db, "track_table", "policies", renamed=wrong)


def test_a_renamed_key_needs_a_call_and_another_key_a_new_type(policies):
    db, first = policies, entity(policies, 1)
    db.execute("DELETE FROM policies WHERE id = 1; ALTER TABLE policies RENAME id TO number")
    with refused(400, says="renamed"):
        db.execute("INSERT INTO policies VALUES (1)")
    one(db, "track_table", "policies", renamed={"id": "number"})
    one(db, "revert_entity", versions(db, 1)[0].version_id)
    assert (entity(db, {"number": 1}), rows_of(db)[0]) == (first, (1, "Ann", 10))
    db.execute("ALTER TABLE policies DROP CONSTRAINT policies_pkey, ADD PRIMARY KEY (holder)")
    for statement in ["UPDATE policies SET premium = 0", "SELECT everwas.track_table('policies')"]:
        with refused(400, says="new resource_name"):
            db.execute(statement)
    one(db, "untrack_table", "policies")
    assert one(db, "track_table", "policies", "by-holder") == 2


def test_redact_follows_a_column_and_null_removes_it(policies):
    db = policies
    db.execute("ALTER TABLE policies RENAME holder TO name")
    one(db, "track_table", "policies", renamed={"holder": "name"})
    with refused(409, says="current version"):
        one(db, "redact", entity(db, 1), {"name": None})
    db.execute("UPDATE policies SET name = 'erased' WHERE id = 1; DELETE FROM policies WHERE id = 2")
    assert one(db, "redact", entity(db, 1), {"name": "erased"}) == 2
    assert [v.content.get("holder") or v.content["name"] for v in versions(db, 1)] == ["erased"] * 3
    assert one(db, "redact", entity(db, 2), {"holder": None, "name": None}) == 3
    assert [v.content for v in versions(db, 2)] == [{"_id": 2, "premium": 20}] * 3
    for name in ["id", "_id"]:
        with refused(400, says="primary key"):
            one(db, "redact", entity(db, 2), {name: 0})


def test_a_restored_type_is_joined_again_with_what_it_knew(policies, new_database):
    db, before = policies, now(policies)
    db.execute("DELETE FROM policies WHERE id = 2; ALTER TABLE policies RENAME id TO number")
    one(db, "track_table", "policies", excluded=["premium"], renamed={"id": "number"})
    with connect(new_database()) as other:
        everwas.Store(other).restore(everwas.Store(db).export())
        assert one(other, "list_tables") == ("policies", None, ["number"], ["premium"], {"_id": "number"})
        other.execute(POLICIES + "; ALTER TABLE policies RENAME id TO number")
        assert (one(other, "track_table", "policies"), call(other, "verify")) == (1, [])
        assert (entity(other, 2), as_of(other, before)) == (entity(db, 2), [(1, "Ann", 10), (2, "Bo", 20)])


@pytest.mark.parametrize(
    "damage", [{"keyColumns": []}, {"excluded": [1]}, {"renamed": {"x": {"a": "b"}}}, {"renamed": {"1": {"a": 1}}}]
)
def test_a_damaged_record_of_a_table_is_refused(policies, new_database, damage):
    records = [r | damage if r["record"] == "table" else r for (r,) in policies.execute("SELECT everwas.export()")]
    with everwas.connect(new_database()) as other, pytest.raises(everwas.Invalid, match=f"Its {next(iter(damage))}"):
        other.restore(map(json.dumps, records))


def test_a_dump_and_an_upgrade_need_no_call(cluster, dsn, policies, new_database, plain):
    policies.execute("ALTER TABLE policies DROP holder; SELECT everwas.track_table('policies')")
    copy = new_database("")
    cluster.psql(copy, input=dump(cluster, dsn))
    with connect(copy) as db:
        db.execute("UPDATE policies SET premium = 1")
        cluster.install(copy, plain)
        db.execute("UPDATE policies SET premium = 2")
        assert (past(db, 1, "premium"), call(db, "verify")) == ([10, 10, 1, 2], [])
        assert len({version.schema_version_id for version in versions(db, 1)}) == 2


def test_tracking_again_keeps_a_trigger_that_also_fires_on_a_replica(policies):
    policies.execute("""
        ALTER TABLE policies ENABLE ALWAYS TRIGGER everwas_update; SELECT everwas.track_table('policies');
        SET session_replication_role = replica; UPDATE policies SET premium = 0""")
    assert past(policies, 1, "premium") == [10, 0]


def test_a_key_whose_type_changes_its_spelling_starts_another_entity(policies):
    db, first = policies, entity(policies, 1)
    db.execute("ALTER TABLE policies ALTER id TYPE bigint")
    assert one(db, "track_table", "policies") == 0
    db.execute("ALTER TABLE policies ALTER id TYPE text")
    assert one(db, "track_table", "policies") == 4
    assert (entity(db, 1), past(db, 1, "holder"), past(db, "1", "holder")) == (first, ["Ann", "archived"], ["Ann"])
    assert as_of(db, now(db)) == rows_of(db)
