"""An application's records, beside a plain table with an audit trigger, and django-pghistory."""

import random
import statistics

import orjson

from tests.benchmarks import browsing, changing
from tests.benchmarks.audited import PgHistory, PlainTable
from tests.benchmarks.instruments import CONSTRAINED, FREE, contents, register
from tests.benchmarks.measure import (
    load,
    new_store,
    payloads,
    print_rates,
    released_store,
    seconds,
    spread,
    submit_all,
    take_turns,
)
from tests.benchmarks.saving import contender, submitter
from tests.support.cluster import value

ROUNDS, PER_ROUND = 25, 4000


def saving(cluster):
    table, history = PlainTable(cluster), PgHistory(cluster)
    rates = take_turns(
        {
            "no constraints": submitter(*register(cluster, FREE)),
            "three constraints, a unique key": submitter(*register(cluster, CONSTRAINED, "serial")),
            "plain table, audit trigger": contender(contents, table.render, table.save),
            "django-pghistory": contender(contents, history.render, history.save),
        },
        ROUNDS,
    )
    print_rates(rates, dict.fromkeys(list(rates)[1:], "no constraints"))


def putting(cluster):
    connection, _ = register(cluster, CONSTRAINED, "serial")
    text = orjson.dumps(contents(0, 100_000)).decode()
    call = "SELECT count(*) FROM everwas.put_entities('instruments', '{serial}', %s)"
    first, again = (seconds(connection.execute, call, [text]) for _ in range(2))
    print(f"put_entities of 100,000 contents: {first:.1f} s, and {again:.1f} s when they are unchanged")


def reading(cluster):
    chance, probes = random.Random(12), {}
    for size in (100_000, 1_000_000):
        (connection, versions), table = register(cluster, CONSTRAINED, "serial", "due"), PlainTable(cluster)
        for first in range(0, size, 10_000):
            submit_all(connection, payloads(versions(first, first + 10_000)))
            table.save(table.render(contents(first, first + 10_000)))
        for each in (connection, table.connection):
            each.execute("VACUUM ANALYZE")
        probes[size] = connection, table.connection, versions
    times = {}
    for _ in range(201):
        for size, (store, table, versions) in probes.items():
            n = chance.randrange(size)
            [version] = versions(n, n + 1)
            serial, due = version["content"]["serial"], version["content"]["due"]
            for name, connection, query in [
                ("find_entity", store, f"""everwas.find_entity('instruments', '{{"serial": "{serial}"}}')"""),
                ("get_entity", store, f"everwas.get_entity('{version['entityId']}')"),
                (
                    "page",
                    store,
                    f"""everwas.list_entities(NULL, 'instruments', 100, order_by => 'due', at_least => '"{due}"')""",
                ),
                ("plain find_entity", table, f"instruments WHERE serial = '{serial}'"),
                ("plain page", table, f"instruments WHERE due >= '{due}' ORDER BY due, id LIMIT 100"),
            ]:
                times.setdefault((name, size), []).append(seconds(connection.execute, f"SELECT * FROM {query}"))
    for name in ("find_entity", "page"):
        own, small = times[name, 10**6], times[name, 10**5]
        peer = [a + b for a, b in zip(times[f"plain {name}", 10**6], times["get_entity", 10**6], strict=True)]
        growth, of_peer = (spread([a / b for a, b in zip(own, base, strict=True)]) for base in (small, peer))
        print(
            f"{name}: {1000 * statistics.median(own):.2f} ms in a million; {growth} of its time in a tenth; "
            f"{of_peer} of the plain table's {1000 * statistics.median(times[f'plain {name}', 10**6]):.2f} ms "
            "plus one get_entity"
        )
    browsing.measure(cluster, probes[10**6][0])


def upgrading(cluster):
    connection = new_store(cluster, released_store(cluster, 1))
    load(connection, 0, 10**6)
    files = "SELECT array_agg(relfilenode) FROM pg_class WHERE relnamespace = 'everwas'::regnamespace AND relkind = 'r'"
    before = set(value(connection, files))
    taken = seconds(cluster.install, connection.info.dsn)
    print(
        f"Upgrading a million versions: {taken:.1f} s; tables rewritten: {len(before - set(value(connection, files)))}"
    )


def run(cluster):
    for part in (saving, putting, reading, upgrading, changing.run):
        part(cluster)
