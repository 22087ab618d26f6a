"""Upgrading a tracked table of format 3: the time, and the server process's own memory, as the table grows."""

import time
from contextlib import suppress

import psutil

from tests.benchmarks.measure import SCALE, released_store
from tests.support.cluster import connect, value
from tests.support.installers import start_installer


def tracked_by_format_3(cluster, count):
    """A tenth of its rows have a second version."""
    dsn = released_store(cluster, 3)
    with connect(dsn) as db:
        db.execute("CREATE TABLE accounts (id integer PRIMARY KEY, branch integer, balance numeric, note text)")
        db.execute("INSERT INTO accounts SELECT n, mod(n, 10), 0, md5(n::text) FROM generate_series(1, %s) n", [count])
        db.execute("SELECT everwas.set_writers('parallel'), everwas.track_table('accounts')")
        db.execute("UPDATE accounts SET balance = 1 WHERE branch = 0")
    return dsn


def watch(postmaster, installer):
    """The most processor time and the most memory of its own, in MiB, that any server process reaches meanwhile."""
    earlier, seconds, peak = postmaster.children(), 0, 0
    while installer.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for process in set(postmaster.children()) - set(earlier):
                memory = process.memory_info()
                peak = max(peak, (memory.rss - memory.shared) / 2**20)
                seconds = max(seconds, sum(process.cpu_times()[:2]))
        time.sleep(0.1)
    assert installer.returncode == 0, installer.stderr.read()
    return seconds, peak


def run(cluster):
    for count in (int(SCALE * 100_000), int(SCALE * 1_000_000)):
        dsn = tracked_by_format_3(cluster, count)
        start = time.perf_counter()
        worked, peak = watch(cluster.postmaster(), start_installer(cluster, "psql", dsn))
        print(
            f"{count:>9,} rows: {time.perf_counter() - start:.0f} s, "
            f"{worked / count * 1e6:.0f} µs of processor time a row, {peak:.0f} MiB",
            flush=True,
        )
        with connect(dsn) as db:
            assert value(db, "SELECT everwas.stats() -> 'tableChanges'") == {"accounts": count + count // 10}
