"""The store against an independent model, under a random mix of everything, one transaction at a time."""

import inspect
from contextlib import closing
from random import Random

import pytest

from tests.support.cluster import value
from tests.support.concurrency import ISOLATIONS
from tests.support.data import SOAK, damage
from tests.support.model import ROUTINES
from tests.support.reads import check_reads
from tests.support.referee import Referee
from tests.support.rounds import next_round, round_numbers
from tests.support.writer import Writer

UNMODELLED_ROUTINES = (
    {
        "restore": "needs an empty store, so nothing can write beside it",
        "note_pull": "writes only a note, which is no part of the store's history",
        "preview_change": "takes back all that it writes",
    }
    | dict.fromkeys(["new_id", "table_feed", "table_feed_end"], "writes nothing")
    | dict.fromkeys(
        ["track_table", "track_schema", "untrack_table", "catch_up", "prune", "redact_contexts"],
        "is in test_table_model.py",
    )
)
UNMODELLED_ARGUMENTS = {
    "context": "stands in for the setting, which every transaction here has",
    "upgraded": "is saved by update_entity",
    "transaction_id": "is a tracked table's, and test_table_undoing.py has it",
    "fill": "is a tracked table's, and test_table_undoing.py has it",
    "matching": "is a jsonpath, which PostgreSQL evaluates",
}
OUTCOMES = ["new", "retry", "left out", "unchanged", "grown", "reverted", "archived", "left"]
RULES = ["UNIQUE-1", "REFERENCE-1", "REFERENCE-2", "SCHEMA-15", "SCHEMA-16"]
MAY_WRITE = """
    SELECT proname,
           ARRAY(SELECT name FROM unnest(proargnames, proargmodes) a (name, mode) WHERE coalesce(mode, 'i') = 'i')
    FROM pg_proc WHERE pronamespace = 'everwas'::regnamespace AND provolatile = 'v'"""


def test_the_model_has_every_routine_that_writes_with_all_its_arguments(db):
    """The random tests call all that the model has, and each fails unless every one of those succeeded in it."""
    stored = dict(db.execute(MAY_WRITE).fetchall())
    assert set(stored) == {*ROUTINES, *UNMODELLED_ROUTINES}, "see tests/support/model/__init__.py"
    for name, routine in ROUTINES.items():
        _, *modelled = inspect.signature(routine.apply).parameters
        assert set(stored[name]) - set(UNMODELLED_ARGUMENTS) == set(modelled), name


@pytest.mark.soaked
@pytest.mark.parametrize("mode", ["serial", "parallel"])
def test_the_store_does_what_the_model_does(dsn, store, mode):
    random, past = Random(mode), []
    writer = Writer(random, is_alone=True)
    with closing(Referee(dsn)) as referee:
        for number in round_numbers(referee, 500 if SOAK else 90, *OUTCOMES, *RULES):
            transactions = next_round(referee, writer, mode, random.choices(ISOLATIONS, k=4), most_calls=2)
            for transaction in transactions:
                referee.session.run(transaction)
            referee.judge(transactions)
            model = referee.model
            past.append((value(referee.db, "SELECT clock_timestamp()"), model))
            if model.chains and number % 3 == 0:
                check_reads(referee, past[-10:], random)
            if model.references() and number % 10 == 0:
                damage(referee.db, "DELETE FROM version_references")
                assert store.rebuild(batch_size=5) == len(model.references())
            if number % 25 == 0:
                referee.start_afresh()
                past = []
    assert len(referee.seen) > 30, referee.seen
