"""What looking after tracked tables costs: catching up and pruning beside writers, growth, and health."""

import re
import statistics
from contextlib import suppress

import psycopg

from tests.benchmarks.measure import SCALE, seconds, spread
from tests.support.cluster import connect, value
from tests.support.concurrency import in_background

ROUNDS, PGBENCH_SECONDS = 5, 3
PGBENCH_TABLES = ["pgbench_accounts", "pgbench_tellers", "pgbench_branches"]


def rate(cluster, dsn):
    done = cluster.run("pgbench", "--no-vacuum", "--client=8", "--jobs=2", f"--time={PGBENCH_SECONDS}", dsn)
    assert "number of failed transactions: 0 " in done.stdout, done.stdout
    return float(re.search(r"tps = ([\d.]+)", done.stdout)[1])


def rate_beside(cluster, dsn, job):
    """The job is cancelled when pgbench ends, and goes on from there in the next round. None if it ended first."""
    with connect(dsn) as db:
        running = in_background(db.execute, job)
        beside = rate(cluster, dsn)
        has_lasted = not running.done()
        while not running.done():
            db.cancel()
        with suppress(psycopg.errors.QueryCanceled):
            running.result()
    return beside if has_lasted else None


def beside_writers(cluster):
    dsn = cluster.installed()
    cluster.run("pgbench", "--initialize", f"--scale={max(1, round(8 * SCALE))}", dsn)
    print("\npgbench, eight clients, with no failed transaction")
    with connect(dsn) as db:
        for table in PGBENCH_TABLES:
            db.execute("SELECT everwas.track_table(%s, later => true)", [table])
        for name, job in [
            ("catch_up", "CALL everwas.catch_up('pgbench_accounts')"),
            ("prune", "CALL everwas.prune(now())"),
        ]:
            db.execute("VACUUM ANALYZE")
            pairs = [(rate(cluster, dsn), rate_beside(cluster, dsn, job)) for _ in range(ROUNDS)]
            ratios = [beside / alone for alone, beside in pairs if beside]
            share = f"{spread(ratios)} of its rate" if len(ratios) > 1 else "the job was too short to measure"
            print(f"beside {name}: {share}", flush=True)
            db.execute(job)


def growth(cluster):
    rows, sizes, rates = max(200, int(10_000 * SCALE)), [], []
    with connect(cluster.installed()) as db:
        db.execute(f"CREATE TABLE t AS SELECT id, 0 AS n, md5(id::text) AS note FROM generate_series(1, {rows}) id")
        db.execute("ALTER TABLE t ADD PRIMARY KEY (id); SELECT everwas.track_table('t')")
        for _ in range(60):
            before = value(db, "SELECT clock_timestamp()")
            for part in range(100):
                db.execute("UPDATE t SET n = n + 1 WHERE id %% 50 = %s", [part % 50])
            rates.append(2 * rows / seconds(db.execute, "CALL everwas.prune(%s)", [before]))
            db.execute("VACUUM")
            sizes.append(value(db, "SELECT pg_total_relation_size('everwas.table_log')") / 2**20)
    print(f"\n{rows:,} rows, each updated twice a round, then pruned and vacuumed")
    print("MiB:", ", ".join(f"{sizes[n - 1]:.1f} after {n} rounds" for n in (5, 20, 40, 60)))
    print(f"prune removes {spread(rates[1:], 0)} changes/s", flush=True)


def health(cluster):
    print("\nhealth, in calls of get_entity for each tracked table")
    with connect(cluster.installed()) as db:
        db.execute("""SELECT everwas.define_type('notes', '{}')""")
        note = value(db, "SELECT entity_id FROM everwas.create_entity('notes', '{}')")
        columns, made = ", ".join(f"c{n} text" for n in range(15)), 0
        for tables, rows in [(1, 0), (1, int(200_000 * SCALE)), (10, 0), (100, 0)]:
            for number in range(made, tables):
                db.execute(f"CREATE TABLE t{number} (id integer PRIMARY KEY, {columns})")
                db.execute(f"SELECT everwas.track_table('t{number}')")
            made = tables
            db.execute("INSERT INTO t0 SELECT generate_series(1, %s::integer)", [rows])
            ratios = [
                seconds(db.execute, "SELECT * FROM everwas.health()")
                / statistics.mean(
                    seconds(db.execute, "SELECT * FROM everwas.get_entity(%s)", [note]) for _ in range(20)
                )
                / tables
                for _ in range(25)
            ]
            changes = value(db, "SELECT count(*) FROM everwas.table_log")
            print(f"{tables:3} tables, {changes:>9,} changes: {spread(ratios, 1)}", flush=True)


def run(cluster):
    beside_writers(cluster)
    growth(cluster)
    health(cluster)
