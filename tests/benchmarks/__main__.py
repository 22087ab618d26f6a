"""python -m tests.benchmarks [NAME...]: each runs on a new server with fsync on, and prints its figures."""

import argparse
import importlib
import os

from tests.support.cluster import connect, temporary_cluster, value

NAMES = [
    "saving", "records", "changing", "activity", "costs", "importing", "memory", "scaling", "writers", "tenants",
    "tables", "browsing", "converting", "limits", "full",
]  # fmt: skip

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; by default the first")
names = parser.parse_args().names or NAMES[:1]
if unknown := set(names) - set(NAMES):
    parser.error(f"no such benchmark: {', '.join(unknown)}")

for name in names:
    with temporary_cluster() as cluster:
        with connect(cluster.dsn) as connection:
            print(f"\n# {name}: PostgreSQL {value(connection, 'SHOW server_version')}, {os.cpu_count()} cores")
        importlib.import_module(f"tests.benchmarks.{name}").run(cluster)
