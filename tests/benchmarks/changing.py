"""What archiving, migrating and undoing cost. `records` includes it."""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import everwas
from tests.benchmarks import workload
from tests.benchmarks.instruments import CONSTRAINED, register
from tests.benchmarks.measure import (
    SCALE,
    payloads,
    print_rates,
    released_store,
    seconds,
    spread,
    submit_all,
    take_turns,
)
from tests.benchmarks.saving import submitter
from tests.support.cluster import connect, value

SIZE, PER_ROUND, JOB = (max(int(n * SCALE), 100) for n in (100_000, 4000, 1000))
PAGES = {
    "a page by id": "everwas.list_entities(NULL, 'instruments', 100)",
    "a sorted page": "everwas.list_entities(NULL, 'instruments', 100, order_by => 'due')",
}


def indexed(cluster, dsn=None):
    return register(cluster, CONSTRAINED, "serial", "due", dsn=dsn)


def filled(cluster, size):
    """Calls of 100 versions, each with a context of its own, so that calls grow with the store."""
    connection, versions = indexed(cluster)
    for first in range(0, size, 100):
        set_context(connection, call=first)
        submit_all(connection, payloads(versions(first, min(first + 100, size))))
    set_context(connection)
    connection.execute("VACUUM ANALYZE")
    return connection, versions


def set_context(connection, **members):
    connection.execute("SELECT set_config('everwas.context', %s, false)", [json.dumps(members) if members else ""])


def corrections(versions):
    return payloads(
        [
            old
            | {"versionId": workload.id_of(10**7 + n, old["versionId"]), "previousVersionId": old["versionId"]}
            | {"content": old["content"] | {"price": 0.1}}
            for n, old in enumerate(versions)
        ]
    )


def compare(name, query, own, base, of_what, rounds=201):
    """`query` is a text, or gives one for each round."""
    times = {own: [], base: []}
    for n in range(rounds):
        for connection in (own, base) if n % 2 else (base, own):
            text = f"SELECT * FROM {query(n) if callable(query) else query}"
            times[connection].append(seconds(connection.execute, text))
    ratio = spread([a / b for a, b in zip(times[own], times[base], strict=True)])
    print(f"{name}: {1000 * statistics.median(times[own]):.2f} ms; {ratio} of its time {of_what}", flush=True)


def archiving_nothing(cluster):
    stores = {"format 2": indexed(cluster, released_store(cluster, 2)), "archiving nothing": indexed(cluster)}
    rates = take_turns({name: submitter(*store, amount=PER_ROUND) for name, store in stores.items()}, 25)
    print_rates(rates, {"archiving nothing": "format 2"})
    (released, _), (current, _) = stores.values()
    for connection in (released, current):
        connection.execute("VACUUM ANALYZE")
    for name, query in PAGES.items():
        compare(name, query, current, released, "in format 2")


def archiving_most(cluster):
    (most, versions), (none, _) = filled(cluster, SIZE), filled(cluster, SIZE)
    ended = [version["entityId"] for n, version in enumerate(versions(0, SIZE)) if n % 10]
    for first in range(0, len(ended), 1000):
        most.execute("SELECT FROM unnest(%s::uuid[]) id, everwas.archive_entity(id)", [ended[first : first + 1000]])
    most.execute("VACUUM ANALYZE")
    for name, query in PAGES.items():
        compare(f"{name}, nine in ten archived", query, most, none, "where none is")


def outdated(cluster, size):
    connection, versions = filled(cluster, size)
    everwas.Store(connection).define_type("instruments", CONSTRAINED | {"room": workload.field("string")})
    connection.execute("""CREATE FUNCTION with_room(old jsonb) RETURNS jsonb RETURN old || '{"room": "A"}'""")
    return connection, versions


def migrate(dsn, beside):
    """Calls `beside` with the backend's pid until the migration ends. Returns when it began, and each batch ended."""
    with connect(dsn) as connection, ThreadPoolExecutor(1) as pool:
        pid, times = connection.info.backend_pid, [time.perf_counter()]
        connection.add_notice_handler(lambda _: times.append(time.perf_counter()))
        running = pool.submit(connection.execute, "CALL everwas.migrate_type('instruments', 'with_room(jsonb)')")
        while not running.done():
            beside(pid)
            time.sleep(0.02)
        running.result()
    return times


def migrate_alone(connection):
    """Its seconds, and the peak of the backend's own memory in MiB, which leaves out the shared buffers."""
    sizes = []

    def measure(pid):
        status = Path(f"/proc/{pid}/status").read_text()
        sizes.append(int(status.partition("RssAnon:")[2].split()[0]) / 1024)

    times = migrate(connection.info.dsn, measure)
    return times[-1] - times[0], max(sizes)


def migrating(cluster):
    ratios, rates, peaks = [], [], []
    for _ in range(3):
        (migrated, _), (corrected, versions) = outdated(cluster, SIZE), filled(cluster, SIZE)
        base = seconds(submit_all, corrected, corrections(versions(0, SIZE)))
        taken, peak = migrate_alone(migrated)
        ratios.append(base / taken)
        rates.append(SIZE / taken)
        peaks.append(peak)
    _, small_peak = migrate_alone(outdated(cluster, SIZE // 10)[0])
    print(f"migrate_type on {SIZE:,}: {spread(rates, 0)} a second; {spread(ratios)} of the rate of corrections")
    print(f"Its backend's memory: {max(peaks):.0f} MiB, and {small_peak:.0f} MiB on a tenth", flush=True)


def writing_beside_a_migration(cluster):
    connection, _ = outdated(cluster, SIZE)
    writer, spans = everwas.Store(connection), []

    def write(_pid):
        start = time.perf_counter()
        writer.create_entity("instruments", {"serial": f"W{len(spans)}", "price": 1, "due": "2026-01-01", "room": "B"})
        spans.append((start, time.perf_counter()))

    _, *ends = migrate(connection.info.dsn, write)
    batches = [later - earlier for earlier, later in pairwise(ends)]
    print(
        f"The longest of {len(spans):,} saves beside it: {1000 * max(end - start for start, end in spans):.0f} ms; "
        f"a batch takes {1000 * statistics.median(batches):.0f} ms, and the longest {1000 * max(batches):.0f} ms",
        flush=True,
    )


def undoing(cluster):
    stores = dict(filled(cluster, size) for size in (10 * SIZE, SIZE))
    large, small = stores
    jobs = min(15, SIZE // JOB)
    for connection, versions in stores.items():
        for job in range(jobs):
            set_context(connection, job=job)
            submit_all(connection, corrections(versions(job * JOB, (job + 1) * JOB)))
        set_context(connection)
        connection.execute("VACUUM ANALYZE")

    def of_entity(n):
        return f"everwas.audit_log(page_size => 100, entity_id => '{workload.id_of(n * 7919 % SIZE, 'record entity')}')"

    def of_context(n):
        return f"""everwas.audit_log(page_size => 100, context_containing => '{{"job": {n % jobs}}}')"""

    tenth = f"in {SIZE:,} versions, a tenth of this store"
    compare("audit_log of one entity", of_entity, large, small, tenth)
    compare("audit_log of one context", of_context, large, small, tenth)
    compare(f"undo of {JOB:,}", lambda job: f"""everwas.undo('{{"job": {job}}}')""", large, small, tenth, jobs)
    assert value(large, "SELECT count(*) FROM everwas.versions WHERE ordinal = 3") == jobs * JOB


def run(cluster):
    for part in (archiving_nothing, archiving_most, migrating, writing_beside_a_migration, undoing):
        part(cluster)
