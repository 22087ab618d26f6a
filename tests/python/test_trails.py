"""Bringing an audit trail along when a table is first tracked."""

from datetime import UTC, datetime

import pytest

from tests.support.cluster import value
from tests.support.plain_sql import call, one, refused, with_context
from tests.support.tables import POLICIES, as_of, entity, past, rows_of, versions

TRAIL = """
    CREATE TABLE trail (
        id bigint, premium text, recorded_at timestamptz, ordinal integer, context jsonb, is_deleted bool);
    INSERT INTO trail VALUES
        (1, '7', '2020-02-01', 2, '{"user": "bo"}', NULL), (1, '6', '2020-02-01', 1, '{"user": "ann"}', false),
        (1, '5', '2020-01-01', NULL, NULL, NULL), (3, '1', '2020-01-15', NULL, 'null', true),
        (4, '1', '2020-01-15', NULL, NULL, NULL)"""


def test_a_trail_becomes_the_earlier_versions(tables):
    db = tables
    db.execute(f"{POLICIES}; {TRAIL}")
    with with_context(db, user="dba"):
        assert one(db, "track_table", "policies", history="trail") == 8
    assert [past(db, key, "premium") for key in (1, 2, 3, 4)] == [[5, 6, 7, 10], [20], ["archived"], [1, "archived"]]
    contexts = [entry.context and entry.context["user"] for entry in call(db, "history", entity(db, 1))]
    assert contexts == [None, "ann", "bo", "dba"]
    assert as_of(db, "2020-01-20") == [(1, None, 5), (4, None, 1)]
    assert len(call(db, "table_changes", from_at="2020-01-10", to_at="2020-01-20")) == 2
    one(db, "revert_entity", versions(db, 1)[0].version_id)
    assert rows_of(db)[0] == (1, "Ann", 5)
    assert one(db, "track_table", "policies", history="trail") == 0
    db.execute("INSERT INTO trail (id, recorded_at) VALUES (9, '2019-01-01')")
    with refused(400, says="exists already"):
        one(db, "track_table", "policies", history="trail")


def test_a_trail_that_ends_at_the_rows_needs_no_more_versions(tables):
    tables.execute("""
        CREATE TABLE t (id numeric(6, 1) PRIMARY KEY, is_deleted boolean, secret text);
        INSERT INTO t SELECT n, true FROM generate_series(1, 1500) n;
        CREATE VIEW trail AS
        SELECT id::integer, n = 2 AS is_deleted, 's' AS secret, to_timestamp(n) AS recorded_at, false AS _is_deleted
        FROM t, generate_series(1, 2) n""")
    assert one(tables, "track_table", "t", excluded=["secret"], history="trail") == 3000
    assert past(tables, 7, table="t") == [{"_id": 7, "is_deleted": False}, {"_id": 7, "is_deleted": True}]


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        ("ALTER TABLE trail DROP id", "lacks the column id"),
        ("ALTER TABLE trail DROP recorded_at", "recorded_at as a timestamptz"),
        ("ALTER TABLE trail ALTER recorded_at TYPE timestamp", "recorded_at as a timestamptz"),
        ("ALTER TABLE trail RENAME context TO contxt", "contxt"),
        ("ALTER TABLE trail DROP ordinal", "key [1] has two rows"),
        ("UPDATE trail SET ordinal = 1", "key [1] has two rows"),
        ("UPDATE trail SET id = NULL WHERE id = 4", "NULL in its key"),
        ("UPDATE trail SET recorded_at = NULL WHERE id = 4", "key [4] has no recorded_at"),
        ("UPDATE trail SET recorded_at = now() + '1 hour' WHERE id = 4", "key [4] is recorded in the future"),
        ("UPDATE trail SET context = '[]' WHERE id = 4", "context of the key [4]"),
        ("UPDATE trail SET premium = 'much' WHERE id = 4", "column premium"),
        ("ALTER TABLE trail ALTER premium TYPE uuid USING NULL", "column premium"),
    ],
)
def test_a_bad_trail_is_refused_by_its_column_or_row(tables, damage, says):
    tables.execute(f"{POLICIES}; {TRAIL}; {damage}")
    with refused(400, says=says):
        one(tables, "track_table", "policies", history="trail")
    assert value(tables, "SELECT count(*) FROM everwas.table_histories") == 0


def test_a_view_means_what_it_means_to_its_caller(tables):
    tables.execute(f"""{POLICIES}; SET timezone = 'Europe/Berlin'; SET datestyle = 'SQL, DMY';
        CREATE TABLE log AS SELECT '02/01/2020 12:00' AS at;
        CREATE FUNCTION logged_at() RETURNS timestamptz LANGUAGE sql AS 'SELECT at::timestamptz FROM log';
        CREATE VIEW local AS SELECT 1 AS id, logged_at() AS recorded_at""")
    one(tables, "track_table", "policies", history="local")
    tables.execute("RESET ALL")
    assert versions(tables, 1)[0].recorded_at == datetime(2020, 1, 2, 11, tzinfo=UTC)
