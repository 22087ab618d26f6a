"""A table of a million records in the web page, beside one of a thousand. Chromium shares the machine."""

import time
from contextlib import closing

from tests.benchmarks.instruments import CONSTRAINED, contents, register
from tests.benchmarks.measure import SCALE, payloads, seconds, spread, submit_all
from tests.support.browser import chromium, client, opened, serving, settled

SIZE, SMALL, ROUNDS = max(int(1_000_000 * SCALE), 2000), 1000, 5
TABLE = "/types/instruments"
VIEWS = {
    "the first page": "",
    "sorted by an indexed field": "?sort=due&descending=1",
    "one record by its key": f"?field=serial&test=is+exactly&value={contents(SMALL - 1, SMALL)[0]['serial']}",
    "a range of prices": "?field=price&test=at+least&value=100&field=price&test=below&value=200",
}
READING_ALL = {"sorted without an index": "?sort=price", "a text that no field has": "?field=&test=contains&value=none"}


def filled(cluster, size):
    connection, versions = register(cluster, CONSTRAINED, "serial", "due")
    for first in range(0, size, 10_000):
        submit_all(connection, payloads(versions(first, min(first + 10_000, size))))
    connection.execute("VACUUM ANALYZE")
    return connection


def opening(page, query):
    """The seconds until the rows show, and until the count does."""
    rows = seconds(page.goto, TABLE + query)
    counted = rows + seconds(settled, page)
    assert " record" in page.inner_text(".count")
    return rows, counted


def downloading(address):
    with closing(client(address)) as web:
        start = time.perf_counter()
        with web.stream("GET", f"{TABLE}/csv") as answer:
            first = time.perf_counter() - start
            lines = sum(chunk.count(b"\n") for chunk in answer.iter_bytes())
    print(
        f"The CSV file of {lines - 1:,} rows starts in {first:.2f} s, and ends in {time.perf_counter() - start:.0f} s"
    )


def measure(cluster, large):
    """`large` is a connection to a register that is filled already."""
    small = filled(cluster, SMALL)
    with serving(large.info.dsn) as address, serving(small.info.dsn) as other, chromium() as browser:
        pages = [opened(browser, each) for each in (address, other)]
        for name, query in (VIEWS | READING_ALL).items():
            times = [[opening(page, query) for page in pages] for _ in range(ROUNDS if name in VIEWS else 2)]
            print(
                f"The page, {name}: rows in {spread([own[0] for own, _ in times])} s, "
                f"{spread([own[0] / base[0] for own, base in times])} of the time with {SMALL:,} records; "
                f"the count in {spread([own[1] for own, _ in times])} s",
                flush=True,
            )
        downloading(address)


def run(cluster):
    measure(cluster, filled(cluster, SIZE))
