"""The whole import command: its speed beside `submit`, and its memory."""

import tempfile
from pathlib import Path

from tests.benchmarks import workload
from tests.benchmarks.measure import command, load, new_store, print_rates

VERSIONS, ROUNDS = 200_000, 3


def run(cluster):
    with tempfile.TemporaryDirectory() as folder:
        lines, events = Path(folder) / "versions.jsonl", Path(folder) / "events.json"

        def imported(path):
            dsn = cluster.installed()
            cluster.execute("CHECKPOINT")
            measured = command(dsn, "import", path)
            cluster.drop(dsn)
            return measured

        workload.write_lines(lines, VERSIONS)
        workload.write_activitywatch(events, VERSIONS // 2)
        rates = {"submit": [], "import, JSON Lines": [], "import, ActivityWatch": []}
        for _ in range(ROUNDS):
            rates["import, JSON Lines"].append(VERSIONS / imported(lines)[0])
            with new_store(cluster) as connection:
                cluster.execute("CHECKPOINT")
                rates["submit"].append(VERSIONS / load(connection, 0, VERSIONS))
            rates["import, ActivityWatch"].append(VERSIONS / imported(events)[0])
        print_rates(rates, dict.fromkeys(list(rates)[1:], "submit"))

        for count in (10_000, 100_000, 1_000_000):
            workload.write_activitywatch(events, count)
            seconds, peak = imported(events)
            print(f"{count:>9,} events: {seconds:6.1f} s, peak memory {peak:.0f} MiB", flush=True)
