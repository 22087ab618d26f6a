"""Recording and privacy against the model. The tests of all routines seldom have a rule, a tab and a window at once."""

from contextlib import closing
from random import Random

import pytest

from tests.support.concurrency import ISOLATIONS
from tests.support.data import SOAK
from tests.support.model import Call
from tests.support.model.recording import some_edit
from tests.support.referee import Referee
from tests.support.rounds import next_round
from tests.support.scheduler import Scheduler
from tests.support.transactions import Transaction
from tests.support.writer import Writer

pytestmark = pytest.mark.slow

ROUTINES = ["record_events", "add_privacy_rule", "rename_device", "update_entity", "delete_entity", "forget", "undo"]
OUTCOMES = {"skipped", "grown", "shrunk", "relabelled", "ACTIVITY-3"}


@pytest.mark.soaked
@pytest.mark.parametrize(("mode", "at_once"), [("serial", 1), ("parallel", 3)])
def test_with_a_rule_in_force(dsn, mode, at_once):
    random, least = Random(mode), 400 if SOAK else 30
    writer = Writer(random, is_alone=False, routines=ROUTINES, topics=["activity"])
    with closing(Referee(dsn)) as referee, closing(Scheduler(dsn, at_once)) as scheduler:
        for number in range(1, 30 * least):
            if not referee.model.type_named("activity-privacy-rules"):
                referee.run(Call("add_privacy_rule", pattern="BANK", action=random.choice(["hide", "skip"])))
            transactions = next_round(referee, writer, mode, random.choices(ISOLATIONS, k=at_once), most_calls=3)
            if writer.chance(0.4):
                transactions[0] = Transaction(Call("record_events", **some_edit(writer)))
            scheduler.run(transactions, random.choice)
            referee.judge(transactions)
            if number % 15 == 0:
                referee.start_afresh()
            if number >= least and set(referee.seen) >= OUTCOMES:
                break
    assert set(referee.seen) >= OUTCOMES
