"""A few transactions whose statements take turns in a seeded order. Some serial order must explain each round."""

from contextlib import closing
from random import Random

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.support.concurrency import ISOLATIONS
from tests.support.data import SOAK, field
from tests.support.model import Call
from tests.support.referee import NoSerialOrder, Referee
from tests.support.rounds import next_round
from tests.support.scheduler import Scheduler
from tests.support.transactions import Transaction
from tests.support.writer import Writer


def interleave(referee, scheduler, mode, seed, rounds):
    random = Random(seed)
    writer = Writer(random, is_alone=False)
    for number in range(1, rounds + 1):
        count = random.choice([2, 3, 3])
        isolations = random.choice([*([level] * count for level in ISOLATIONS), random.choices(ISOLATIONS, k=count)])
        transactions = next_round(referee, writer, mode, isolations, most_calls=3)
        scheduler.run(transactions, random.choice)
        referee.judge(transactions)
        if number % 15 == 0:
            referee.start_afresh()


@pytest.mark.soaked
@pytest.mark.parametrize(("mode", "rounds"), [("serial", 40), ("parallel", 120)])
def test_what_commits_is_what_some_serial_order_gives(dsn, mode, rounds):
    with closing(Referee(dsn)) as referee, closing(Scheduler(dsn, 3)) as scheduler:
        interleave(referee, scheduler, mode, mode, rounds * (10 if SOAK else 1))
    assert referee.unreached("unchanged", "grown", "UNIQUE-1", "VERSION-6", "40001") == []
    assert scheduler.waits > rounds / 4


def tools(**limits):
    return Call("define_type", resource_name="tools", fields={"key": field("string"), "n": field("integer", **limits)})


def put(**numbers):
    contents = [{"key": key, "n": n} for key, n in numbers.items()]
    return Call("put_entities", resource_name="tools", key=("/key",), contents=contents)


def deletion(row):
    return Call("delete_entity", entity_id=row["entity_id"])


# Each has the isolation level, the calls of two transactions given the row of A, and whose statement runs when.
RACES_OF_FORMAT_2 = {
    "half of each put": ("repeatable read", lambda _: ([put(A=1, B=1)], [put(A=2, B=2)]), "010101"),
    "unchanged though deleted": ("repeatable read", lambda a: ([deletion(a)], [put(A=2)]), "100011"),
    "saved under the old type": ("read committed", lambda _: ([tools(maximum=10), put(A=10)], [put(A=99)]), "0001101"),
}


@pytest.fixture(scope="module")
def format_2(cluster, release_of):
    dsn = cluster.database()
    cluster.install(dsn, release_of(2))
    return conninfo_to_dict(dsn)["dbname"]


def race(dsn, isolation, calls_for, schedule):
    with closing(Referee(dsn)) as referee, closing(Scheduler(dsn, 2)) as scheduler:
        referee.keep_mode("parallel")
        index = Call("define_index", resource_name="tools", paths=("/key",), is_unique=True)
        *_, (a, _) = referee.run(tools(), index, put(A=2, B=1))
        transactions = [Transaction(*calls, isolation=isolation) for calls in calls_for(a)]
        turns = map(int, schedule)
        scheduler.run(transactions, lambda ready: next((n for n in turns if n in ready), ready[0]))
        try:
            referee.judge(transactions)
        except NoSerialOrder:
            return [transaction.fate for transaction in transactions]
    return "serial"


@pytest.mark.parametrize("name", RACES_OF_FORMAT_2)
def test_it_finds_the_races_of_format_2_and_they_are_gone(new_database, format_2, name):
    assert race(new_database(f"TEMPLATE {format_2}"), *RACES_OF_FORMAT_2[name]) == ["committed", "committed"]
    assert race(new_database(), *RACES_OF_FORMAT_2[name]) == "serial"
