"""Each rule is switched off in turn, and the pgTAP tests must notice."""

import re
import tomllib

import psycopg
import pytest

from tests.support.cluster import ROOT, value

PROBLEMS = tomllib.loads((ROOT / "procedures/problems.toml").read_text())


def passes(connection, file):
    script = (ROOT / "tests/pgtap" / file).read_text().replace("BEGIN;\n", "", 1).removesuffix("ROLLBACK;\n")
    try:
        with connection.transaction(force_rollback=True):
            results = connection.execute(script).results()
            return not any(row[0].startswith("not ok") for result in results if result.description for row in result)
    except psycopg.Error:
        return False


def survives(connection, file, function, pattern, replacement):
    source = value(connection, "SELECT pg_get_functiondef(%s::regproc)", f"everwas_internal.{function}")
    mutant, count = re.subn(pattern, replacement, source)
    assert count
    with connection.transaction(force_rollback=True):
        connection.execute("SET LOCAL check_function_bodies = off")
        connection.execute(mutant)
        return passes(connection, file)


def test_a_harmless_change_is_not_noticed(pgtap_connection):
    assert survives(pgtap_connection, "test_rules.sql", "first_faults", "ORDINALITY f", "ORDINALITY f WHERE true")
    assert survives(pgtap_connection, "test_shape.sql", "read_item", "BEGIN", "BEGIN NULL;")


@pytest.mark.parametrize("kind", PROBLEMS["version"])
def test_a_missing_rule_is_noticed(pgtap_connection, kind):
    without_rule = f"ORDINALITY f WHERE f.fault <> '{kind}'"
    assert not survives(pgtap_connection, "test_rules.sql", "first_faults", "ORDINALITY f", without_rule)


@pytest.mark.parametrize("kind", PROBLEMS["submission"])
def test_a_missing_shape_check_is_noticed(pgtap_connection, kind):
    if kind in ("too_large", "not_an_array"):
        function, check = "check_submission", rf"PERFORM raise_problem\(problem\('{kind}'.*"
    elif kind in ("missing_member", "extra_member"):
        function, check = (
            "read_item",
            r"NOT \w+ \?& ARRAY\[.*?\] OR" if kind == "missing_member" else r"OR \w+ - ARRAY\[.*?\] <> '\{\}'",
        )
    else:
        function, check = "read_item", rf"flaw := ROW\(item_no, '{kind}'.*RETURN;"
    assert not survives(pgtap_connection, "test_shape.sql", function, check, "")
