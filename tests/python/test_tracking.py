"""Tracking a table: what its writes save, what is refused, and who may do what."""

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.support.cluster import ROOT, connect, value
from tests.support.plain_sql import call, one, refused, with_context
from tests.support.tables import POLICIES, as_of, entity, new_role, now, past, rows_of, versions

TEXT = {"type": "string", "required": False, "nullable": False}


def test_each_kind_of_write_saves_the_rows_that_changed(policies):
    db, before = policies, now(policies)
    db.execute("UPDATE policies SET premium = 20")
    with db.cursor().copy("COPY policies FROM STDIN") as copy:
        copy.write_row((3, None, 30))
    db.execute(
        "INSERT INTO policies VALUES (3, 'Cy'), (4, 'Di') ON CONFLICT (id) DO UPDATE SET holder = excluded.holder"
    )
    db.execute("""
        MERGE INTO policies p USING (VALUES (2), (4), (5)) s (id) ON p.id = s.id
        WHEN MATCHED AND s.id = 2 THEN DELETE WHEN MATCHED THEN UPDATE SET premium = 4
        WHEN NOT MATCHED THEN INSERT VALUES (s.id)""")
    assert past(db, 1, "premium") == [10, 20]
    assert past(db, 2, "premium") == [20, "archived"]
    assert past(db, 3) == [{"_id": 3, "premium": 30}, {"_id": 3, "holder": "Cy", "premium": 30}]
    assert (past(db, 4, "premium"), past(db, 5)) == ([None, 4], [{"_id": 5}])
    assert (as_of(db, before), as_of(db, now(db))) == ([(1, "Ann", 10), (2, "Bo", 20)], rows_of(db))
    db.execute("TRUNCATE policies")
    assert (past(db, 5)[-1], as_of(db, now(db)), one(db, "track_table", "policies")) == ("archived", [], 0)


def test_a_statement_without_a_change_leaves_no_trace(policies):
    before = call(policies, "audit_log")
    policies.execute("UPDATE policies SET holder = holder; DELETE FROM policies WHERE false")
    assert (call(policies, "audit_log"), value(policies, "SELECT count(*) FROM everwas.calls")) == (before, 2)


def test_a_large_statement_has_one_time(policies):
    policies.execute("INSERT INTO policies SELECT generate_series(3, 2502)")
    times = "SELECT count(*), count(DISTINCT recorded_at) FROM everwas.versions WHERE (content -> '_id')::integer > 2"
    assert policies.execute(times).fetchone() == (2500, 1)
    assert as_of(policies, now(policies)) == rows_of(policies)


def test_a_row_is_its_key(policies):
    db, first = policies, entity(policies, 1)
    db.execute("UPDATE policies SET id = 7 WHERE id = 1")
    assert (past(db, 1, "holder"), past(db, 7, "holder")) == (["Ann", "archived"], ["Ann"])
    db.execute("INSERT INTO policies VALUES (1, 'Al')")
    assert (entity(db, {"id": 1}), entity(db, "1"), past(db, 1, "holder")[-1]) == (first, first, "Al")
    db.execute("DELETE FROM policies WHERE id = 1")
    one(db, "delete_entity", first)
    assert [entity(db, key) for key in (1, 99, "x", None)] == [None] * 4
    db.execute("INSERT INTO policies VALUES (1, 'Ed')")
    assert past(db, 1, "holder") == ["Ed"]
    with refused(400, says="columns: id"):
        entity(db, {"number": 1})


def test_keys_of_any_type_and_length(tables):
    db = tables
    db.execute("""
        CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN feeling AS mood;
        CREATE TABLE t (n numeric, c citext, f feeling, at timestamptz, k text, t text, PRIMARY KEY (n, c, f, at, k));
        SELECT everwas.track_table('t');
        INSERT INTO t VALUES (1, 'a', 'sad', '2026-01-01 00:00Z', repeat('k', 7000));
        UPDATE t SET t = 'x'; UPDATE t SET c = 'A'; UPDATE t SET n = 1.0""")
    key = {"n": 1, "c": "a", "f": "sad", "at": "2026-01-01T01:00:00+01:00", "k": "k" * 7000}
    assert past(db, key, "t", "t") == [None, "x", "archived"]
    assert past(db, key | {"c": "A"}, "t", "t") == ["x", "archived"]
    assert past(db, key | {"c": "A", "n": 1.0}, "t", "t") == ["x"]


@pytest.mark.parametrize("name", ["aaa", "zzz"])
def test_what_is_current_is_the_row_after_its_triggers(policies, name):
    policies.execute(f"""
        CREATE FUNCTION cap() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            UPDATE policies SET premium = 10 WHERE premium > 100 AND pg_trigger_depth() = 1;
            DELETE FROM policies WHERE premium < 0;
            RETURN NULL;
        END $$;
        CREATE TRIGGER {name}_row AFTER INSERT ON policies FOR EACH ROW EXECUTE FUNCTION cap();
        CREATE TRIGGER {name} AFTER UPDATE ON policies FOR EACH STATEMENT WHEN (pg_trigger_depth() = 0)
            EXECUTE FUNCTION cap()""")
    for statement in [
        "UPDATE policies SET premium = 500 WHERE id = 1",
        "INSERT INTO policies VALUES (3, 'Cy', 900)",
        "INSERT INTO policies VALUES (4, 'Di', -1)",
        "WITH gone AS (DELETE FROM policies WHERE id = 2 RETURNING id) INSERT INTO policies SELECT id, 'Ed' FROM gone",
        "WITH moved AS (UPDATE policies SET id = 8 WHERE id = 2 RETURNING 2 AS id) INSERT INTO policies TABLE moved",
    ]:
        policies.execute(statement)
        assert as_of(policies, now(policies)) == rows_of(policies)


def test_cascades_count_also_within_one_table(tables):
    tables.execute("""
        CREATE TABLE parts (id integer PRIMARY KEY, whole integer REFERENCES parts ON UPDATE CASCADE ON DELETE CASCADE);
        INSERT INTO parts VALUES (1, 1), (2, 1), (3, 2), (4, NULL); SELECT everwas.track_table('parts')""")
    for statement in [
        "UPDATE parts SET id = 5 WHERE id = 1",
        "UPDATE parts SET id = id + 10",
        "DELETE FROM parts WHERE id = 15",
    ]:
        tables.execute(statement)
        assert as_of(tables, now(tables), "parts") == rows_of(tables, "parts")
    assert rows_of(tables, "parts") == [(14, None)]


def test_a_writer_needs_only_the_tables_rights_and_is_recorded(policies):
    role = new_role(policies)
    policies.execute(f"GRANT INSERT ON policies TO {role}; SET ROLE {role}")
    with with_context(policies, actor="ann"):
        policies.execute("INSERT INTO policies VALUES (3)")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        as_of(policies, now(policies))
    policies.execute("SET ROLE everwas_reader")
    assert [(h.saved_by, h.context) for h in call(policies, "history", entity(policies, 3))] == [
        (role, {"actor": "ann"})
    ]
    assert len(as_of(policies, now(policies))) == 3


def test_nothing_else_writes_the_type_until_the_table_lets_go(policies):
    db, (first,) = policies, versions(policies, 1)
    type_id = one(db, "get_version", first.schema_version_id).entity_id
    for routine, *arguments in [
        ("create_entity", "policies", {"_id": 9}),
        ("update_entity", first.version_id, {"_id": 1}),
        ("archive_entity", first.entity_id),
        ("delete_entity", first.entity_id),
        ("delete_entity", type_id),
        ("define_type", "policies", {"a": TEXT}),
        ("define_index", "policies", ["/holder"]),
    ]:
        with refused(409, "TABLE-1"):
            call(db, routine, *arguments)

    one(db, "untrack_table", "policies")
    assert value(db, "SELECT count(*) FROM pg_trigger WHERE tgrelid = 'policies'::regclass") == 0
    one(db, "update_entity", first.version_id, {"_id": 1, "holder": "Al"})
    for content in [{"_id": 2, "holder": "twin"}, {"holder": "no key"}, {"_id": 3, "holder": "Cy"}]:
        one(db, "create_entity", "policies", content)
    db.execute("INSERT INTO policies VALUES (3, 'Cy')")
    assert one(db, "track_table", "policies") == 3
    assert (past(db, 1, "holder"), past(db, 2, "holder")) == (["Ann", "Al", "Ann"], ["Bo"])
    assert as_of(db, now(db)) == rows_of(db)


def test_a_restraint_holds_a_row_and_forget_keeps_it(policies):
    db, (first,), (second,) = policies, versions(policies, 1), versions(policies, 2)
    one(db, "define_type", "claims", {"of": TEXT | {"type": "reference", "onDelete": "restrict"}})
    claim = one(db, "create_entity", "claims", {"of": str(first.version_id)})
    for statement in ["DELETE FROM policies", "TRUNCATE policies"]:
        with refused(409, "REFERENCE-2"):
            db.execute(statement)
    db.execute("SELECT everwas.observe(%s, %s, now(), now())", [claim.version_id, second.version_id])
    assert db.execute("CALL everwas.forget('-infinity', 'infinity')").fetchone() == (1, 0, 1)


@pytest.mark.parametrize(
    ("setup", "arguments", "says"),
    [
        ("CREATE TABLE t (a int)", {}, "no primary key"),
        ("CREATE TABLE t (a int PRIMARY KEY DEFERRABLE)", {}, "NOT DEFERRABLE"),
        ("CREATE TABLE t (a int PRIMARY KEY)", {"excluded": ["a"]}, "a is part of the primary key"),
        ("CREATE TABLE t (a int PRIMARY KEY)", {"excluded": ["B"]}, "B is no column"),
        ("CREATE TABLE t (a int PRIMARY KEY)", {"resource_name": "policies"}, "public.policies is tracked"),
        ("CREATE TABLE t (a int PRIMARY KEY)", {"resource_name": "1st"}, "1st cannot be"),
        ("CREATE TABLE t (a int PRIMARY KEY); SELECT everwas.define_type('t', '{}')", {}, "A declared type"),
        ("CREATE TABLE t (a int PRIMARY KEY) PARTITION BY HASH (a)", {}, "partitions"),
        ("CREATE TABLE p (a int); CREATE TABLE t (PRIMARY KEY (a)) INHERITS (p)", {}, "inheritance"),
        ("CREATE TABLE t (a int PRIMARY KEY); CREATE TABLE c () INHERITS (t)", {}, "inheritance"),
        ("CREATE VIEW t AS SELECT 1", {}, "not an ordinary"),
        ("CREATE TEMPORARY TABLE t (a int PRIMARY KEY)", {}, "not an ordinary"),
        ("CREATE TABLE t (a int PRIMARY KEY); ALTER TABLE t OWNER TO everwas_admin", {}, "store's owner"),
        ("ALTER TABLE policies RENAME TO t", {"resource_name": "t"}, "tracked as policies"),
    ],
)
def test_what_cannot_be_tracked_is_refused_by_name(policies, setup, arguments, says):
    policies.execute(setup)
    with refused(400, says=says):
        one(policies, "track_table", "t", **arguments)


def test_serial_writers_and_tracked_tables_exclude_each_other(db):
    db.execute(POLICIES + '; ALTER TABLE policies RENAME TO "Car_Policies"')
    with refused(400, says="set_writers('parallel')"):
        one(db, "track_table", '"Car_Policies"')
    one(db, "set_writers", "parallel")
    one(db, "track_table", '"Car_Policies"')
    assert one(db, "stats")["trackedTables"] == {"car-policies": 'public."Car_Policies"'}
    with refused(400, says="Car_Policies"):
        one(db, "set_writers", "serial")
    db.execute('DROP TABLE "Car_Policies"')
    one(db, "set_writers", "serial")
    assert one(db, "list_tables") == ("car-policies", None, ["id"], [], {})


def test_a_parent_or_a_child_that_comes_later_is_refused(policies):
    policies.execute("UPDATE policies SET premium = 1")
    policies.execute(
        "CREATE TABLE whole (LIKE policies) PARTITION BY RANGE (id); CREATE TABLE child () INHERITS (policies)"
    )
    with refused(400, says="inheritance"):
        policies.execute("UPDATE policies SET premium = 0")
    assert "inheritance" in one(policies, "verify").detail
    policies.execute("DROP TABLE child; UPDATE policies SET premium = 0")
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="everwas_needs_no_parent"):
        policies.execute("ALTER TABLE whole ATTACH PARTITION policies DEFAULT")


def test_only_the_owner_tracks_and_no_policy_hides_a_row(cluster, new_database):
    dsn = new_database("")
    with connect(dsn) as db:
        owner = new_role(db, "CREATEROLE")
        db.execute(f"ALTER DATABASE {db.info.dbname} OWNER TO {owner}")
        cluster.psql(dsn, "-c", f"SET ROLE {owner}", "-f", ROOT / "sql/install.sql")
        db.execute(f"SET ROLE {owner}; SELECT everwas.set_writers('parallel'); {POLICIES}")
        db.execute("GRANT EXECUTE ON FUNCTION everwas.track_table TO everwas_admin; SET ROLE everwas_admin")
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="Only the store's owner"):
            one(db, "track_table", "policies")
        db.execute(f"SET ROLE {owner}; ALTER TABLE policies ENABLE ROW LEVEL SECURITY")
        db.execute("CREATE POLICY cheap ON policies USING (premium < 15)")
        assert one(db, "track_table", "policies") == 2
        db.execute("UPDATE policies SET premium = 11 WHERE id = 1; ALTER TABLE policies FORCE ROW LEVEL SECURITY")
        for statement in ["UPDATE policies SET premium = 12", "SELECT everwas.track_table('policies')"]:
            with refused(400, says="NO FORCE"):
                db.execute(statement)
        db.execute(f"RESET ROLE; ALTER ROLE {owner} BYPASSRLS; UPDATE policies SET premium = 13")
        assert past(db, 1, "premium") == [10, 11, 13]
        db.execute(f"ALTER ROLE {owner} NOBYPASSRLS")
        with refused(400, says="NO FORCE"):
            db.execute("UPDATE policies SET premium = 14")


def test_verify_reports_what_the_triggers_missed_and_rebuild_mends_keys(policies):
    db = policies
    db.execute("ALTER TABLE policies DISABLE TRIGGER USER; UPDATE policies SET premium = 0 WHERE id = 1")
    db.execute("UPDATE policies SET id = 3 WHERE id = 2")
    assert sorted(fault.detail[:20] for fault in call(db, "verify")) == [
        "A row of public.poli",
        "A trigger of public.",
        "The entity differs f",
        "The entity has no ro",
    ]
    assert (one(db, "track_table", "policies"), call(db, "verify")) == (3, [])
    first = entity(db, 1)
    db.execute("SET everwas.writing = on; UPDATE everwas.row_keys SET key = '[9]' WHERE key = '[1]'; RESET ALL")
    assert "row_keys" in {fault.check_name for fault in call(db, "verify")}
    assert (db.execute("CALL everwas.rebuild()").fetchone(), entity(db, 1)) == ((2,), first)


@pytest.mark.parametrize(
    ("status", "column", "given"),
    [
        (413, "notes", "repeat('x', 11000000)"),
        (413, "data", "(SELECT jsonb_agg(1e131000) FROM generate_series(1, 90))"),
        (400, "data", "(repeat('[', 64) || repeat(']', 64))::jsonb"),
    ],
)
def test_a_row_past_a_limit_is_refused_until_its_column_is_excluded(policies, status, column, given):
    policies.execute("ALTER TABLE policies ADD notes text, ADD data jsonb")
    policies.execute("UPDATE policies SET notes = repeat('x', 5000000), data = %s", [Jsonb([])])
    policies.execute("UPDATE policies SET data = (repeat('[', 63) || repeat(']', 63))::jsonb WHERE id = 2")
    with refused(status, says=f"/content/{column}"):
        policies.execute(f"UPDATE policies SET {column} = {given} WHERE id = 1")
    assert one(policies, "track_table", "policies", excluded=[column]) == 2
    policies.execute(f"UPDATE policies SET {column} = {given} WHERE id = 1")
