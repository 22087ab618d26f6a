"""Several writers at once, in both modes, beside message-db and eventsourcing."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import orjson

import everwas
from tests.benchmarks import workload
from tests.benchmarks.measure import new_store, payloads, print_rates, submit_all, take_turns
from tests.benchmarks.peers import EventSourcing, MessageDb
from tests.support.cluster import connect

ROUNDS = 9
# Writers, versions in a call, versions of each writer in a round, and seconds of other work in each transaction.
WORKS = [(1, 1, 400, 0), (1, 1000, 4000, 0), (2, 1, 400, 0), (8, 1, 10, 0.01), (2, 1000, 4000, 0)]


def contender(savers, render, each, pause, taken):
    """Each saver is a connection and a function that saves one rendered call."""

    def work(saver, calls):
        connection, save = saver
        for call in calls:
            with connection.transaction() if pause else nullcontext():
                save(call)
                if pause:
                    time.sleep(pause)

    def prepare(round_no):
        firsts = [taken + (round_no * len(savers) + n) * each for n in range(len(savers))]
        shares = [render(workload.versions(first, first + each)) for first in firsts]

        def run():
            with ThreadPoolExecutor(len(savers)) as pool:
                list(pool.map(work, savers, shares))

        return run, each * len(savers)

    return prepare


def store_savers(cluster, mode):
    first = new_store(cluster)
    everwas.Store(first).set_writers(mode)
    connections = [connect(first.info.dsn) for _ in range(8)]
    return [(each, lambda text, each=each: submit_all(each, [text])) for each in connections]


def run(cluster):
    stores = {mode: store_savers(cluster, mode) for mode in ("serial", "parallel")}
    messages, events, taken = MessageDb(cluster), EventSourcing(cluster), 0
    message_dbs = [copy.copy(messages) for _ in range(8)]
    for each in message_dbs:
        each.connection = connect(messages.connection.info.dsn)

    for count, size, each, pause in WORKS:

        def in_calls(render, size=size):
            return lambda versions: [render(versions[n : n + size]) for n in range(0, len(versions), size)]

        savers = {mode: (own, in_calls(lambda versions: payloads(versions)[0])) for mode, own in stores.items()}
        savers["message-db"] = (
            [(peer.connection, peer.save_one if size == 1 else peer.save) for peer in message_dbs],
            messages.render
            if size == 1
            else in_calls(lambda versions: orjson.dumps(messages.render(versions)).decode()),
        )
        # It commits by itself, so no other work can be in its transaction.
        if not pause:
            savers["eventsourcing"] = [(None, events.save)] * count, in_calls(events.render)
        print(f"\nWriters: {count}; versions in a call: {size}; other work: {1000 * pause:g} ms")
        contenders = {
            name: contender(own[:count], render, each, pause, taken) for name, (own, render) in savers.items()
        }
        print_rates(take_turns(contenders, ROUNDS), dict.fromkeys(list(contenders)[1:], "serial"))
        taken += ROUNDS * count * each
