"""Which parts of the SQL may use which, as procedures/layers.toml says."""

import re
import tomllib

import pytest

from procedures.named_rows import with_rows_by_position
from tests.support.cluster import ROOT

PROCEDURES = ROOT / "procedures"
GROUPS = tomllib.loads((PROCEDURES / "layers.toml").read_text())
ORDER = [folder for layers in GROUPS.values() for folder in layers]
_PARTS = re.split(r"(?m)^-- ==== (.*)\n", (ROOT / "sql/functions.sql").read_text())
# The generated SQL of each template, without comments.
CODE = {name: re.sub(r"(?m)^ *--.*", "", text) for name, text in zip(_PARTS[1:-2:2], _PARTS[2:-2:2], strict=True)}
DEFINED = [
    (schema, name, file)
    for file, code in CODE.items()
    for schema, name in re.findall(r"(?m)^CREATE (?:OR REPLACE )?(?:FUNCTION|PROCEDURE|AGGREGATE) (\w+)\.(\w+)", code)
]
HELPERS = {name: file for schema, name, file in DEFINED if schema == "everwas_internal"}
PUBLIC = {name: file for schema, name, file in DEFINED if schema == "everwas"}
# Every call: the file that makes it, the routine, and the file that has the routine.
CALLS = {
    (file, name, (PUBLIC if is_public else HELPERS)[name])
    for file, code in CODE.items()
    for is_public, name in re.findall(r"(everwas\.)?\b(\w+)\(", re.sub(r"'[^'\n]*'", "", code))
    if name in (PUBLIC if is_public else HELPERS)
}


def folder_of(file):
    return file.rpartition("/")[0]


def files_with(pattern):
    return {file for file, code in CODE.items() if re.search(pattern, code)}


def test_the_layers_have_every_template_and_every_routine(db):
    templates = {str(file.relative_to(PROCEDURES)).removesuffix(".sql.j2") for file in PROCEDURES.rglob("*.sql.j2")}
    assert {name for name in templates if not name.startswith(("install/", "manual/"))} == set(CODE)
    assert {(schema, name) for schema, name, _ in DEFINED} == set(
        db.execute("""
            SELECT nspname, proname FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
            WHERE nspname IN ('everwas', 'everwas_internal')""")
    )


def test_calls_lead_only_downwards_but_for_the_rules_of_applications():
    upwards = {call[:2] for call in CALLS if ORDER.index(folder_of(call[2])) > ORDER.index(folder_of(call[0]))}
    rules = tomllib.loads((PROCEDURES / "save_rules.toml").read_text())
    callers = {"check": "store/save/judge", "spares": "store/delete/forgetting_plan"}
    assert upwards == {(caller, rule[job]) for rule in rules.values() for job, caller in callers.items()}


def test_a_public_routine_has_its_own_file_with_the_helpers_that_only_it_calls():
    assert [file for name, file in PUBLIC.items() if file != f"{folder_of(file)}/{name}"] == []
    assert [file for file in PUBLIC.values() if folder_of(file) in GROUPS["shared"]] == []
    assert [call for call in CALLS if call[1] in HELPERS and call[0] != call[2] in PUBLIC.values()] == []


@pytest.mark.parametrize("application", GROUPS["applications"])
def test_an_application_calls_exactly_the_helpers_on_its_list(application):
    layer = GROUPS["applications"][application]
    assert set(layer["may_call"]) == {
        name
        for caller, name, home in CALLS
        if folder_of(caller) == application
        and name in HELPERS
        and folder_of(home) not in [application, *layer["may_read"]]
    }
    writing = files_with(r"\b(INSERT INTO|UPDATE|DELETE FROM|TRUNCATE|LOCK TABLE) everwas\.")
    assert {folder_of(file) for file in writing} & {application, *layer["may_read"]} == set()


def test_the_store_and_the_tables_do_not_know_each_other():
    parts = {(caller.partition("/")[0], home.partition("/")[0]) for caller, _, home in CALLS}
    assert parts & {("store", "tables"), ("tables", "store")} == set()
    assert [file for file in files_with(r"everwas\.(table_\w+|kept_rows)\b") if file.startswith("store/")] == []
    assert [file for file in files_with(r"everwas\.(entities|versions|calls)\b") if file.startswith("tables/")] == []


def test_only_the_locks_know_the_writers_mode():
    mode = r"\bturn\.(j2|is_)|everwas\.turn|is_parallel|\.feed_seq\b|seq < 0|'(serial|parallel)'"
    knowing = {file.parent for file in PROCEDURES.rglob("*.j2") if re.search(mode, file.read_text())}
    assert knowing == {PROCEDURES / "store/locks"}


def test_versions_have_one_way_in_and_one_way_out():
    assert files_with(r"INSERT INTO everwas\.versions\b") == {"store/save/write", "store/transfer/loading"}
    assert files_with(r"DELETE FROM everwas\.versions\b") == {"store/delete/delete", "store/delete/discard"}
    assert {caller for caller, name, _ in CALLS if name == "write_items"} == {"store/save/write", "store/save/save"}


def test_the_reference_of_the_store_says_nothing_of_activity():
    for page in ("sql-reference.md", "rules.md"):
        assert not re.search("(?i)activity|privacy", (ROOT / "docs" / page).read_text())


def test_every_file_opens_with_what_it_is_for():
    openings = {file: (PROCEDURES / f"{file}.sql.j2").read_text() for file in CODE}
    assert [file for file, text in openings.items() if not re.match(r"(--.*\n)+(\{% import .*\n)*\n", text)] == []


def test_rows_are_built_by_name():
    declared = "CREATE TYPE t AS (a text, b integer[], c t);"
    written = "f(ROW(c => ROW(a => 'x, )')::t, b => ARRAY[g(1, 2), 3])::t, ROW(r.*))"
    generated = "f(ROW(NULL, ARRAY[g(1, 2), 3], ROW('x, )', NULL, NULL)::t)::t, ROW(r.*))"
    assert with_rows_by_position(written, declared) == generated
    for wrong in ["ROW(1, 2, 3)::t", "ROW(a => 1)", "ROW(d => 1)::t", "ROW(a => 1, a => 2)::t"]:
        with pytest.raises(ValueError, match="by name"):
            with_rows_by_position(wrong, declared)
