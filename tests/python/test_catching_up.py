"""Starting to track a table that is in use."""

import psycopg
import pytest

from tests.support.cluster import connect, value, wait_until
from tests.support.concurrency import ISOLATIONS, in_background, waiting
from tests.support.plain_sql import call, one, refused
from tests.support.tables import POLICIES, as_of, changes_of, now, rows_of


@pytest.fixture
def other(dsn):
    with connect(dsn) as connection:
        yield connection


def catch_up(db, table="policies", batch_size=None):
    return value(db, "CALL everwas.catch_up(%s, %s)", table, batch_size)


@pytest.mark.parametrize(
    ("columns", "values"),
    [
        ("a integer, PRIMARY KEY (a)", "n"),
        ("a text, b timestamptz, PRIMARY KEY (b, a)", "n % 7, to_timestamp(n / 3)"),
        ("a citext, PRIMARY KEY (a)", "CASE n % 2 WHEN 0 THEN 'a' ELSE 'B' END || n"),
        (
            "a citext, b mood, PRIMARY KEY (a, b)",
            "CASE n % 2 WHEN 0 THEN 'a' ELSE 'B' END || n / 4, moods[n / 2 % 2 + 1]",
        ),
        ("a float8, b jsonb, c char(4), PRIMARY KEY (a, b, c)", "n / 3::float8, to_jsonb(n::text), 'x'"),
        ("a integer[], b bytea, PRIMARY KEY (a, b)", "ARRAY[n / 2], int4send(n)"),
    ],
)
def test_catching_up_reaches_each_row_once_whatever_its_key(tables, columns, values):
    tables.execute(f"""
        CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TABLE t ({columns});
        INSERT INTO t SELECT {values} FROM generate_series(1, 25) n, enum_range(NULL::mood) moods""")
    assert one(tables, "track_table", "t", later=True) == 0
    with refused(410):
        as_of(tables, now(tables), "t")
    assert [finding.check_name for finding in call(tables, "health")] == ["not_caught_up"]
    assert (catch_up(tables, "t", 4), catch_up(tables, "t", 4), call(tables, "health")) == (25, 0, [])
    assert sorted(map(str, as_of(tables, now(tables), "t"))) == sorted(map(str, rows_of(tables, "t")))


def test_catching_up_never_supersedes_an_open_write(dsn, tables, other):
    tables.execute(f"{POLICIES}; INSERT INTO policies VALUES (3), (4); SELECT everwas.track_table('policies')")
    tables.execute("""
        ALTER TABLE policies DISABLE TRIGGER USER; UPDATE policies SET holder = 'unseen';
        DELETE FROM policies WHERE id > 2; ALTER TABLE policies ENABLE TRIGGER USER""")
    with tables.transaction():
        tables.execute("UPDATE policies SET premium = 0 WHERE id = 1; INSERT INTO policies VALUES (3, 'new')")
        catching_up = in_background(catch_up, other)
        waiting(dsn)
        tables.execute("UPDATE policies SET premium = 1 WHERE id = 2")
    # The first row needs no catching up if its update happened to save the whole row.
    assert catching_up.result() in (2, 3)
    assert as_of(tables, now(tables)) == [(1, "unseen", 0), (2, "unseen", 1), (3, "new", None)]


def test_a_migration_is_not_deadlocked_by_catching_up(dsn, tables, other):
    tables.execute(f"{POLICIES}; SELECT everwas.track_table('policies', later => true)")
    with tables.transaction():
        tables.execute("SELECT FROM policies WHERE id = 1 FOR UPDATE")
        catching_up = in_background(catch_up, other)
        waiting(dsn)
        tables.execute("ALTER TABLE policies RENAME id TO number; ALTER TABLE policies ADD region text")
    assert catching_up.result() == 2
    assert as_of(tables, now(tables)) == rows_of(tables)


def test_a_killed_run_ends_as_an_undisturbed_one(dsn, tables, other):
    tables.execute(f"{POLICIES}; INSERT INTO policies SELECT generate_series(3, 30)")
    one(tables, "track_table", "policies", later=True)
    with tables.transaction():
        tables.execute("SELECT FROM policies WHERE id = 20 FOR UPDATE")
        catching_up = in_background(catch_up, other, batch_size=5)
        waiting(dsn)
        tables.execute("SELECT pg_terminate_backend(%s)", [other.info.backend_pid])
        wait_until(catching_up.done)
    assert isinstance(catching_up.exception(), psycopg.OperationalError)
    assert catch_up(tables) == 1
    assert sorted(c.key["id"] for c in call(tables, "table_changes", "policies")) == list(range(1, 31))


def test_catching_up_masks_a_copy_of_a_secret(policies):
    one(policies, "track_table", "policies", excluded=["holder"])
    policies.execute("UPDATE policies SET holder = 'secret'")
    policies.execute("ALTER TABLE policies ADD twin text GENERATED ALWAYS AS (holder) STORED")
    catch_up(policies)
    assert value(policies, "SELECT count(*) FROM everwas.table_log e WHERE e::text ~ 'secret'") == 0


def test_a_call_for_an_unchanged_table_waits_for_no_writer_and_writes_nothing(policies, other):
    one(policies, "track_table", "policies", masked=["holder"])
    with policies.transaction():
        policies.execute("UPDATE policies SET premium = 0")
        other.execute("SET lock_timeout = '5s'; BEGIN")
        assert one(other, "track_table", "policies", masked=["holder"], later=True) == 0
        assert value(other, "SELECT pg_current_xact_id_if_assigned()") is None


@pytest.mark.parametrize("isolation", ISOLATIONS[1:])
def test_tracking_under_a_snapshot_that_misses_a_write_fails_or_leaves_it_for_later(tables, other, isolation):
    tables.execute("CREATE TABLE policies (id integer PRIMARY KEY)")
    other.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT; SAVEPOINT s")
    tables.execute("INSERT INTO policies VALUES (3)")
    with pytest.raises(psycopg.errors.SerializationFailure, match="READ COMMITTED"):
        one(other, "track_table", "policies")
    other.execute("ROLLBACK TO s; SELECT everwas.track_table('policies', later => true); COMMIT")
    assert ([finding.check_name for finding in call(tables, "health")], catch_up(tables)) == (["not_caught_up"], 1)


@pytest.mark.parametrize("isolation", ISOLATIONS[1:])
def test_a_snapshot_that_is_older_than_the_tracking_writes_and_truncates(tables, other, isolation):
    tables.execute(POLICIES)
    other.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT")
    tables.execute("SELECT everwas.track_table('policies'); INSERT INTO policies VALUES (3)")
    other.execute("TRUNCATE policies; INSERT INTO policies VALUES (1, 'Al'); COMMIT")
    assert as_of(tables, now(tables)) == [(1, "Al", None)]
    assert [c.operation for c in changes_of(tables, 3)] == ["insert", "delete"]


def test_untracking_waits_for_a_first_tracking(dsn, tables, other):
    tables.execute(POLICIES)
    with tables.transaction():
        one(tables, "track_table", "policies")
        untracking = in_background(one, other, "untrack_table", "policies")
        waiting(dsn)
    untracking.result()
    assert [table.tracked for table in call(tables, "list_tables")] == [None]
