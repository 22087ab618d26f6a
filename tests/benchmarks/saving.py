"""Saving, beside the COPY floor and two peers."""

import orjson

import everwas
from tests.benchmarks import singles, workload
from tests.benchmarks.measure import mebibytes, new_store, payloads, print_rates, released_store, submit_all, take_turns
from tests.benchmarks.peers import EventSourcing, Floor, MessageDb

ROUNDS, PER_ROUND, SINGLES = 25, 4000, 300


def contender(make, render, save, amount=PER_ROUND, size=1000):
    def prepare(round_no):
        versions = make(round_no * amount, (round_no + 1) * amount)
        rendered = [render(versions[n : n + size]) for n in range(0, amount, size)]
        return lambda: [save(batch) for batch in rendered], amount

    return prepare


def submitter(connection, make, **sizes):
    return contender(make, payloads, lambda texts: submit_all(connection, texts), **sizes)


def run(cluster):
    floor, message_db, event_sourcing = Floor(cluster), MessageDb(cluster), EventSourcing(cluster)
    plain, shim = new_store(cluster), new_store(cluster)
    released = new_store(cluster, released_store(cluster, 3))

    print("1,000 versions a transaction. The peers validate nothing and index no references.")
    rates = take_turns(
        {
            "floor": contender(workload.versions, floor.render, floor.save),
            "submit": submitter(plain, workload.versions),
            "format 3": submitter(released, workload.versions),
            "Python shim": contender(workload.versions, list, everwas.Store(shim).submit),
            "message-db": contender(
                workload.versions, lambda v: orjson.dumps(MessageDb.render(v)).decode(), message_db.save
            ),
            "eventsourcing": contender(workload.versions, event_sourcing.render, event_sourcing.save),
        },
        ROUNDS,
    )
    print_rates(rates, {"submit": "floor", "Python shim": "submit", "message-db": "floor", "eventsourcing": "floor"})
    print_rates({name: rates[name] for name in ("format 3", "submit")}, {"submit": "format 3"})
    event_sourcing.datastore.close()
    print(
        f"Space for {ROUNDS * PER_ROUND:,}: {mebibytes(plain):.1f} MiB; the floor takes "
        f"{mebibytes(floor.connection, 'public'):.1f}"
    )

    print("\nOther batches")
    flat, nested = new_store(cluster), new_store(cluster)
    rates = take_turns(
        {
            "first versions": submitter(new_store(cluster), workload.versions),
            "corrections": submitter(plain, workload.corrections),
            "retries": submitter(shim, workload.versions),
            "four references, flat": submitter(flat, lambda a, b: workload.links(a, b, nested=False), amount=2000),
            "four references, nested": submitter(nested, lambda a, b: workload.links(a, b, nested=True), amount=2000),
        },
        ROUNDS,
    )
    bases = dict.fromkeys(["corrections", "retries"], "first versions")
    print_rates(rates, bases | {"four references, nested": "four references, flat"})

    print("\nOne version a commit")

    def later(first, last):
        return workload.versions(10**6 + first, 10**6 + last)

    rates = take_turns(
        {
            "message-db": contender(later, lambda v: MessageDb.render(v)[0], message_db.save_one, SINGLES, 1),
            "submit": submitter(shim, later, amount=SINGLES, size=1),
            "format 3": submitter(released, later, amount=SINGLES, size=1),
        },
        ROUNDS,
    )
    print_rates(rates, {"submit": "message-db", "format 3": "submit"})

    print("\nOne entity a commit. The floor writes the same rows with no rule.")
    singles.run(cluster)
