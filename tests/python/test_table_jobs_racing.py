"""Tracking, reverting and undoing beside another transaction on the table. Each race waits for an observed lock."""

import psycopg
import pytest

from tests.support.cluster import connect
from tests.support.concurrency import ISOLATIONS, in_background, waiting
from tests.support.plain_sql import call, one, with_context
from tests.support.tables import POLICIES, entity, past, rows_of, versions


@pytest.fixture
def other(dsn, tables):
    with connect(dsn) as connection:
        yield connection


@pytest.fixture(params=["revert_entity", "undo"])
def taking_back(request, policies):
    """A routine and its argument, which give the first policy its premium of 10 again."""
    with with_context(policies, job=1):
        policies.execute("UPDATE policies SET premium = 0 WHERE id = 1")
    return request.param, {"job": 1} if request.param == "undo" else versions(policies, 1)[0].version_id


@pytest.mark.parametrize("isolation", ISOLATIONS[1:])
@pytest.mark.parametrize("was_running", [False, True])
def test_tracking_fails_if_its_snapshot_misses_a_write_from_before(tables, other, isolation, was_running):
    tables.execute(POLICIES)
    with tables.transaction():
        if was_running:
            tables.execute("UPDATE policies SET premium = 0")
            other.execute("CREATE TABLE later ()")
        other.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT")
        tables.execute("INSERT INTO policies VALUES (3)")
    other.execute("CREATE TABLE own (id integer PRIMARY KEY); SELECT everwas.track_table('own')")
    with pytest.raises(psycopg.errors.SerializationFailure, match="READ COMMITTED"):
        one(other, "track_table", "policies")
    other.execute(f"ROLLBACK; BEGIN ISOLATION LEVEL {isolation}")
    assert one(other, "track_table", "policies") == 3
    other.commit()


@pytest.mark.parametrize("isolation", ISOLATIONS[1:])
def test_taking_a_column_in_fails_if_its_snapshot_misses_a_write_to_it(policies, other, isolation):
    taking_in = "SELECT everwas.track_table('policies', excluded => '{}')"
    policies.execute("SELECT everwas.track_table('policies', excluded => '{holder}')")
    other.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT")
    policies.execute("UPDATE policies SET holder = 'Al' WHERE id = 1")
    other.execute("SELECT everwas.track_table('policies', excluded => '{holder,premium}')")
    with pytest.raises(psycopg.errors.SerializationFailure, match="READ COMMITTED"):
        other.execute(taking_in)
    other.execute(f"ROLLBACK; BEGIN ISOLATION LEVEL {isolation}; {taking_in}; COMMIT")
    assert versions(policies, 1)[-1].content["holder"] == "Al"


def test_untracking_waits_for_a_first_tracking(dsn, tables, other):
    tables.execute(POLICIES)
    with tables.transaction():
        one(tables, "track_table", "policies")
        untracking = in_background(one, other, "untrack_table", "policies")
        waiting(dsn)
    untracking.result()
    assert [table.tracked for table in call(tables, "list_tables")] == [None]


@pytest.mark.parametrize(
    "change", ["ALTER TABLE policies ADD region text", "SELECT everwas.untrack_table('policies')", "TRUNCATE policies"]
)
def test_taking_back_goes_by_the_table_as_it_is_after_waiting(dsn, policies, other, taking_back, change):
    row = entity(policies, 1)
    with policies.transaction(), with_context(policies, job=1):
        policies.execute(change)
        running = in_background(call, other, *taking_back)
        waiting(dsn)
    running.result()
    assert one(policies, "get_entity", row).content["premium"] == 10


@pytest.mark.parametrize("missed", ["ALTER TABLE policies ADD region text", "TRUNCATE policies"])
def test_taking_back_fails_if_its_snapshot_misses_a_change_of_the_table(policies, other, taking_back, missed):
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    policies.execute(missed)
    with pytest.raises(psycopg.errors.SerializationFailure):
        call(other, *taking_back)


def test_reverting_fails_if_its_snapshot_misses_the_return_of_the_key(policies, other):
    policies.execute("DELETE FROM policies")
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    policies.execute("INSERT INTO policies VALUES (1)")
    with pytest.raises(psycopg.errors.SerializationFailure):
        one(other, "revert_entity", versions(policies, 1)[0].version_id)


def test_reverting_to_a_deletion_waits_for_a_row_that_is_coming_back(dsn, policies, other):
    policies.execute("DELETE FROM policies")
    deletion = versions(policies, 1)[-1].version_id
    with policies.transaction():
        policies.execute("INSERT INTO policies VALUES (1, 'Al')")
        reverting = in_background(one, other, "revert_entity", deletion)
        waiting(dsn)
    reverting.result()
    assert (rows_of(policies), past(policies, 1, "holder")) == ([], ["Ann", "archived", "Al", "archived"])


def test_undo_waits_for_the_writer_of_a_row_that_needs_no_change(dsn, policies, other):
    with with_context(policies, job=1):
        policies.execute("UPDATE policies SET premium = 0 WHERE id = 1; UPDATE policies SET premium = 10 WHERE id = 1")
    with policies.transaction():
        policies.execute("UPDATE policies SET premium = 5 WHERE id = 1")
        undoing = in_background(call, other, "undo", {"job": 1})
        waiting(dsn)
    assert dict(undoing.result()) == {entity(policies, 1): "left"}
