"""Each rule is switched off in turn, and the pgTAP tests must notice."""

import re
import tomllib

import psycopg
import pytest

from procedures.render import with_constraints
from tests.support.cluster import ROOT, value

PROBLEMS, CONSTRAINTS = (
    tomllib.loads((ROOT / f"procedures/{n}.toml").read_text()) for n in ("problems", "constraints")
)

# Without its rule, a bad version can get as far as a cast or a constraint. That must fail one case, not end the file.
RAW_ERRORS_ARE_OUTCOMES = (
    "outcome_of",
    r"EXCEPTION\n",
    "EXCEPTION WHEN data_exception OR integrity_constraint_violation OR case_not_found THEN RETURN SQLERRM;\n",
)


def mutate(connection, function, pattern, replacement):
    mutant, count = re.subn(pattern, replacement, value(connection, "SELECT pg_get_functiondef(%s::regproc)", function))
    assert count
    connection.execute("SET LOCAL check_function_bodies = off")
    connection.execute(mutant)


def survives(connection, file, function, pattern, replacement):
    """Whether every case still passes. Only a failed case catches a mutant: an error fails the test."""
    script = (ROOT / "tests/pgtap" / file).read_text().replace("BEGIN;\n", "", 1).removesuffix("ROLLBACK;\n")
    with connection.transaction(force_rollback=True):
        mutate(connection, *RAW_ERRORS_ARE_OUTCOMES)
        mutate(connection, f"everwas_internal.{function}", pattern, replacement)
        results = connection.execute(script).results()
        return not any(row[0].startswith("not ok") for result in results if result.description for row in result)


def test_a_harmless_change_is_not_noticed(pgtap_connection):
    assert survives(pgtap_connection, "test_rules.sql", "first_faults", "ORDINALITY f", "ORDINALITY f WHERE true")
    assert survives(pgtap_connection, "test_shape.sql", "read_item", "BEGIN", "BEGIN NULL;")


def test_a_mutant_that_does_not_run_is_not_counted_as_caught(pgtap_connection):
    with pytest.raises(psycopg.errors.UndefinedColumn):
        survives(pgtap_connection, "test_rules.sql", "first_faults", "ORDINALITY f", "ORDINALITY f WHERE f.nothing")


@pytest.mark.parametrize("kind", with_constraints(PROBLEMS["version"], CONSTRAINTS))
@pytest.mark.slow
def test_a_missing_rule_is_noticed(pgtap_connection, kind):
    without_rule = f"ORDINALITY f WHERE f.kind <> '{kind}'"
    assert not survives(pgtap_connection, "test_rules.sql", "first_faults", "ORDINALITY f", without_rule)


@pytest.mark.parametrize("kind", PROBLEMS["submission"])
@pytest.mark.slow
def test_a_missing_shape_check_is_noticed(pgtap_connection, kind):
    if kind in ("too_large", "not_an_array"):
        mutation = "check_submission", rf"PERFORM raise_problem\(problem\('{kind}'.*", ""
    elif kind in ("missing_member", "extra_member"):
        mutation = "has_exactly", r"object \?& names AND" if kind == "missing_member" else "AND object - names.*", ""
    else:
        mutation = "read_item", rf"fault := ROW\(item_no, '{kind}'.*RETURN;", ""
    assert not survives(pgtap_connection, "test_shape.sql", *mutation)
