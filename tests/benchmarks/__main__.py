"""python -m tests.benchmarks [NAME...]: each runs on a new server with fsync on, and prints its figures."""

import argparse
import importlib
import multiprocessing
import os
import sys

from tests.support.cluster import connect, temporary_cluster, value

TABLES = ["table_writes", "table_growth", "undoing", "upkeep", "converting", "orm"]
NAMES = [
    "saving", "routines", "records", "changing", "activity", "costs", "importing", "memory", "scaling", "writers",
    "tenants", "browsing", "limits", "full", "tables", *TABLES,
]  # fmt: skip


def run(name):
    with temporary_cluster() as cluster:
        with connect(cluster.dsn) as connection:
            print(f"\n# {name}: PostgreSQL {value(connection, 'SHOW server_version')}, {os.cpu_count()} cores")
        importlib.import_module(f"tests.benchmarks.{name}").run(cluster)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; by default the first")
names = parser.parse_args().names or NAMES[:1]
if unknown := set(names) - set(NAMES):
    parser.error(f"no such benchmark: {', '.join(unknown)}")

for name in [part for given in names for part in (TABLES if given == "tables" else [given])]:
    # Django can be set up only once in a process.
    process = multiprocessing.get_context("fork").Process(target=run, args=[name])
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(process.exitcode)
