"""A few transactions whose statements take turns in a seeded order. Some serial order must explain each round."""

from contextlib import closing
from random import Random

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.support.cluster import connect
from tests.support.concurrency import ISOLATIONS
from tests.support.data import SOAK, field
from tests.support.model import Call
from tests.support.referee import NoSerialOrder, Referee
from tests.support.rounds import next_round, round_numbers
from tests.support.scheduler import Scheduler
from tests.support.transactions import Transaction
from tests.support.writer import Writer


def interleave(referee, scheduler, mode, writer, numbers, levels=ISOLATIONS):
    random = writer.random
    for number in numbers:
        count = random.choice([2, 3, 3])
        isolations = random.choice([*([level] * count for level in levels), random.choices(levels, k=count)])
        transactions = next_round(referee, writer, mode, isolations, most_calls=3)
        scheduler.run(transactions, random.choice)
        referee.judge(transactions)
        if number % 15 == 0:
            referee.start_afresh()


@pytest.mark.soaked
@pytest.mark.parametrize(("mode", "rounds"), [("serial", 50), ("parallel", 150)])
def test_what_commits_is_what_some_serial_order_gives(dsn, mode, rounds):
    rounds *= 10 if SOAK else 1
    with closing(Referee(dsn)) as referee, closing(Scheduler(dsn, 3)) as scheduler:
        numbers = round_numbers(referee, rounds, "unchanged", "grown", "UNIQUE-1", "VERSION-6", "40001")
        interleave(referee, scheduler, mode, Writer(Random(mode), is_alone=False), numbers)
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
    with connect(dsn) as db:
        # The referee reads these.
        db.execute("""
            CREATE TABLE everwas.archived_versions (version_id uuid);
            CREATE TABLE everwas.closed_versions (version_id uuid)""")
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


@pytest.mark.soaked
@pytest.mark.parametrize(
    ("level", "routines"), [("repeatable read", ["put_entities"]), ("read committed", ["put_entities", "define_type"])]
)
def test_random_rounds_find_such_races_in_format_2(new_database, format_2, level, routines):
    """They are given only the routines and the isolation level. The soak shows that the same rounds now pass."""

    def has_serial_orders(dsn, rounds):
        writer = Writer(Random(0), is_alone=False, routines=routines, topics=["records"])
        with closing(Referee(dsn)) as referee, closing(Scheduler(dsn, 3)) as scheduler:
            try:
                interleave(referee, scheduler, "parallel", writer, range(1, rounds), [level])
            except NoSerialOrder as failure:
                print(failure)
                return False
        return True

    assert not has_serial_orders(new_database(f"TEMPLATE {format_2}"), 1000)
    if SOAK:
        assert has_serial_orders(new_database(), 200)
