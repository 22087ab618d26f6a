"""What tracking costs a write, in time and on disk, beside an audit trigger and django-pghistory."""

import os
import re
import statistics

from tests.benchmarks.measure import SCALE, print_rates, take_turns
from tests.benchmarks.table_peers import (
    BASES,
    NARROW,
    PGBENCH_KEYS,
    SETTINGS,
    WIDE,
    all_peers,
    audit,
    track,
    with_context,
)
from tests.support.cluster import connect, value

ROUNDS, SINGLES, PGBENCH_ROUNDS, PGBENCH_SECONDS = 25, 60, 5, 4
HISTORY_BYTES = """
    SELECT sum(pg_total_relation_size(oid)) FROM pg_class
    WHERE relkind = 'r' AND relname ~ '^(audit|table_log|register_.*event|pghistory_context)$'"""


def batches(db, statement):
    return lambda round_no: (lambda: db.execute(statement, [round_no * 1000, round_no * 1000 + 1000]), 1000)


def singles(db, statement, rows):
    def prepare(round_no):
        keys = [n * 7919 % rows + 1 for n in range(round_no * SINGLES, (round_no + 1) * SINGLES)]
        return lambda: [db.execute(statement, [key]) for key in keys], SINGLES

    return prepare


def statements(peers, table):
    def compare(title, contender, *arguments):
        print(f"\n{title}, {table.title}")
        rates = take_turns({name: contender(db, *arguments) for name, db in peers.items()}, ROUNDS)
        print_rates(rates, BASES, "rows/s")
        return rates

    compare("INSERT of 1,000", batches, table.insert)
    compare("UPDATE of 1,000", batches, table.update)
    rates = compare("UPDATE of one, with its commit", singles, table.update_one, ROUNDS * 1000)
    print("Milliseconds:", ", ".join(f"{name} {1000 / statistics.median(own):.2f}" for name, own in rates.items()))
    compare("A connection's first UPDATE", first_write, table.update_one)
    compare("DELETE of 1,000", batches, table.delete)


def first_write(db, statement):
    """As for an application that connects for each request."""

    def prepare(_):
        fresh = with_context(db.info.dsn)
        return lambda: (fresh.execute(statement, [1]), fresh.close()), 1

    return prepare


def bytes_for_an_update(db, rows, updates):
    """Each update is a transaction of its own."""
    before = value(db, HISTORY_BYTES)
    db.execute("SET synchronous_commit = off")
    db.execute(f"""
        DO $$ BEGIN FOR n IN 1..{updates} LOOP
            {WIDE.update_one % f"n * 7919 % {rows} + 1"}; COMMIT;
        END LOOP; END $$""")
    return (value(db, HISTORY_BYTES) - before) / updates


def disk(peers):
    print("\nBytes of history for an update of 2 of 16 columns, and for the same beside a value of 100 kB")
    for name in ["audit trigger", "django-pghistory", "tracked"]:
        db = peers[name]
        db.execute(WIDE.insert, [0, 10_000])
        plain = bytes_for_an_update(db, 10_000, 50_000)
        db.execute(f"""
            UPDATE {WIDE.name} SET notes = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 3125) n)
            WHERE id <= 10""")
        print(f"{name:20} {plain:6,.0f} {bytes_for_an_update(db, 10, 2000):10,.0f}", flush=True)


def pgbench(cluster):
    stores = {"no history": cluster.database(), "audit trigger": cluster.database(), "tracked": cluster.installed()}
    for dsn, keep_history in zip(stores.values(), [None, audit, track], strict=True):
        cluster.run("pgbench", "--initialize", f"--scale={max(1, round(8 * SCALE))}", dsn)
        with connect(dsn) as db:
            if keep_history:
                keep_history(db, PGBENCH_KEYS)
            db.execute("VACUUM ANALYZE")
    cluster.execute("CHECKPOINT")
    slow_flush = {"commit_delay": 2000, "commit_siblings": 0}
    for title, settings in [("", SETTINGS), (", with 2 ms added to each flush", SETTINGS | slow_flush)]:
        environment = os.environ | {"PGOPTIONS": " ".join(f"-c {name}={given}" for name, given in settings.items())}
        rates = {name: [] for name in stores}
        for round_no in range(PGBENCH_ROUNDS):
            for name in sorted(stores, reverse=round_no % 2):
                options = ["--no-vacuum", "--client=8", "--jobs=2", f"--time={PGBENCH_SECONDS}"]
                done = cluster.run("pgbench", *options, stores[name], env=environment)
                rates[name].append(float(re.search(r"tps = ([\d.]+)", done.stdout)[1]))
        print(f"\npgbench, eight clients{title}")
        print_rates(rates, BASES, "transactions/s")


def run(cluster):
    peers = all_peers(cluster)
    for table in (NARROW, WIDE):
        statements(peers, table)
    disk(peers)
    pgbench(cluster)
