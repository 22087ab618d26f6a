"""A made-up year of activity, beside format 2, and beside ActivityWatch's standard query on its own database."""

import statistics
import tempfile
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from time import perf_counter

import everwas
from everwas.activity import pull
from tests.benchmarks.dashboard import browsing
from tests.benchmarks.measure import SCALE, command, mebibytes, print_rates, seconds, spread
from tests.support.activitywatch import ActivityWatch, export, made_up_buckets
from tests.support.cluster import connect, value
from tests.support.releases import released

END = datetime(2026, 1, 1, tzinfo=UTC)
# A smaller scale keeps the last days.
DAYS = {"month": max(int(31 * SCALE), 7), "year": max(int(365 * SCALE), 7)}
RANGES = {name: (END - timedelta(days), END) for name, days in DAYS.items()}
DENSITY = {"mean_seconds": 19, "titles": 2000}
WORDS = [
    "acme",
    "billing",
    "terminal",
    "ticket",
    "lighthouse",
    "chapter",
    "inbox",
    "room",
    "tide",
    "morning",
    "trains",
    "songs",
    "paused",
]
CATEGORIES = {f"Group {n % 4}/{word}": word for n, word in enumerate(WORDS)} | {
    f"Even/{n}/{n}": rf"{n}{n}0\b" for n in range(1, 8)
}
RULES = "activity-categories"
PRIVATE = ["clinic", r"\bbank\b", "incognito|private browsing", "track 12$", "salary"]


def median_seconds(action, rounds=5):
    return statistics.median(seconds(action) for _ in range(rounds))


def last_days(count):
    return made_up_buckets((END - timedelta(count)).date(), count, **DENSITY)


def saved(buckets, path):
    """Returns how many events that is."""
    path.write_text(export(*buckets))
    return sum(len(each["events"]) for each in buckets)


def installed(cluster, release=None):
    dsn = cluster.database()
    cluster.install(dsn, *filter(None, [release]))
    return dsn


def categorise(dsn):
    with connect(dsn) as db:
        db.execute("VACUUM ANALYZE")
        for rule in CATEGORIES.items():
            db.execute("SELECT everwas.add_category(%s, %s)", rule)


def importing_a_month(cluster, folder, release):
    count = saved(last_days(DAYS["month"]), folder / "month.json")
    today = ["summaries included", "with 20 categories", "with five privacy rules"]
    contenders = {"format 2": release} | dict.fromkeys(today)
    rates = {name: [] for name in contenders}
    for round_no in range(3):
        for name in list(contenders)[:: -1 if round_no % 2 else 1]:
            dsn = installed(cluster, contenders[name])
            if "categories" in name:
                categorise(dsn)
            with connect(dsn) as db:
                for pattern in PRIVATE if "privacy" in name else []:
                    db.execute("CALL everwas.add_privacy_rule(%s)", [pattern])
            rates[name].append(count / command(dsn, "import", folder / "month.json", release=contenders[name])[0])
            cluster.drop(dsn)
    print(f"Importing a month of {count:,} events:")
    print_rates(rates, {today[0]: "format 2"} | dict.fromkeys(today[1:], today[0]), "events/s")


def importing_the_year(dsn, old_dsn, release, buckets, path):
    count = saved(buckets, path)
    (old_taken, old_memory), (taken, memory) = (
        command(old_dsn, "import", path, release=release),
        command(dsn, "import", path),
    )
    print(
        f"A year of {count:,} events imports in {taken:.0f} s and {memory:.0f} MiB, summaries included; "
        f"format 2 in {old_taken:.0f} s and {old_memory:.0f} MiB; {old_taken / taken:.2f} of its rate"
    )
    with connect(dsn) as db:
        summaries = value(db, "SELECT pg_total_relation_size('everwas.summary_totals')") / 2**20
        print(f"Its tables take {mebibytes(db):.0f} MiB, of which the summaries {summaries:.0f} MiB", flush=True)


def year_by(db, key):
    """Its seconds and its rows, in SQL that either format answers."""
    start = perf_counter()
    rows = db.execute("SELECT * FROM everwas.activity_report(%s, %s, %s)", [*RANGES["year"], key], binary=True)
    return perf_counter() - start, rows.fetchall()


def beside_format_2(store, db, old_db):
    ratios, refreshes, waits, unsummarised = [], [], [], []
    for round_no in range(3):
        for each in (db, old_db):
            each.execute("SELECT everwas.add_category(%s, %s)", [f"New/{round_no}", f"{round_no}77$"])
        (old_taken, old_rows), (taken, rows) = year_by(old_db, "category"), year_by(db, "category")
        notices = [perf_counter()]
        store.refresh_activity(on_notice=lambda _, times=notices: times.append(perf_counter()))
        refreshes.append(perf_counter() - notices[0])
        assert rows == old_rows == year_by(db, "category")[1]
        ratios.append(refreshes[-1] / old_taken)
        unsummarised.append(taken / old_taken)
        waits += [later - earlier for earlier, later in pairwise(notices)]
    print(
        f"Summarising the year after a new category: {spread(refreshes, 1)} s, {spread(ratios)} of format 2's reports, "
        f"with progress at least every {max(waits):.1f} s; until then a report takes {spread(unsummarised)} of its time"
    )
    db.execute("VACUUM ANALYZE everwas.summary_totals")
    pairs = [(year_by(old_db, "title"), year_by(db, "title")) for _ in range(3)]
    assert all(old[1] == own[1] for old, own in pairs)
    print(
        f"A year by title: {spread([own[0] for _, own in pairs])} s; "
        f"{spread([old[0] / own[0] for old, own in pairs], 1)} times as fast as format 2",
        flush=True,
    )


def beside_activitywatch(store, folder, buckets):
    ranges = [RANGES["month"]] * 3 + [RANGES["year"]]
    rules = {rule.content["name"]: rule.content["pattern"] for rule in store.list_entities(resource_name=RULES)}
    theirs = ActivityWatch(folder / "query").report([b for b in buckets if "tab" not in b["type"]], rules, ranges)
    for name, span in RANGES.items():
        runs = [run for run, asked in zip(theirs, ranges, strict=True) if asked == span]
        peer, total = statistics.median(taken for taken, _ in runs), sum(runs[0][1].values())
        own = [seconds(store.activity_report, *span, "category") for _ in range(11)]
        covered = sum(row.covered.total_seconds() for row in store.activity_report(*span, "category"))
        print(
            f"A {name} by category: {spread([1000 * taken for taken in own], 1)} ms; aw-core {peer:.1f} s, "
            f"{peer / statistics.median(own):.0f} times that; the totals differ by {abs(covered / total - 1):.4%}"
        )
    by_day = {"bucket": "day", "time_zone": "America/Los_Angeles"}
    taken = median_seconds(lambda: store.activity_report(*RANGES["year"], "category", **by_day))
    print(f"A year by category and day, in a zone whose days cut the summaries: {1000 * taken:.0f} ms", flush=True)


def searching(store):
    year = RANGES["year"]
    missing = '$.* like_regex "zebra" flag "i"'
    for name, action, rounds in [
        ("search, 100 of a common word", lambda: store.search_activity("acme", page_size=100).page(), 21),
        (
            "a page of 100 observations",
            lambda: store.list_observations(*year, descending=True, page_size=100).page(),
            21,
        ),
        ("search, a missing word", lambda: list(store.search_activity("zebra")), 3),
        ("matching, a missing word", lambda: list(store.list_observations(*year, matching=missing)), 3),
    ]:
        print(f"{name}: {1000 * median_seconds(action, rounds):.1f} ms")


def five_minutes(start):
    """As the watchers would record them."""

    def events(count, data):
        moments = [start + timedelta(minutes=5) * n / count for n in range(count)]
        return [{"timestamp": at.isoformat(), "duration": 300 / count - 1, "data": data(at)} for at in moments]

    kinds = {
        "currentwindow": events(15, lambda at: {"app": "Firefox", "title": f"Acme ticket {at:%M%S}"}),
        "web.tab.current": events(15, lambda at: {"url": f"https://tickets.acme.example/{at:%M%S}"}),
        "afkstatus": events(1, lambda _: {"status": "not-afk"}),
    }
    return {f"{kind}_laptop": found for kind, found in kinds.items()}


def pulling(cluster, year_store, folder):
    """The server holds the last week, which is the whole of one store and the end of the other."""
    server, week_dsn = ActivityWatch(folder / "server"), cluster.installed()
    server.start()
    try:
        server.feed(*last_days(7))
        with everwas.connect(week_dsn) as week_store:
            for rule in year_store.list_entities(resource_name=RULES):
                week_store.add_category(rule.content["name"], rule.content["pattern"])
            pull(week_store, server.url)
            last_at = max(each.last_at for each in week_store.activity_observers())
            pairs = {"five new minutes": [], "nothing new": []}
            for round_no in range(21):
                for name, events in five_minutes(last_at + timedelta(minutes=45 + 5 * round_no)).items():
                    server.ask(f"buckets/{name}/events", events)
                for times in pairs.values():
                    stores = (year_store, week_store)[:: -1 if round_no % 2 else 1]
                    taken = {store: seconds(pull, store, server.url) for store in stores}
                    times.append((taken[year_store], taken[week_store]))
            assert year_store.activity_report(last_at, END, "title") == week_store.activity_report(
                last_at, END, "title"
            )
    finally:
        server.stop()
    for name, times in pairs.items():
        print(
            f"A pull of {name}, summaries included: {spread([1000 * a for a, _ in times], 0)} ms; "
            f"{spread([a / b for a, b in times])} of its time in a week's store"
        )


def run(cluster):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        release = released(folder / "format-2", 2)
        importing_a_month(cluster, folder, release)
        dsn, old_dsn, buckets = installed(cluster), installed(cluster, release), last_days(DAYS["year"])
        importing_the_year(dsn, old_dsn, release, buckets, folder / "year.json")
        categorise(old_dsn)
        categorise(dsn)
        with everwas.connect(dsn) as store, connect(dsn) as db, connect(old_dsn) as old_db:
            beside_format_2(store, db, old_db)
            beside_activitywatch(store, folder, buckets)
            searching(store)
            browsing(dsn, old_dsn, release)
            pulling(cluster, store, folder)
