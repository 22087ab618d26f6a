"""How tracking a table and reading its past grow with the table."""

import re
from concurrent.futures import wait
from pathlib import Path

from tests.benchmarks.measure import SCALE, released_store, seconds, spread, take_turns
from tests.benchmarks.table_peers import NARROW, track, with_tables
from tests.support.cluster import value
from tests.support.concurrency import in_background

ROUNDS, CALLS = 15, 10
SIZES = [10_000, int(100_000 * SCALE), int(1_000_000 * SCALE)]
TRACK = f"SELECT everwas.track_table('{NARROW.name}')"
CHANGES = "SELECT * FROM everwas.table_changes({}, page_size => 100)"
AS_OF = f"SELECT * FROM everwas.table_as_of(NULL::{NARROW.name}, %(then)s, {{}})"
READS = {
    "a row's history": f"SELECT * FROM everwas.history(everwas.row_entity('{NARROW.name}', to_jsonb(%(key)s)))",
    "a row at a time": AS_OF.format("jsonb_build_object('id', %(key)s)"),
    "the same by an indexed column": AS_OF.format("jsonb_build_object('serial', 'S-' || %(key)s)"),
    "changes by key": CHANGES.format(f"'{NARROW.name}', to_jsonb(%(key)s)"),
    "changes by time": CHANGES.format("from_at => %(then)s"),
    "changes by transaction": CHANGES.format("transaction_id => %(transaction)s"),
}


def own_mebibytes_during(db, statement):
    """The statement's seconds, and the server process's peak memory without what it shares with the others."""
    status = Path(f"/proc/{db.info.backend_pid}/status")
    peak = 0

    def run():
        nonlocal peak
        running = in_background(db.execute, statement)
        while not wait([running], timeout=0.02).done:
            peak = max(peak, int(re.search(r"RssAnon:\s*(\d+)", status.read_text())[1]))
        running.result()

    return seconds(run), peak / 1024


def filled(dsn, rows):
    db = with_tables(dsn)
    db.execute(NARROW.insert, [0, rows])
    db.execute("VACUUM ANALYZE")
    return db


def report(db, title, statement, rows):
    took, peak = own_mebibytes_during(db, statement)
    print(f"{title:24} {rows:>9,} rows: {took:6.1f} s, {took / rows * 1e6:.0f} µs a row, {peak:.0f} MiB", flush=True)


def compare(title, small, large):
    rates = take_turns({"small": small, "large": large}, ROUNDS)
    ratios = [fast / slow for fast, slow in zip(*rates.values(), strict=True)]
    print(f"{title:32} {spread(ratios)} times as long; {spread([1000 / r for r in rates['large']])} ms", flush=True)


def reading(db, statement, keys, **given):
    def prepare(round_no):
        chosen = [keys[n * 7919 % len(keys)] for n in range(round_no * CALLS, (round_no + 1) * CALLS)]
        return lambda: [db.execute(statement, given | {"key": key}).fetchall() for key in chosen], CALLS

    return prepare


def starting_later(db):
    def start():
        with db.transaction(force_rollback=True):
            db.execute(f"SELECT everwas.track_table('{NARROW.name}', later => true)")

    return lambda _: (start, 1)


def with_changes_since(db):
    """Makes 1,000 more changes, in 100 transactions."""
    then = value(db, "SELECT clock_timestamp()")
    for first in range(0, 1000, 10):
        db.execute(NARROW.update, [first, first + 10])
    db.execute("VACUUM ANALYZE")
    transaction = value(db, "SELECT transaction_id FROM everwas.table_changes(descending => true, page_size => 1)")
    return {"then": then, "transaction": transaction}


def busy_row(db, key, changes):
    update = NARROW.update_one % key
    db.execute(f"DO $$ BEGIN FOR n IN 1..{changes} LOOP {update}; IF n % 10 = 0 THEN COMMIT; END IF; END LOOP; END $$")
    return reading(db, READS["a row at a time"], [key], then="infinity")


def run(cluster):
    stores = {rows: filled(cluster.installed(), rows) for rows in [0, *SIZES]}
    print(f"\nIn {SIZES[-1]:,} rows, against an empty table")
    compare("track_table with later", starting_later(stores[0]), starting_later(stores[SIZES[-1]]))

    print("\nA whole table")
    for rows in SIZES:
        report(stores[rows], "track_table", TRACK, rows)
        report(stores[rows], "UPDATE", f"UPDATE {NARROW.name} SET {NARROW.change}", rows)
    old = filled(released_store(cluster, 3), SIZES[1])
    old.execute("SELECT everwas.set_writers('parallel')")
    report(old, "track_table of format 3", TRACK, SIZES[1])

    print(f"\nIn {SIZES[-1]:,} rows, against {SIZES[0]:,}")
    given = {rows: with_changes_since(stores[rows]) for rows in (SIZES[0], SIZES[-1])}
    for title, statement in READS.items():
        compare(title, *(reading(stores[rows], statement, range(1, rows), **given[rows]) for rows in given))

    print("\nWith 50,000 changes, against 50")
    db = stores[0]
    db.execute(NARROW.insert, [0, 2])
    track(db, [NARROW.name])
    db.execute("SET synchronous_commit = off")
    compare("a row's state", busy_row(db, 1, 50), busy_row(db, 2, 50_000))
