"""The workload that the store is designed for: 5.1 million versions, through the import command."""

import re
import statistics
import tempfile
import threading
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from tests.benchmarks import workload
from tests.benchmarks.measure import (
    command,
    load,
    mebibytes,
    new_store,
    payloads,
    print_rates,
    seconds,
    submit_all,
    take_turns,
)
from tests.support.cluster import connect

VERSIONS = 5_100_000


def server_mebibytes(cluster):
    """The memory of all the server's processes, with what they share counted once."""
    postmaster = cluster.postmaster()
    total = 0
    for process in [postmaster, *postmaster.children()]:
        with suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            total += sum(map(int, re.findall(r"RssAnon:\s+(\d+)", status)))
    with connect(cluster.dsn) as connection:
        [(shared,)] = connection.execute("SELECT pg_size_bytes(current_setting('shared_memory_size'))")
    return total / 1024 + shared / 2**20


def with_server_peak(cluster, action, *arguments):
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(2):
            samples.append(server_mebibytes(cluster))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        return action(*arguments), max(samples)
    finally:
        done.set()
        sampler.join()


def run(cluster):
    dsn = cluster.installed()
    with tempfile.TemporaryDirectory() as folder:
        workload.write_lines(Path(folder) / "versions.jsonl", VERSIONS)
        (taken, client), server = with_server_peak(cluster, command, dsn, "import", Path(folder) / "versions.jsonl")
    store = connect(dsn)
    print(f"import: {taken:.0f} s, {VERSIONS / taken:,.0f} versions/s, {mebibytes(store) / 1024:.2f} GiB")
    print(f"peak memory: client {client:.0f} MiB, server {server:.0f} MiB", flush=True)

    for span, days in [("day", 1), ("month", 31), ("year", 365)]:
        start = workload.START + timedelta(days=0 if span == "year" else 181)
        bounds = start, start + timedelta(days=days)
        for name, call, turns in [
            ("page of 100", "list_observations(%s, %s, page_size => 100)", 21),
            ("time by app", "summarize(%s, %s, 'foreground-periods', '/app')", 3),
            ("keys by day", "summarize(%s, %s, 'key-events', bucket => 'day')", 3),
        ]:
            times = [seconds(store.execute, f"SELECT * FROM everwas.{call}", bounds) for _ in range(turns)]
            print(f"a {span}, {name}: {1000 * statistics.median(times):,.1f} ms", flush=True)

    small = new_store(cluster)
    load(small, 0, 100_000)

    def continuing(connection, size):
        def prepare(round_no):
            texts = payloads(workload.versions(size + 5000 * round_no, size + 5000 * (round_no + 1)))
            return lambda: submit_all(connection, texts), 5000

        return prepare

    rates = take_turns({"at 100,000": continuing(small, 100_000), "at 5.1 million": continuing(store, VERSIONS)}, 10)
    print_rates(rates, {"at 5.1 million": "at 100,000"})

    (taken, _), server = with_server_peak(cluster, command, dsn, "verify")
    print(f"verify is clean: {taken:.0f} s, server {server:.0f} MiB")
