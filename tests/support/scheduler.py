"""Runs transactions beside each other, one statement at a time, in an order that the caller chooses."""

from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from graphlib import CycleError, TopologicalSorter

from tests.support.cluster import connect, wait_until
from tests.support.transactions import Session

_BLOCKERS = "SELECT pid, pg_blocking_pids(pid) FROM unnest(%s::integer[]) pid"
_ENDED = object()


class Scheduler:
    """`waits` counts the statements that were seen to wait for a lock."""

    def __init__(self, dsn, count):
        self.sessions, self.watcher = [Session(dsn) for _ in range(count)], connect(dsn)
        self.pool, self.waits = ThreadPoolExecutor(count), 0

    def close(self):
        for session in self.sessions:
            session.db.cancel()
            session.db.close()
        self.watcher.close()
        self.pool.shutdown()

    def run(self, transactions, choose):
        """`choose` gets the numbers of the transactions that can go on, and returns the one that does."""
        steps = {n: self.sessions[n].steps(transaction) for n, transaction in enumerate(transactions)}
        busy = {}
        while steps:
            chosen = choose([n for n in steps if n not in busy])
            busy[chosen] = self.pool.submit(next, steps[chosen], _ENDED)
            wait_until(lambda: self._is_at_rest(steps, busy), "each statement to end or to wait for a lock")
            self.waits += chosen in busy

    def _is_at_rest(self, steps, busy):
        while wait(busy.values(), 0.008, FIRST_COMPLETED).done:
            for n in [n for n, statement in busy.items() if statement.done()]:
                if busy.pop(n).result() is _ENDED:
                    del steps[n]
            if not busy:
                return True
        blockers = dict(self.watcher.execute(_BLOCKERS, [[self.sessions[n].pid for n in busy]]).fetchall())
        try:
            TopologicalSorter(blockers).prepare()
        except CycleError:
            # The server is about to end one of them.
            return False
        ours = {self.sessions[n].pid for n in steps}
        return all(ours.intersection(pids) for pids in blockers.values())
