"""Running something beside a test, and seeing that it waits."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.cluster import connect, wait_until

ISOLATIONS = ["read committed", "repeatable read", "serializable"]
_WAITING = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


def in_background(action, *arguments, **options):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(action, *arguments, **options)
    pool.shutdown(wait=False)
    return future


def has_to_wait(dsn, future):
    """Whether it comes to wait for a lock, and does not just end."""
    with connect(dsn) as watcher:
        wait_until(lambda: future.done() or watcher.execute(_WAITING).fetchall(), "a lock")
    return not future.done()


def waiting(dsn, count=1):
    """Return the backends that wait for a lock, once there are this many."""
    with connect(dsn) as watcher:
        return wait_until(
            lambda: len(pids := [pid for (pid,) in watcher.execute(_WAITING)]) >= count and pids, "a lock"
        )
