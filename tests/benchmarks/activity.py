"""A made-up year of activity, beside ActivityWatch's standard query on its own database."""

import statistics
import tempfile
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import everwas
from everwas.activity import pull
from everwas.ui.periods import Period
from tests.benchmarks.measure import command, print_rates, seconds, spread
from tests.support.activitywatch import ActivityWatch, export, made_up_buckets
from tests.support.browser import chromium, opened, serving, settled, visit
from tests.support.cluster import connect
from tests.support.releases import released, run_released

FIRST = datetime(2025, 1, 1, tzinfo=UTC)
RANGES = {"month": (FIRST + timedelta(59), FIRST + timedelta(90)), "year": (FIRST, FIRST + timedelta(365))}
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
PRIVATE = ["clinic", r"\bbank\b", "incognito|private browsing", "track 12$", "salary"]


def median_seconds(action, rounds=5):
    return statistics.median(seconds(action) for _ in range(rounds))


def importing(cluster, folder):
    path, release = folder / "month.json", released(folder / "format-1")
    buckets = made_up_buckets(FIRST.date(), 31, **DENSITY)
    path.write_text(export(*buckets))
    count, rates = sum(len(each["events"]) for each in buckets), {"format 1": [], "with five privacy rules": []}
    for _ in range(5):
        old, new = cluster.database(), cluster.installed()
        cluster.install(old, release)
        with everwas.connect(new) as store:
            for pattern in PRIVATE:
                store.add_privacy_rule(pattern)
        program = ["-c", "from everwas.cli import main; main()", "--db", old, "import", path]
        rates["format 1"].append(count / seconds(run_released, release, *program))
        taken, memory = command(new, "import", path)
        rates["with five privacy rules"].append(count / taken)
    print_rates(rates, {"with five privacy rules": "format 1"}, "events/s")
    print(f"A month's import takes {memory:.0f} MiB")


def reporting(store, folder, buckets):
    ranges = [RANGES["month"]] * 3 + [RANGES["year"]]
    theirs = ActivityWatch(folder / "query").report([b for b in buckets if "tab" not in b["type"]], CATEGORIES, ranges)
    for name, span in RANGES.items():
        runs = [run for run, asked in zip(theirs, ranges, strict=True) if asked == span]
        peer, total = statistics.median(taken for taken, _ in runs), sum(runs[0][1].values())
        own = [seconds(store.activity_report, *span, "category") for _ in range(3)]
        covered = sum(row.covered.total_seconds() for row in store.activity_report(*span, "category"))
        print(
            f"A {name} by category: {spread(own)} s; aw-core {peer:.1f} s, "
            f"{peer / statistics.median(own):.1f} times that; "
            f"the totals differ by {abs(covered / total - 1):.4%}"
        )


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


def browsing(dsn, store):
    def report(name):
        period = Period.named(name, FIRST.date())
        span = [datetime.combine(day, time(), UTC) for day in (period.first, period.end)]
        return median_seconds(lambda: store.activity_report(*span, "category"), 3)

    with serving(dsn) as address, chromium() as browser:
        page, sizes = opened(browser, address), []
        page.on("response", lambda response: sizes.append(int(response.headers.get("content-length", 0))))

        def first_panel(name):
            page.goto(f"/activity?period={name}")
            page.wait_for_selector(".chart", timeout=120_000)

        for name in ("2025-W10", "2025-03", "2025"):
            times = [(seconds(first_panel, name), seconds(settled, page)) for _ in range(3)]
            first, whole = statistics.median(a for a, _ in times), statistics.median(map(sum, times))
            print(
                f"The page of {name}: its chart in {first:.2f} s, "
                f"{first / report(name):.1f} times one report; all in {whole:.2f} s"
            )
        day = median_seconds(lambda: visit(page, "/activity?period=2025-03-04"))
        print(f"A day's whole page: {day:.2f} s, {day / report('2025-03'):.2f} of a month's report")
        for path in ("/search?q=acme", "/types", "/types/app-windows", "/changes"):
            visit(page, path)
        print(f"The largest answer: {max(sizes) / 1000:.0f} kB")


def pulling(cluster, year_store, folder):
    """The server holds the last week, which is the whole of one store and the end of the other."""
    server = ActivityWatch(folder / "server")
    server.start()
    try:
        server.feed(*made_up_buckets(date(2025, 12, 25), 7, **DENSITY))
        with everwas.connect(cluster.installed()) as week_store:
            pull(week_store, server.url)
            pairs = [[seconds(pull, store, server.url) for store in (year_store, week_store)] for _ in range(21)]
    finally:
        server.stop()
    print(
        f"A pull with nothing new: {spread([1000 * a for a, _ in pairs], 0)} ms; "
        f"{spread([a / b for a, b in pairs])} of a week's store"
    )


def run(cluster):
    with tempfile.TemporaryDirectory() as name:
        folder, dsn = Path(name), cluster.installed()
        (folder / "format-1").mkdir()
        importing(cluster, folder)
        buckets = made_up_buckets(FIRST.date(), 365, **DENSITY)
        (folder / "year.json").write_text(export(*buckets))
        taken, memory = command(dsn, "import", folder / "year.json")
        count = sum(len(each["events"]) for each in buckets)
        print(f"A year of {count:,} events imports in {taken:.0f} s and {memory:.0f} MiB")
        with connect(dsn) as connection:
            connection.execute("VACUUM ANALYZE")
        with everwas.connect(dsn) as store:
            for rule in CATEGORIES.items():
                store.add_category(*rule)
            reporting(store, folder, buckets)
            searching(store)
            browsing(dsn, store)
            pulling(cluster, store, folder)
