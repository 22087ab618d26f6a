"""The whole import command, beside `submit`, and what an import leaves in an embedded folder."""

import tempfile
from pathlib import Path

from everwas.embedded.server import Server
from tests.benchmarks import workload
from tests.benchmarks.measure import SCALE, command, load, new_store, print_rates
from tests.support.data import json_lines

VERSIONS, ROUNDS = int(100_000 * SCALE), 5
# As many as the made-up year of the benchmark for activity has.
EVENTS_OF_A_YEAR = int(457_634 * SCALE)


def embedded_folder(folder):
    store, events = folder / "store", folder / "year.json"
    workload.write_activitywatch(events, EVENTS_OF_A_YEAR)
    try:
        command(store, "import", events)
        [status] = json_lines(store, "status")
    finally:
        Server(store).stop("immediate")
    whole, tables = status["folderBytes"] / 10**6, status["bytes"] / 10**6
    print(
        f"After importing {EVENTS_OF_A_YEAR:,} events, the embedded folder takes {whole:,.0f} MB: "
        f"its tables and {whole - tables:,.0f} MB"
    )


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
        embedded_folder(Path(folder))
