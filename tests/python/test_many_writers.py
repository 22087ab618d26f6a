"""Eight writers who run free and get in each other's way, beside a follower, a standby, and crashes of the server.

They work in bursts, and some serial order must explain each.
"""

import threading
from contextlib import closing, suppress
from random import Random

import psycopg
import pytest

from tests.support.cluster import connect, crash, standby_of, wait_until
from tests.support.concurrency import ISOLATIONS, in_background
from tests.support.data import SOAK
from tests.support.referee import Referee
from tests.support.rounds import next_round, round_numbers
from tests.support.transactions import Session
from tests.support.writer import Writer

WRITERS = 8
BURSTS, BURSTS_PER_CRASH = (130, 12) if SOAK else (12, 8)
MODES = ["parallel", "parallel", "serial", "parallel", "parallel"]
NEXT_CHANGES = "SELECT seq, kind, entity_id::text FROM everwas.changes(%s, 7)"


class Follower:
    """Reads the feed by always passing its last seq."""

    def __init__(self, dsn):
        self.dsn, self.rows, self.last_seq, self.checked, self.is_done = dsn, [], 0, 0, threading.Event()
        self.reading = in_background(self._read)

    def close(self):
        self.is_done.set()
        self.reading.result()

    def _read(self):
        while not self.is_done.wait(0.05):
            with suppress(psycopg.OperationalError), connect(self.dsn) as db:
                while not self.is_done.wait(0.02):
                    while rows := db.execute(NEXT_CHANGES, [self.last_seq]).fetchall():
                        self.rows += rows
                        self.last_seq = rows[-1][0]

    def check(self, referee):
        """It has all of the feed, in order, and beyond that only what has been deleted since."""
        feed = {row[:3] for row in referee.feed}
        wait_until(lambda: self.last_seq >= max(feed, default=[0])[0] or self.reading.done(), "a follower")
        rows = list(self.rows)
        assert rows == sorted(set(rows))
        assert feed <= set(rows)
        assert all(referee.model.is_deleted(row[2]) for row in set(rows[self.checked :]) - feed)
        self.checked = len(rows)


def burst(sessions, transactions, interrupt=None):
    def write(session, own):
        for transaction in own:
            session.run(transaction)

    writers = [in_background(write, session, transactions[n::WRITERS]) for n, session in enumerate(sessions)]
    try:
        if interrupt:
            interrupt(lambda: sum(t.fate is not None for t in transactions) >= 3 or any(w.done() for w in writers))
    finally:
        failures = [writer.exception() for writer in writers]
    for failure in filter(None, failures):
        raise failure


@pytest.mark.soaked
@pytest.mark.slow
def test_what_commits_is_what_some_serial_order_gives(own_cluster):
    dsn, random = own_cluster.installed(), Random(8)
    writer, sessions = Writer(random, is_alone=False), [Session(dsn) for _ in range(WRITERS)]

    def crash_when(condition):
        wait_until(condition)
        crash(own_cluster)

    with (
        closing(Referee(dsn)) as referee,
        standby_of(own_cluster, dsn) as standby_dsn,
        closing(Follower(dsn)) as near,
        closing(Follower(standby_dsn)) as far,
    ):
        for number in round_numbers(referee, BURSTS, "VERSION-6", "UNIQUE-1", "unchanged", "40001", "lost"):
            isolations = random.choices([*ISOLATIONS, ISOLATIONS[0]], k=2 * WRITERS)
            transactions = next_round(referee, writer, MODES[number % len(MODES)], isolations, most_calls=3)
            crashes = number % BURSTS_PER_CRASH == 0
            burst(sessions, transactions, crash_when if crashes else None)
            if crashes:
                referee.close()
                referee.connect()
                sessions = [Session(dsn) for _ in sessions]
            referee.judge(transactions)
            near.check(referee)
            far.check(referee)
        referee.verify()
