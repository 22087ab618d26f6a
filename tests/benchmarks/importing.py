"""The whole import command, beside `submit`."""

import tempfile
from pathlib import Path

from tests.benchmarks import workload
from tests.benchmarks.measure import command, load, new_store, print_rates

VERSIONS, ROUNDS = 150_000, 9


def run(cluster):
    with tempfile.TemporaryDirectory() as folder:
        lines, events = Path(folder) / "versions.jsonl", Path(folder) / "events.json"

        def imported(path):
            dsn = cluster.installed()
            cluster.execute("CHECKPOINT")
            taken, _ = command(dsn, "import", path)
            cluster.drop(dsn)
            return taken

        workload.write_lines(lines, VERSIONS)
        workload.write_activitywatch(events, VERSIONS // 2)
        rates = {"submit": [], "import, JSON Lines": [], "import, ActivityWatch": []}
        for _ in range(ROUNDS):
            rates["import, JSON Lines"].append(VERSIONS / imported(lines))
            with new_store(cluster) as connection:
                cluster.execute("CHECKPOINT")
                rates["submit"].append(VERSIONS / load(connection, 0, VERSIONS))
            rates["import, ActivityWatch"].append(VERSIONS / imported(events))
        print_rates(rates, dict.fromkeys(list(rates)[1:], "submit"))
