"""Timing, and printing ratios with their spread."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import orjson

from tests.benchmarks import workload
from tests.support.cluster import EVERWAS, connect, value
from tests.support.releases import released

# EVERWAS_BENCH_SCALE=0.02 makes the stores that much smaller, to check that a benchmark runs.
SCALE = float(os.environ.get("EVERWAS_BENCH_SCALE", "1"))


def seconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def spread(values, digits=2):
    """The median, and the range of the middle half."""
    low, middle, high = (f"{x:,.{digits}f}" for x in statistics.quantiles(values, method="inclusive"))
    return f"{middle} ({low}–{high})"


def take_turns(contenders, rounds):
    """Rates for each round. A contender prepares a round, and returns its action and how much that does."""
    rates = {name: [] for name in contenders}
    for round_no in range(rounds):
        names = list(contenders)
        for name in names[::-1] if round_no % 2 else names:
            action, amount = contenders[name](round_no)
            rates[name].append(amount / seconds(action))
    return rates


def print_rates(rates, bases, unit="versions/s"):
    for name, own in rates.items():
        ratio = ""
        if name in bases:
            ratio = f"{spread([a / b for a, b in zip(own, rates[bases[name]], strict=True)])} of {bases[name]}"
        print(f"{name:34} {spread(own, 0):26} {unit}   {ratio}", flush=True)


def payloads(versions, size=1000):
    return [orjson.dumps(versions[n : n + size]).decode() for n in range(0, len(versions), size)]


def submit_all(connection, texts):
    for text in texts:
        connection.execute("SELECT everwas.submit(%s::jsonb, atomic => true)::text", [text])


def released_store(cluster, format_no):
    dsn = cluster.database()
    with tempfile.TemporaryDirectory() as folder:
        cluster.install(dsn, released(Path(folder), format_no))
    return dsn


def new_store(cluster, dsn=None):
    """A connection to a new store that has the workload's types."""
    connection = connect(dsn or cluster.installed())
    submit_all(connection, payloads(workload.SET_UP))
    return connection


def load(connection, first, last):
    """Save the workload's versions from `first` to `last`, and return the time that the server took."""
    chunks = (payloads(workload.versions(n, min(n + 10_000, last))) for n in range(first, last, 10_000))
    return sum(seconds(submit_all, connection, texts) for texts in chunks)


def mebibytes(connection, schema="everwas"):
    query = (
        "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relnamespace = %s::regnamespace"
    )
    return float(value(connection, query, schema)) / 2**20


# A child's peak starts at its parent's, so a small process stands between the benchmark and the command.
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def command(dsn, *arguments, release=None):
    """Run an everwas command, of this release or another, and return its seconds and its peak memory in MiB."""
    start = time.perf_counter()
    program = [sys.executable, "-c", "from everwas.cli import main; main()"] if release else EVERWAS
    peak = subprocess.check_output(
        [sys.executable, "-c", _PEAK, *program, "--db", dsn, *map(os.fspath, arguments)],
        env=os.environ | ({"PYTHONPATH": str(release / "python_shim")} if release else {}),
    )
    return time.perf_counter() - start, int(peak) / 1024
