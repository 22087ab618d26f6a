"""Several writers at once, with and without a reader beside them."""

import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks import workload
from tests.benchmarks.measure import load, new_store, payloads, seconds, spread, submit_all
from tests.support.cluster import connect

PAGE = "SELECT * FROM everwas.list_observations('2025-01-01 06:00Z', '2025-01-02Z', page_size => 100)"


def read_until(reader, done):
    """Read a page every 20 ms, and return the times."""
    times = [seconds(reader.execute, PAGE)]
    while not done.wait(0.02):
        times.append(seconds(reader.execute, PAGE))
    return times


def run(cluster):
    store = new_store(cluster)
    load(store, 0, 20_000)
    writers = [connect(store.info.dsn) for _ in range(8)]
    print(f"a reader alone: {1000 * statistics.median(seconds(store.execute, PAGE) for _ in range(101)):.1f} ms a page")
    first = 20_000
    for size, amount in [(1000, 16_000), (2, 3200)]:
        rates, reads = {count: [] for count in (1, 2, 8)}, {count: [] for count in (1, 2, 8)}
        for count in [1, 2, 8] * 5:
            texts = payloads(workload.versions(first, first + amount), size)
            first += amount
            done = threading.Event()
            with ThreadPoolExecutor(count + 1) as pool:
                reading, start = pool.submit(read_until, store, done), time.perf_counter()
                list(pool.map(submit_all, writers, [texts[n::count] for n in range(count)]))
                rates[count].append(amount / (time.perf_counter() - start))
                done.set()
            reads[count] += reading.result()
        for count in rates:
            page = 1000 * statistics.median(reads[count])
            print(
                f"{count} writers, {size} a call: {spread(rates[count], 0)} versions/s in all; a reader's "
                f"page {page:.1f} ms"
            )
