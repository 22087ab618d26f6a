"""Two writers at a tracked table. Each race waits for an observed lock."""

import psycopg
import pytest

from tests.support.cluster import connect
from tests.support.concurrency import ISOLATIONS, in_background, waiting
from tests.support.plain_sql import call, one, refused, with_context
from tests.support.tables import entity, past, rows_of, versions


@pytest.fixture
def other(dsn, policies):
    with connect(dsn) as connection:
        yield connection


@pytest.mark.parametrize("isolation", ISOLATIONS[1:])
@pytest.mark.parametrize(
    ("missed", "write"),
    [
        ("DELETE FROM policies WHERE id = 1", "INSERT INTO policies VALUES (1, 'Ann', 10)"),
        ("INSERT INTO policies VALUES (3); DELETE FROM policies WHERE id = 3", "INSERT INTO policies VALUES (3)"),
        ("INSERT INTO policies VALUES (3)", "TRUNCATE policies"),
        ("INSERT INTO policies VALUES (3)", "SELECT everwas.track_table('policies')"),
        ("ALTER TABLE policies ADD region text", "UPDATE policies SET region = 'EU'"),
        ("SELECT everwas.track_table('policies', excluded => '{holder}')", "INSERT INTO policies VALUES (3, 'Cy')"),
        ("CALL everwas.retire_field('policies', '/holder')", "INSERT INTO policies VALUES (3, 'Cy')"),
    ],
)
def test_a_snapshot_that_misses_a_change_fails(policies, other, isolation, missed, write):
    other.execute("INSERT INTO policies VALUES (9)")
    other.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT")
    policies.execute(missed)
    with pytest.raises(psycopg.errors.SerializationFailure):
        other.execute(write)
    other.execute(f"ROLLBACK; BEGIN ISOLATION LEVEL {isolation}; {write}; COMMIT")


def test_a_snapshot_that_misses_the_tracking_fails(policies, other):
    policies.execute("CREATE TABLE t (id integer PRIMARY KEY)")
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    one(policies, "track_table", "t")
    with pytest.raises(psycopg.errors.SerializationFailure):
        other.execute("INSERT INTO t VALUES (1)")
    other.execute("ROLLBACK")


def test_writers_of_other_rows_neither_wait_nor_fail(policies, other):
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; UPDATE policies SET premium = 1 WHERE id = 1")
    policies.execute("UPDATE policies SET premium = 2 WHERE id = 2; INSERT INTO policies VALUES (3)")
    other.execute("INSERT INTO policies VALUES (4); COMMIT")
    assert [change.content["_id"] for change in call(policies, "changes")[-4:]] == [2, 3, 1, 4]


def test_two_writers_make_one_schema_version(dsn, policies, other):
    policies.execute("ALTER TABLE policies ADD region text")
    with policies.transaction():
        policies.execute("UPDATE policies SET region = 'EU' WHERE id = 1")
        second = in_background(other.execute, "UPDATE policies SET region = 'US' WHERE id = 2")
        waiting(dsn)
    second.result()
    assert versions(policies, 1)[-1].schema_version_id == versions(policies, 2)[-1].schema_version_id


def test_a_key_comes_back_while_its_entity_is_deleted(dsn, policies, other):
    policies.execute("DELETE FROM policies")
    with policies.transaction():
        one(policies, "delete_entity", entity(policies, 1))
        inserting = in_background(other.execute, "INSERT INTO policies VALUES (1, 'Al')")
        waiting(dsn)
    inserting.result()
    with policies.transaction():
        policies.execute("INSERT INTO policies VALUES (2, 'Bea')")
        deleting = in_background(one, other, "delete_entity", entity(policies, 2))
        waiting(dsn)
    with refused(409, "TABLE-1"):
        deleting.result()
    assert (past(policies, 1, "holder"), past(policies, 2, "holder")) == (["Al"], ["Bo", "archived", "Bea"])


@pytest.mark.parametrize(
    "change", ["UPDATE policies SET holder = 'Al' WHERE id = 1", "DELETE FROM policies WHERE id = 1"]
)
def test_undo_leaves_a_row_that_changes_while_it_waits(dsn, policies, other, change):
    with with_context(policies, job=1):
        policies.execute("UPDATE policies SET premium = 0")
    with policies.transaction():
        policies.execute(change)
        undoing = in_background(call, other, "undo", {"job": 1})
        waiting(dsn)
    assert dict(undoing.result()) == {entity(policies, 1): "left", entity(policies, 2): "reverted"}
    assert rows_of(policies) == [(1, "Al", 0), (2, "Bo", 20)][change.startswith("DELETE") :]


def test_joining_waits_for_a_writer_of_the_type(dsn, policies, other):
    one(policies, "untrack_table", "policies")
    with policies.transaction():
        one(policies, "create_entity", "policies", {"_id": 3})
        joining = in_background(one, other, "track_table", "policies")
        waiting(dsn)
    assert joining.result() == 1


def test_a_deferred_foreign_key_waits_before_its_commit_holds_the_feed(dsn, policies, other):
    policies.execute("CREATE TABLE claims (policy integer REFERENCES policies DEFERRABLE INITIALLY DEFERRED)")
    with policies.transaction():
        policies.execute("SELECT FROM policies WHERE id = 1 FOR UPDATE; UPDATE policies SET premium = 0 WHERE id = 1")
        claiming = in_background(
            other.execute, "UPDATE policies SET premium = 0 WHERE id = 2; INSERT INTO claims VALUES (1)"
        )
        waiting(dsn)
    claiming.result()
    assert [change.content["_id"] for change in call(policies, "changes")[-2:]] == [1, 2]
