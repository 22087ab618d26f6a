"""Following tracked tables, beside open transactions, pruning and restores."""

import pytest
from psycopg.types.json import Jsonb

from tests.support.cluster import connect, standby_of, temporary_cluster, value, wait_until
from tests.support.concurrency import ISOLATIONS, in_background
from tests.support.plain_sql import call, one, refused
from tests.support.tables import POLICIES, now

TRAIL = """
    CREATE TABLE old (id integer PRIMARY KEY);
    INSERT INTO old VALUES (21), (22), (23);
    CREATE VIEW trail AS SELECT id, timestamptz '2020-01-01Z' + id / 2 * interval '1 day' AS recorded_at FROM old"""


class Follower:
    def __init__(self, db):
        self.db, self.position = db, None

    def read(self, page_size=None):
        """The keys of one page. Traces have none."""
        rows = call(self.db, "table_feed", self.position, page_size)
        self.position = rows[-1].next if rows else self.position
        return [row.key and row.key["id"] for row in rows]

    def read_singly(self):
        return [key for page in iter(lambda: self.read(1), []) for key in page]


@pytest.fixture
def follower(policies):
    following = Follower(policies)
    assert following.read() == [1, 2]
    return following


def insert(db, *keys):
    for key in keys:
        db.execute("INSERT INTO policies VALUES (%s)", [key])


def prune(db, before, name=None):
    db.execute("CALL everwas.prune(%s, %s)", [before, name])


def test_an_open_transaction_holds_nobody_up_and_comes_whole_when_it_commits(dsn, policies, follower):
    with connect(dsn, autocommit=False) as first, connect(dsn, autocommit=False) as last:
        insert(first, 3, 4)
        with policies.transaction():
            insert(policies, 5, 6)
        assert follower.read(1) == [5]
        first.commit()
        policies.execute("UPDATE policies SET holder = 'Cy' WHERE id = 3")
        insert(last, 7)
        assert follower.read_singly() == [6, 3, 4, 3]
    assert follower.read() == [7]


def test_a_transaction_that_is_newer_than_every_finished_one_is_not_missed(dsn, policies, follower):
    with connect(dsn, autocommit=False) as older, connect(dsn, autocommit=False) as newer:
        insert(older, 3)
        insert(newer, 4)
        insert(older, 5)
        older.commit()
        assert follower.read() == [3, 5]
    assert follower.read() == [4]


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_a_follower_that_writes_gets_its_own_changes_once_they_are_committed(dsn, policies, follower, isolation):
    with connect(dsn) as other, policies.transaction():
        policies.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
        insert(other, 3)
        insert(policies, 4)
        insert(other, 5)
        keys = follower.read()
        assert 4 not in keys
    assert sorted(keys + follower.read()) == [3, 4, 5]


def test_a_trail_arrives_though_its_times_have_long_been_passed(policies, follower):
    policies.execute(TRAIL)
    with policies.transaction():
        one(policies, "track_table", "old", history="trail")
        assert follower.read() == Follower(policies).read()[2:] == []
    policies.execute("DELETE FROM old WHERE id = 21")
    assert follower.read_singly() == [21, 22, 23, 21]
    assert Follower(policies).read_singly() == [21, 22, 23, 1, 2, 21]


def test_pruning_stops_only_a_follower_that_has_missed_something(policies, follower):
    with policies.transaction():
        insert(policies, 3, 4)
    behind, halfway = Follower(policies), Follower(policies)
    assert (behind.read(2), halfway.read(3), follower.read()) == ([1, 2], [1, 2, 3], [3, 4])
    prune(policies, now(policies))
    for late in (behind, halfway):
        with refused(410, says="policies"):
            late.read()
    assert follower.read() == Follower(policies).read() == [None]


def test_a_follower_may_start_before_the_time_up_to_which_another_table_was_pruned(policies):
    policies.execute("CREATE TABLE other (id integer PRIMARY KEY); SELECT everwas.track_table('other')")
    policies.execute("INSERT INTO other VALUES (9)")
    prune(policies, now(policies), "other")
    assert Follower(policies).read_singly() == [1, 2, None]


def test_a_late_commit_that_was_pruned_unread_is_missed(dsn, policies, follower):
    with connect(dsn, autocommit=False) as late:
        insert(late, 3)
        between = now(policies)
        insert(policies, 4)
        assert follower.read() == [4]
    prune(policies, between)
    with refused(410):
        follower.read()


def test_a_follower_learns_of_rewritten_values_also_in_rows_that_are_being_updated(dsn, policies):
    policies.execute("INSERT INTO policies SELECT n, 'Cy', 1 FROM generate_series(3, 300) n")
    policies.execute("ALTER TABLE policies ALTER premium TYPE numeric USING premium * 100")
    with connect(dsn, autocommit=False) as writer:
        writer.execute("UPDATE policies SET holder = 'Di' WHERE id > 2")
        catching_up = in_background(policies.execute, "CALL everwas.catch_up('policies')")
        wait_until(lambda: call(writer, "table_changes", "policies", Jsonb(1))[1:])
    catching_up.result()
    premiums = {row.key["id"]: row.after["premium"] for row in call(policies, "table_feed") if "premium" in row.after}
    assert premiums == dict(policies.execute("SELECT id, premium FROM policies").fetchall())


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ISOLATIONS[:2])
def test_a_follower_on_a_standby_misses_no_open_transaction(own_cluster, isolation):
    dsn = own_cluster.installed()
    with connect(dsn) as db, standby_of(own_cluster, dsn) as standby_dsn, connect(standby_dsn) as standby:
        db.execute(f"{POLICIES}; SELECT everwas.track_table('policies')")
        follower = Follower(standby)

        def replayed():
            place = value(db, "SELECT pg_current_wal_flush_lsn()")
            wait_until(lambda: value(standby, "SELECT pg_last_wal_replay_lsn() >= %s", place))

        standby.execute(f"SET default_transaction_isolation = '{isolation}'")
        with connect(dsn, autocommit=False) as late:
            insert(late, 3)
            insert(db, 4)
            replayed()
            assert follower.read() == [1, 2, 4]
        replayed()
        assert follower.read_singly() == [3]
        past = one(standby, "as_of_sql", "policies", now(standby))
        assert standby.execute(past).rowcount == len(call(standby, "table_changes")) == 4


@pytest.mark.slow
def test_after_a_restore_elsewhere_nothing_is_missed_and_old_numbers_bring_nothing_back(own_cluster):
    dsn = own_cluster.installed()
    with connect(dsn) as db, temporary_cluster(fsync="off") as elsewhere:
        db.execute(f"{POLICIES}; SELECT everwas.track_table('policies')")
        follower = Follower(db)
        for _ in range(50):
            db.execute("SELECT pg_current_xact_id()")
        with connect(dsn, autocommit=False) as late:
            insert(late, 3)
            insert(db, *range(4, 60))
            assert len(follower.read()) == 58
        elsewhere.installed()
        restored = elsewhere.database()
        elsewhere.psql(restored, "-1", input=own_cluster.run("pg_dump", dsn).stdout)
        with connect(restored) as follower.db, connect(restored, autocommit=False) as writer:
            assert follower.read() == [3]
            for key in range(100, 220, 2):
                insert(writer, key)
                insert(follower.db, key + 1)
                assert follower.read() == [key + 1]
                writer.commit()
                assert follower.read() == [key]
            numbers = [row.transaction_id.partition("-")[2] for row in call(writer, "table_changes")[2:]]
            assert len(set(numbers)) < len(numbers) - 40
