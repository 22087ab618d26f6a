"""The import command's peak memory, as an ActivityWatch export grows."""

import tempfile
from pathlib import Path

from tests.benchmarks import workload
from tests.benchmarks.measure import command


def run(cluster):
    with tempfile.TemporaryDirectory() as folder:
        events = Path(folder) / "events.json"
        for count in (10_000, 100_000, 1_000_000):
            workload.write_activitywatch(events, count)
            _, peak = command(cluster.installed(), "import", events)
            print(f"{count:>9,} events: {peak:.0f} MiB", flush=True)
