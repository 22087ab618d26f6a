"""Writers who run free on a partitioned table, beside catching up, pruning, followers and kills of the server."""

import threading
from contextlib import closing, suppress
from itertools import groupby
from random import Random

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.support.cluster import connect, crash, standby_of, value, wait_until
from tests.support.concurrency import ISOLATIONS, in_background
from tests.support.data import SOAK
from tests.support.plain_sql import call, one
from tests.support.tables import now

WRITERS, BURSTS = 6, 40 if SOAK else 4
# Money moves between accounts, so every committed state has the same total.
ACCOUNTS = """
    CREATE TABLE accounts (id integer PRIMARY KEY, balance integer, grade integer) PARTITION BY HASH (id);
    CREATE TABLE even PARTITION OF accounts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE odd PARTITION OF accounts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO accounts SELECT n, 100, 0 FROM generate_series(1, 20) n;
    SELECT everwas.track_table('accounts')"""
TOTAL = 2000


class Follower:
    """Reads small pages, and stops after any row."""

    def __init__(self, dsn):
        self.dsn, self.rows, self.random, self.is_done = dsn, [], Random(0), threading.Event()
        self.reading = in_background(self._read)

    def close(self):
        self.is_done.set()
        self.reading.result()

    def _read(self):
        while not self.is_done.wait(0.05):
            with suppress(psycopg.OperationalError), connect(self.dsn) as db:
                while not self.is_done.wait(0.02):
                    while page := call(db, "table_feed", self.rows[-1].next if self.rows else None, 30):
                        self.rows += page[: self.random.randint(1, len(page))]

    def check(self, db, confirmed):
        logged = {row.version_id for row in call(db, "table_changes") if row.version_id}
        wait_until(lambda: logged <= {row.version_id for row in self.rows} or self.reading.done(), "a follower")
        changes, copy = [row for row in self.rows if row.version_id], {}
        assert len({row.version_id for row in changes}) == len(changes)
        transactions = [own for own, _ in groupby(row.transaction_id for row in changes)]
        assert len(set(transactions)) == len(transactions)
        assert confirmed <= {row.context["label"] for row in changes if row.context}
        for change in changes:
            row = copy.pop(change.key["id"], {})
            assert change.operation == "found" or (change.before or {}).get("balance") == row.get("balance"), change
            if change.after:
                copy[change.key["id"]] = row | change.after
        assert copy == {row["id"]: row for (row,) in db.execute("SELECT to_jsonb(a) FROM accounts a")}


def transfer(db, random):
    giver, taker = (f"(SELECT id FROM accounts ORDER BY id OFFSET {n} LIMIT 1)" for n in random.sample(range(20), 2))
    # A row that another has just moved is not found, and then the money stays where it was.
    if not db.execute(f"UPDATE accounts SET balance = balance - 1 WHERE id = {giver}").rowcount:
        raise psycopg.Rollback
    db.execute("SELECT pg_sleep(%s)", [random.choice([0, 0, 0.02])])
    moves = f", id = {random.randrange(100, 10**9)}" if random.random() < 0.2 else ""
    if not db.execute(f"UPDATE accounts SET balance = balance + 1{moves} WHERE id = {taker}").rowcount:
        raise psycopg.Rollback
    db.execute("SELECT pg_sleep(%s)", [random.choice([0, 0, 0.05])])


def write(dsn, seed, confirmed):
    random = Random(seed)
    with suppress(psycopg.OperationalError), connect(dsn, options="-c deadlock_timeout=20") as db:
        for number in range(15):
            label, is_whole = f"{seed} {number}", False
            with suppress(psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected):
                with db.transaction():
                    db.execute(f"SET TRANSACTION ISOLATION LEVEL {random.choice(ISOLATIONS)}")
                    db.execute("SELECT set_config('everwas.context', %s::text, true)", [Jsonb({"label": label})])
                    transfer(db, random)
                    is_whole = True
                if is_whole:
                    confirmed.add(label)


def keep_up(dsn, before):
    with connect(dsn) as db:
        db.execute("CALL everwas.catch_up('accounts', 3)")
        db.execute("CALL everwas.prune(%s, batch_size => 20)", [before])


@pytest.mark.soaked
@pytest.mark.slow
def test_followers_miss_nothing_and_no_read_shows_part_of_a_transaction(own_cluster):
    dsn, confirmed = own_cluster.installed(), set()
    with connect(dsn) as db:
        db.execute(ACCOUNTS)
    with (
        standby_of(own_cluster, dsn) as standby_dsn,
        closing(Follower(dsn)) as near,
        closing(Follower(standby_dsn)) as far,
    ):
        for burst in range(BURSTS):
            with connect(dsn) as db:
                for follower in (near, far):
                    follower.check(db, confirmed)
                start, goal = now(db), len(confirmed) + 15
                db.execute("ALTER TABLE accounts ALTER grade TYPE integer USING grade + 1")
            jobs = [in_background(write, dsn, burst * WRITERS + n, confirmed) for n in range(WRITERS)]
            upkeep = in_background(keep_up, dsn, start)
            if burst % 2:
                wait_until(lambda goal=goal, jobs=jobs: len(confirmed) >= goal or jobs[0].done())
                crash(own_cluster)
            for job in jobs:
                job.result()
            if isinstance(upkeep.exception(), psycopg.OperationalError) and burst % 2:
                keep_up(dsn, start)
            else:
                upkeep.result()

            with connect(dsn) as db:
                assert call(db, "verify") == []
                for moment in sorted({row.recorded_at for row in call(db, "table_changes", from_at=start)})[::3]:
                    for past in (
                        f"SELECT * FROM everwas.table_as_of(NULL::accounts, '{moment}')",
                        one(db, "as_of_sql", "accounts", moment),
                    ):
                        assert value(db, f"SELECT sum(balance) FROM ({past}) a") == TOTAL
        with connect(dsn) as db:
            for follower in (near, far):
                follower.check(db, confirmed)
    assert len(confirmed) > 10 * BURSTS
