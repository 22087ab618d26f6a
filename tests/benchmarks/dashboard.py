"""The part of `activity` that opens its pages in Chromium, beside format 2's server on the same events."""

import statistics
import sys

from tests.benchmarks.measure import spread
from tests.support.browser import chromium, opened, serving, visit

PERIODS = {"a day": "2025-12-30", "a week": "2025-W52", "a month": "2025-12", "the year": "2025"}
ROUNDS = 3
# The page's own clock, which starts with the navigation. Playwright's waits look only twice a second.
WHEN_DRAWN = """async () => {
    const when = async (isDone) => {
        while (!isDone()) await new Promise((resolve) => setTimeout(resolve, 10));
        return performance.now() / 1000;
    };
    const chart = await when(() => document.querySelector(".chart, [role=alert]"));
    return [chart, await when(() => !document.querySelector("[aria-busy]"))];
}"""


def timed(page, period):
    """The seconds until its chart is there, and until all of it is."""
    page.goto(f"/activity?period={period}")
    times = page.evaluate(WHEN_DRAWN)
    assert page.locator("[role=alert]").count() == 0
    return times


def browsing(dsn, old_dsn, release):
    old_program = ["env", f"PYTHONPATH={release / 'python_shim'}", sys.executable, "-m", "everwas"]
    with serving(dsn) as address, serving(old_dsn, program=old_program) as old_address, chromium() as browser:
        page, old_page, sizes = opened(browser, address), opened(browser, old_address), []
        page.on("response", lambda response: sizes.append(int(response.headers.get("content-length", 0))))
        for name, period in PERIODS.items():
            rounds = [(*timed(page, period), timed(old_page, period)[1]) for _ in range(ROUNDS)]
            charts, wholes, olds = zip(*rounds, strict=True)
            assert page.inner_text(".total strong") == old_page.inner_text(".total strong")
            print(
                f"The page of {name}: its chart in {statistics.median(charts):.2f} s, all in {spread(wholes)} s; "
                f"format 2 in {spread(olds)} s, {spread([old / own for _, own, old in rounds], 1)} times that",
                flush=True,
            )
        for path in ("/search?q=acme", "/activity/list?period=2025&by=title", "/types/app-windows", "/changes"):
            visit(page, path)
        print(f"The largest answer: {max(sizes) / 1000:.0f} kB", flush=True)
