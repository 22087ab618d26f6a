"""Reads and upkeep on a million versions, beside a tenth of that. Neither store is ever analysed."""

import statistics
import tempfile
from datetime import timedelta
from pathlib import Path

from psycopg.conninfo import make_conninfo

from tests.benchmarks import workload
from tests.benchmarks.measure import command, load, new_store, payloads, seconds, spread, submit_all
from tests.support.cluster import value

SIZES = (100_000, 1_000_000)
DAY = timedelta(days=1)

# The same answers as summarize gives below, as one would write them over the public tables.
_PERIODS = """
    SELECT c.content ->> 'app' AS app, o.fact_range * tstzrange(%(start)s, %(end)s) AS period
    FROM everwas.current_observations o
    JOIN everwas.versions v ON v.version_id = o.version_id
    JOIN everwas.versions c ON c.version_id = (v.content ->> 'contentVersionId')::uuid
    WHERE o.content_schema_id = %(periods)s AND o.fact_range && tstzrange(%(start)s, %(end)s)"""
_LENGTH = "(SELECT sum(upper(r) - lower(r)) FROM unnest({}) r)"
SUMMARIES = {
    "by app": (
        "SELECT key, observations, covered FROM everwas.summarize(%(start)s, %(end)s, 'foreground-periods', '/app')",
        f"SELECT app, n, {_LENGTH.format('periods')} "
        f"FROM (SELECT app, count(*) n, range_agg(period) periods FROM ({_PERIODS}) p GROUP BY app) g",
    ),
    "by app, during": (
        "SELECT key, observations, covered "
        "FROM everwas.summarize(%(start)s, %(end)s, 'foreground-periods', '/app', during => 'presence')",
        "WITH d AS MATERIALIZED (SELECT range_agg(fact_range) kept FROM everwas.current_observations "
        "WHERE content_schema_id = %(presence)s AND fact_range && tstzrange(%(start)s, %(end)s)) "
        f"SELECT app, n, {_LENGTH.format('periods * (SELECT kept FROM d)')} "
        f"FROM (SELECT app, count(*) n, range_agg(period) periods FROM ({_PERIODS}) p "
        "WHERE period && (SELECT kept FROM d) GROUP BY app) g",
    ),
}


def calls(size, then, turn):
    middle = size // 2 + 20 * turn
    start, entity = workload.time_of(size // 5), workload.versions(middle, middle + 2)

    def page(end, more=""):
        return f"list_observations('{start}', '{end}', page_size => 100{more})"

    return {
        "get_entity": f"get_entity('{entity[0]['entityId']}')",
        "list_entities": "list_entities(page_size => 100)",
        "list_entities, one type": "list_entities(resource_name => 'foreground-periods', page_size => 100)",
        "list_observations, a day": page(start + DAY),
        "list_observations, a month": page(start + 30 * DAY),
        "list_observations, a year": page(start + 365 * DAY),
        "list_observations, a day as_of": page(start + DAY, f", as_of => '{then}'"),
        "list_referrers": f"list_referrers('{workload.DEVICE['entityId']}', page_size => 100)",
        "changes": f"changes((extract(epoch FROM timestamptz '{then}') * 1e6)::bigint, 100)",
        "delete_entity": f"delete_entity('{entity[1]['entityId']}')",
    }


def timed(connection, query, arguments=None):
    return 1000 * seconds(lambda: connection.execute(query, arguments, prepare=False).fetchall())


def compare(name, pairs):
    first, second = (statistics.median(column) for column in zip(*pairs, strict=True))
    print(f"{name:44} {first:8.2f} ms {second:8.2f} ms   ratio {second / first:.2f}", flush=True)


def run(cluster):
    cluster.execute("ALTER SYSTEM SET autovacuum = off")
    cluster.execute("SELECT pg_reload_conf()")
    stores, saving, moments = [new_store(cluster) for _ in SIZES], [], []
    for store, size in zip(stores, SIZES, strict=True):
        saving.append(load(store, 0, size // 2))
        moments.append(value(store, "SELECT now()"))
        saving[-1] += load(store, size // 2, size)
        submit_all(store, payloads(workload.presence(0, size) + workload.corrections(size // 5, size // 5 + 100)))

    print("A page of 100, at a tenth and at the whole")
    for name in calls(SIZES[0], None, 0):
        turns = (zip(stores, SIZES, moments, strict=True) for _ in range(51))
        compare(
            name,
            [
                [timed(s, f"SELECT * FROM everwas.{calls(z, m, n)[name]}") for s, z, m in turn]
                for n, turn in enumerate(turns)
            ],
        )

    print("\nA small type's page, alone and beside the million")
    alone = new_store(cluster)
    submit_all(alone, payloads(workload.presence(0, SIZES[1])))
    for call in ("list_entities(NULL, 'presence', 100)", "list_observations('-infinity', 'infinity', 'presence', 100)"):
        compare(
            call.partition("(")[0],
            [[timed(s, f"SELECT * FROM everwas.{call}") for s in (alone, stores[1])] for _ in range(51)],
        )

    summaries(stores[1])
    print("\nUpkeep, at a tenth and at the whole")
    upkeep(cluster, stores, saving)


def summaries(store):
    def days(count):
        types = {"periods": workload.PERIODS["entityId"], "presence": workload.PRESENCE["entityId"]}
        return {"start": workload.START, "end": workload.START + count * DAY, **types}

    print("\nsummarize, for 7 days and for 70")
    for name, (ours, _) in SUMMARIES.items():
        compare(name, [[timed(store, ours, days(count)) for count in (7, 70)] for _ in range(7)])
    print("A hand-written query on analysed tables, and summarize")
    with store.transaction(force_rollback=True):
        store.execute("ANALYZE; SET LOCAL jit = off")
        for name, (ours, by_hand) in SUMMARIES.items():
            assert sorted(store.execute(ours, days(70))) == sorted(store.execute(by_hand, days(70)))
            for count in (7, 70):
                ratios = [timed(store, ours, days(count)) / timed(store, by_hand, days(count)) for _ in range(7)]
                print(f"{name}, {count} days: summarize takes {spread(ratios)} of its time", flush=True)


def upkeep(cluster, stores, saving):
    results = {"saving": [(taken, 0, 0) for taken in saving]}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "export"
        for store in stores:
            dsn = make_conninfo(store.info.dsn)
            for target, *arguments in [
                (dsn, "verify"),
                (dsn, "rebuild"),
                (dsn, "export", file),
                (cluster.installed(), "restore", file),
                (dsn, "retire-field", "key-events", "/code", "--yes"),
            ]:
                before = value(store, "SELECT pg_current_wal_insert_lsn()")
                taken, peak = command(target, *arguments)
                wal = value(store, "SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", before) / 2**20
                results.setdefault(arguments[0], []).append((taken, peak, wal))
    for name, (tenth, whole) in results.items():
        print(
            f"{name:13} {tenth[0]:6.1f} s {whole[0]:6.1f} s   ratio {whole[0] / tenth[0]:4.1f}   "
            f"{whole[0] / saving[1]:.2f} of saving"
            + (f"   client {tenth[1]:.0f} and {whole[1]:.0f} MiB   WAL {whole[2]:,.0f} MiB" if whole[1] else "")
        )
