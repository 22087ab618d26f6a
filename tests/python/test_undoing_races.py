"""Reverting and undoing beside another transaction on the table. Each race waits for an observed lock."""

import psycopg
import pytest

from tests.support.cluster import connect
from tests.support.concurrency import ISOLATIONS, in_background, waiting
from tests.support.plain_sql import call, one, refused, with_context
from tests.support.tables import entity, rows_of, versions

JOB = {"job": 1}


@pytest.fixture
def other(dsn, tables):
    with connect(dsn) as connection:
        yield connection


@pytest.fixture
def beside(dsn, policies, other):
    """Calls a routine while a change is open, and commits that once the call waits."""

    def run(change, *routine, isolation="read committed"):
        other.execute(f"SET default_transaction_isolation = '{isolation}'")
        with policies.transaction():
            policies.execute(change)
            running = in_background(call, other, *routine)
            waiting(dsn)
        return running.result()

    return run


def job(db, statements):
    with with_context(db, **JOB):
        db.execute(statements)


@pytest.fixture(params=["revert_entity", "undo"])
def taking_back(request, policies):
    """A routine and its argument, which give the first policy its premium of 10 again."""
    job(policies, "UPDATE policies SET premium = 0 WHERE id = 1")
    return request.param, JOB if request.param == "undo" else versions(policies, 1)[0].version_id


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE policies ADD region text",
        "ALTER TABLE policies RENAME premium TO price",
        "UPDATE policies SET holder = 'Al'",
    ],
)
def test_taking_back_goes_by_the_table_as_it_is_after_waiting(policies, beside, taking_back, change):
    beside(change, *taking_back)
    assert rows_of(policies)[0][2] == 10


def test_a_row_is_not_written_if_its_table_is_untracked_meanwhile(policies, beside):
    job(policies, "UPDATE policies SET premium = 0 WHERE id = 1")
    first = versions(policies, 1)[0]
    assert beside("SELECT everwas.untrack_table('policies')", "undo", JOB) == [(first.entity_id, "left")]
    with refused(409, says="no longer tracked"):
        one(policies, "revert_entity", first.version_id)


@pytest.mark.parametrize(
    "missed", ["ALTER TABLE policies ADD region text", "TRUNCATE policies", "UPDATE policies SET holder = 'Al'"]
)
def test_taking_back_fails_if_its_snapshot_misses_a_change(policies, other, taking_back, missed):
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    policies.execute(missed)
    with pytest.raises(psycopg.errors.SerializationFailure):
        call(other, *taking_back)


def test_reverting_updates_a_row_that_comes_back_while_it_waits(policies, beside):
    policies.execute("DELETE FROM policies")
    beside("INSERT INTO policies VALUES (1, 'Al')", "revert_entity", versions(policies, 1)[0].version_id)
    assert rows_of(policies) == [(1, "Ann", 10)]


CLAIM = "INSERT INTO claims VALUES (3)"


@pytest.mark.parametrize("isolation", ISOLATIONS)
@pytest.mark.parametrize(
    ("mistake", "change", "key", "rows"),
    [
        ("UPDATE policies SET premium = 0", "UPDATE policies SET premium = 5 WHERE id = 1", 1, [(1, "Ann", 5)]),
        ("UPDATE policies SET premium = 0", "DELETE FROM policies WHERE id = 1", 1, []),
        (
            "UPDATE policies SET premium = -premium; UPDATE policies SET premium = -premium",
            "UPDATE policies SET premium = 5 WHERE id = 1",
            1,
            [(1, "Ann", 5)],
        ),
        ("DELETE FROM policies", "INSERT INTO policies VALUES (1, 'Al', 5)", 1, [(1, "Al", 5)]),
        ("UPDATE policies SET premium = 0 WHERE id = 2; INSERT INTO policies VALUES (3)", CLAIM, 3, None),
    ],
)
def test_undo_leaves_a_row_that_changes_while_it_waits(policies, other, beside, isolation, mistake, change, key, rows):
    policies.execute("CREATE TABLE claims (of integer REFERENCES policies ON DELETE CASCADE)")
    job(policies, mistake)
    if isolation == "read committed":
        outcomes = beside(change, "undo", JOB)
    else:
        with pytest.raises(psycopg.errors.SerializationFailure):
            beside(change, "undo", JOB, isolation=isolation)
        outcomes = call(other, "undo", JOB)
    assert dict(outcomes) == {entity(policies, key): "left", entity(policies, 2): "reverted"}
    if change == CLAIM:
        assert rows_of(policies, "claims") == [(3,)]
    else:
        assert rows_of(policies) == [*rows, (2, "Bo", 20)]


@pytest.mark.parametrize("routine", ["revert_entity", "undo"])
def test_a_value_that_is_redacted_while_they_wait_does_not_come_back(policies, beside, routine):
    job(policies, "UPDATE policies SET holder = 'gone' WHERE id = 1")
    first = versions(policies, 1)[0]
    redaction = (
        f"""UPDATE policies SET premium = 1; SELECT everwas.redact('{first.entity_id}', '{{"holder": "gone"}}')"""
    )
    beside(redaction, routine, JOB if routine == "undo" else first.version_id)
    assert rows_of(policies)[0][1] == "gone"


def test_a_dry_run_keeps_no_lock_and_finds_what_a_commit_would(policies, other):
    policies.execute("CREATE TABLE claims (of integer REFERENCES policies DEFERRABLE INITIALLY DEFERRED)")
    job(policies, "UPDATE policies SET premium = 0; INSERT INTO policies VALUES (3)")
    with other.transaction():
        call(other, "undo", JOB, True)
        policies.execute("SET lock_timeout = '1s'; BEGIN; LOCK TABLE policies IN EXCLUSIVE MODE; COMMIT")
        # Its constraint is still deferred.
        other.execute("INSERT INTO claims VALUES (4); DELETE FROM claims")
    policies.execute(CLAIM)
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        call(other, "undo", JOB, True)
