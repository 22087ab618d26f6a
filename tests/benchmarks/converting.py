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


def own_mebibytes(process):
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 2**20


def run(cluster):
    for count in (int(SCALE * 100_000), int(SCALE * 1_000_000)):
        dsn = tracked_by_format_3(cluster, count)
        postmaster, peak, start = cluster.postmaster(), 0, time.perf_counter()
        installer = start_installer(cluster, "psql", dsn)
        while installer.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, *map(own_mebibytes, postmaster.children()))
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        assert installer.returncode == 0, installer.stderr.read()
        with connect(dsn) as db:
            assert value(db, "SELECT (everwas.stats() -> 'tableChanges')::bigint") == count + count // 10
        print(f"{count:>9,} rows: {seconds:.1f} s, {seconds / count * 1e6:.0f} µs a row, {peak:.0f} MiB", flush=True)
