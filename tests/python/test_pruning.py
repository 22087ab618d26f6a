"""Removing old changes, which must leave every later read as it was."""

import random
from datetime import timedelta

import pytest

from tests.support.cluster import connect, value, wait_until
from tests.support.concurrency import ISOLATIONS, in_background
from tests.support.plain_sql import call, one, refused
from tests.support.tables import as_of, entity, now, versions


def prune(db, before, name=None, batch_size=None, dry_run=False):
    return value(db, "CALL everwas.prune(%s, %s, %s, %s)", before, name, batch_size, dry_run)


def changes(db, **filters):
    return [change[:-1] for change in call(db, "table_changes", **filters) if change.operation != "prune"]


def operations(db):
    return value(db, "SELECT string_agg(operation::text, '' ORDER BY operation) FROM everwas.table_log")


def some_statement(chance):
    table, key = chance.choice(["a", "b"]), chance.randrange(6)
    statements = {
        f"INSERT INTO {table} VALUES ('{key}', 0, 'new') ON CONFLICT DO NOTHING": 8,
        f"UPDATE {table} SET n = n + 1": 8,
        f"UPDATE {table} SET note = '{chance.random()}' WHERE id = '{key}'": 4,
        f"UPDATE {table} SET id = '{key + 6}' WHERE id = '{key}' AND '{key + 6}' NOT IN (SELECT id FROM {table})": 2,
        f"DELETE FROM {table} WHERE id = '{key}'": 3,
        f"TRUNCATE {table}": 0.5,
    }
    return chance.choices(list(statements), list(statements.values()))[0]


@pytest.mark.parametrize("seed", range(6))
def test_reads_of_the_time_and_later_stay_the_same(tables, seed):
    db, chance, moments = tables, random.Random(seed), []
    for table, key in [("a", "integer"), ("b", "text")]:
        db.execute(f"CREATE TABLE {table} (id {key} PRIMARY KEY, n integer, note text)")
        one(db, "track_table", table)
    for _ in range(60):
        statements = "; ".join(some_statement(chance) for _ in range(chance.randint(1, 4)))
        db.execute(f"BEGIN ISOLATION LEVEL {chance.choice(ISOLATIONS)}; {statements}; COMMIT")
        moments.append(now(db))

    def reads(since):
        live = [
            call(db, "get_entity", entity(db, row[0], table), as_of=since)[0]._replace(previous_version_id=None)
            for table in "ab"
            for row in as_of(db, since, table)
        ]
        return live, changes(db, from_at=since), [as_of(db, m, t) for m in moments[::4] if m >= since for t in "ab"]

    for before in sorted(chance.sample(moments, 3)):
        expected = reads(before)
        for name in chance.choice([[None], ["a", "b"], ["b", "a"]]):
            others, old = changes(db, resource_name="b"), call(db, "table_changes", resource_name=name, to_at=before)
            assert prune(db, before, name, dry_run=True) == len(old)
            assert prune(db, before, name, chance.choice([1, 3, 1000])) == len(old)
            assert name != "a" or changes(db, resource_name="b") == others
        assert (reads(before), changes(db, to_at=before), prune(db, before)) == (expected, [], 0)
    prune(db, now(db))
    assert operations(db).strip("p") == "b" * value(db, "SELECT (SELECT count(*) FROM a) + (SELECT count(*) FROM b)")


def test_what_is_pruned_is_refused_and_the_present_stays(policies):
    db, early = policies, now(policies)
    db.execute("UPDATE policies SET premium = 0; DELETE FROM policies WHERE id = 2")
    assert prune(db, early + timedelta(days=1)) == 5
    with refused(410):
        as_of(db, early)
    assert (as_of(db, now(db)), entity(db, 2), len(versions(db, 1))) == ([(1, "Ann", 0)], None, 1)
    assert [change.operation for change in call(db, "table_changes")] == ["prune"]
    for arguments, status in [([None], 400), ([early, "nothing"], 404), ([early, None, 0], 400)]:
        with refused(status):
            prune(db, *arguments)


def test_a_follower_is_refused_only_if_it_has_missed_something(dsn, policies):
    db = policies
    start = call(db, "table_feed")[-1].next
    with connect(dsn) as slow, slow.transaction():
        slow.execute("UPDATE policies SET premium = 1 WHERE id = 1")
        db.execute("UPDATE policies SET premium = 2 WHERE id = 2")
        without_slow = one(db, "table_feed", start).next
    complete = one(db, "table_feed", without_slow).next
    prune(db, now(db))
    assert one(db, "table_feed", complete).operation == "prune"
    for position in (start, without_slow):
        with refused(410):
            call(db, "table_feed", position)


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_an_open_writer_goes_on_and_loses_nothing(dsn, policies, isolation):
    with connect(dsn) as writer:
        writer.execute(f"BEGIN ISOLATION LEVEL {isolation}; UPDATE policies SET premium = 1 WHERE id = 1")
        assert prune(policies, now(policies)) == 2
        writer.execute("UPDATE policies SET premium = 2 WHERE id = 2; COMMIT")
    assert as_of(policies, now(policies)) == [(1, "Ann", 1), (2, "Bo", 2)]


def test_pruning_brings_back_nothing_that_is_being_redacted(dsn, policies):
    db = policies
    db.execute("UPDATE policies SET premium = 1")
    before = now(db)
    with connect(dsn) as eraser, connect(dsn) as watcher:
        with eraser.transaction():
            eraser.execute("DELETE FROM policies")
            one(eraser, "redact", entity(eraser, 2), {"holder": "erased"})
            pruning = in_background(prune, db, before)
            wait_until(lambda: value(watcher, "SELECT bool_or(wait_event = 'PgSleep') FROM pg_stat_activity"), "a wait")
            one(eraser, "redact", entity(eraser, 1), {"holder": "erased"})
        assert pruning.result() == 4
    assert as_of(db, before) == [(1, "erased", 1), (2, "erased", 1)]


def test_a_history_that_is_pruned_stops_growing(policies):
    db, sizes = policies, []
    db.execute("INSERT INTO policies SELECT n, 'Cy', 0 FROM generate_series(3, 300) n")
    for _ in range(30):
        before = now(db)
        for _ in range(3):
            db.execute("UPDATE policies SET premium = premium + 1")
        prune(db, before)
        db.execute("VACUUM everwas.table_log")
        sizes.append(value(db, "SELECT pg_total_relation_size('everwas.table_log')"))
    assert max(sizes[20:]) <= 1.15 * max(sizes[:15])
