"""The same concurrent schedules on plain and on tracked tables: tracking adds no wait and no failure."""

import random
from contextlib import ExitStack

import psycopg
import pytest

from tests.support.cluster import connect, temporary_cluster, value, wait_until
from tests.support.concurrency import ISOLATIONS, in_background
from tests.support.data import SOAK
from tests.support.plain_sql import call

pytestmark = pytest.mark.soaked
TABLES, SESSIONS, STEPS = ["a", "b"], 3, 45
SET_UP = """
    CREATE TABLE {table} (id integer PRIMARY KEY, n integer, pin text, note text);
    INSERT INTO {table} SELECT generate_series(1, 6), 0, 'p'"""
WRITES = [
    *["UPDATE {table} SET n = {no} WHERE id = {key}"] * 6,
    "UPDATE {table} SET pin = '{no}' WHERE id = {key}",
    "UPDATE {table} SET id = {no} + 100 WHERE id = {key}",
    "INSERT INTO {table} (id, n) VALUES ({key}, {no}) ON CONFLICT (id) DO UPDATE SET n = excluded.n",
    "INSERT INTO {table} (id, n) VALUES ({no} + 1000, {no})",
    "DELETE FROM {table} WHERE id = {key}",
    "SET CONSTRAINTS ALL IMMEDIATE",
    "SAVEPOINT s; UPDATE {table} SET n = -1 WHERE id = {key}; ROLLBACK TO s",
]
CHANGES = [
    "ALTER TABLE {table} ADD c{no} text DEFAULT 'new'",
    "ALTER TABLE {table} DROP note, ADD note integer",
    "ALTER TABLE {table} RENAME note TO x; ALTER TABLE {table} RENAME x TO note",
    "ALTER TABLE {table} ALTER n TYPE bigint",
    "TRUNCATE {table}; INSERT INTO {table} (id) SELECT generate_series(1, 6)",
]


@pytest.fixture(scope="module")
def server():
    with temporary_cluster(fsync="off", autovacuum="off", max_prepared_transactions=SESSIONS) as running:
        running.installed("store")
        yield running


class Session:
    """Sends statements without waiting for them, and tells what became of each."""

    def __init__(self, db, isolation):
        self.db, self.isolation, self.running, self.prepared = db, isolation, None, None
        self.pid = db.info.backend_pid

    def start(self, statement):
        self.running = in_background(self._run, statement)

    def _run(self, statement):
        try:
            if self.prepared:
                self.db.execute(f"COMMIT PREPARED '{self.prepared}'")
                self.prepared = None
            if self.db.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                self.db.execute(f"BEGIN ISOLATION LEVEL {self.isolation}; SELECT")
            outcome = self.db.execute(statement).statusmessage
        except psycopg.Error as error:
            self.db.execute("ROLLBACK")
            return error.sqlstate
        self.prepared = statement.split("'")[1] if outcome == "PREPARE TRANSACTION" else None
        return outcome

    def state(self, watcher):
        if self.running is None or self.running.done():
            return self.running.result() if self.running else "idle"
        return "waits" if value(watcher, "SELECT pg_blocking_pids(%s) <> '{}'", self.pid) else None


def settled_states(sessions, watcher):
    def look_twice():
        first, second = ([session.state(watcher) for session in sessions] for _ in range(2))
        return first == second and None not in first and first

    return wait_until(look_twice, "each session to finish or wait")


def next_statement(rng, no, states):
    # With only one session waiting at a time, the outcome does not depend on which is woken first.
    if "waits" in states or rng.random() < 0.25:
        return "COMMIT" if "waits" in states or rng.random() < 0.7 else f"PREPARE TRANSACTION 'p{no}'"
    statement = rng.choice(CHANGES if rng.random() < 0.12 else WRITES)
    return statement.format(table=rng.choice(TABLES), key=rng.randint(1, 6), no=no)


def play(dsn, seed, isolation):
    rng, story = random.Random(seed), []
    with ExitStack() as stack:
        watcher, *connections = (stack.enter_context(connect(dsn)) for _ in range(SESSIONS + 1))
        sessions = [Session(connection, isolation) for connection in connections]
        states = ["idle"] * SESSIONS
        for no in range(STEPS + 4 * SESSIONS):
            free = [session for session, state in zip(sessions, states, strict=True) if state != "waits"]
            statement = next_statement(rng, no, states) if no < STEPS else "COMMIT"
            (rng.choice(free) if no < STEPS else free[no % len(free)]).start(statement)
            states = settled_states(sessions, watcher)
            story.append((statement, states))
        return story, [watcher.execute(f"SELECT * FROM {table} ORDER BY id").fetchall() for table in TABLES]


@pytest.mark.parametrize("level", ISOLATIONS)
@pytest.mark.parametrize("seed", range(60 if SOAK else 4))
def test_tracking_adds_no_wait_and_no_failure(server, level, seed):
    plain, tracked = (server.database("TEMPLATE store STRATEGY FILE_COPY") for _ in range(2))
    for dsn in (plain, tracked):
        with connect(dsn) as db:
            for table in TABLES:
                db.execute(SET_UP.format(table=table))
                if dsn == tracked:
                    db.execute("SELECT everwas.track_table(%s, masked => '{pin}')", [table])
    assert play(tracked, seed, level) == play(plain, seed, level)
    with connect(tracked) as db:
        assert call(db, "verify") == []
    server.drop(plain)
    server.drop(tracked)


@pytest.mark.parametrize("change", ["SELECT", "ALTER TABLE {table} ADD extra text"])
def test_unrelated_serializable_writers_all_commit(dsn, tables, change):
    names = ["a", "b", "c", "d"]
    for table in names:
        tables.execute(SET_UP.format(table=table))
        tables.execute("SELECT everwas.track_table(%s, masked => '{pin}')", [table])
        tables.execute(change.format(table=table))
    with ExitStack() as stack:
        writers = {table: stack.enter_context(connect(dsn)) for table in names}
        for statement in [
            "SET lock_timeout = '20s'; BEGIN ISOLATION LEVEL SERIALIZABLE",
            "UPDATE {table} SET n = 1 WHERE id = 1; SET CONSTRAINTS ALL IMMEDIATE",
            "DELETE FROM {table} WHERE id = 2; UPDATE {table} SET id = 2 WHERE id = 3",
            "COMMIT",
        ]:
            for table, writer in writers.items():
                writer.execute(statement.format(table=table))
    assert len(call(tables, "table_changes", operation="update")) == len(names)
