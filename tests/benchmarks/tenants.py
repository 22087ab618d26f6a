"""Four tenant databases on one server, each with a writer, with notifications and without."""

import everwas
from tests.benchmarks.measure import new_store, payloads, print_rates, submit_all, take_turns
from tests.benchmarks.writers import contender

ROUNDS, TENANTS = 9, 4
# Commits of each tenant in a round, and microseconds by which each flush of the log is held back.
WORKS = [(300, 0), (50, 10_000)]


def tenant(cluster, notify):
    connection = new_store(cluster)
    everwas.Store(connection).set_writers("serial", notify=notify)
    return connection, lambda text: submit_all(connection, [text])


def run(cluster):
    savers = {
        name: [tenant(cluster, notify) for _ in range(TENANTS)]
        for name, notify in [("with notifications", True), ("without", False)]
    }
    taken = 0
    for each, delay in WORKS:
        # A notification holds a lock of the whole server through the flush, so it costs most on a slow disk.
        for connection, _ in [saver for own in savers.values() for saver in own]:
            connection.execute(f"SET commit_siblings = 0; SET commit_delay = {delay}")
        print(f"\nTenants: {TENANTS}; versions in a call: 1; added to each flush: {delay / 1000:g} ms")
        contenders = {
            name: contender(own, lambda versions: payloads(versions, 1), each, 0, taken) for name, own in savers.items()
        }
        print_rates(take_turns(contenders, ROUNDS), {"without": "with notifications"}, "commits/s")
        taken += ROUNDS * TENANTS * each
