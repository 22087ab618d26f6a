"""A refusal on the command line names what can be typed there."""

import re
import shlex

import pytest

from tests.support.data import everwas_command, thing

REFUSALS = [
    ("observations 2026-02 2026-01", "FROM must be before TO"),
    ("rebuild --batch-size 0", "--batch-size must be 1 or more"),
    ("summary things --by ~2", "--by must be a JSON pointer"),
    ("summary things --day-start 04:00 --during-containing {{}}", "--during-containing and --during-observer filter"),
    ("list --order-by name", "--order-by and --descending need --type, and --at-least and --below need --order-by"),
    ("retire-field things name --yes", "POINTER must be a JSON pointer"),
    ("trace {id} --depth 0", "--depth must be 1 or more"),
    ("search ''", "TEXT must not be empty"),
    ("report --device none", "none; everwas devices lists"),
]


@pytest.mark.parametrize("typed, said", REFUSALS)
def test_a_refusal_has_no_sql_name(dsn, store, typed, said):
    arguments = shlex.split(typed.format(id=thing(store).version_id))
    refusal = " ".join(everwas_command(dsn, *arguments, status=1).stderr.split())
    assert said in refusal
    assert not re.search("[a-z]_[a-z]", refusal)
    assert set(re.findall(r"--[a-z-]+", refusal)) <= set(everwas_command(dsn, arguments[0], "--help").stdout.split())


def test_what_was_typed_is_quoted_as_it_was(dsn):
    assert "resource name from_at;" in everwas_command(dsn, "list", "--type", "from_at", status=1).stderr
