"""The two promises, against each released commit: its programs keep working, and its data opens whole."""

import functools
import re
import shutil

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

import everwas
from everwas.embedded.server import Server
from tests.support.cluster import ROOT, connect, value
from tests.support.data import FIRST_PUBLIC_TABLES, FORMAT_1_TABLES, everwas_command, json_lines, rows
from tests.support.installers import INSTALLERS, dump, succeeds
from tests.support.released_stores import LINEAGES, answer, fill, lived_in, users_answers, uses
from tests.support.releases import RELEASED_COMMITS, run_released

each_lineage = pytest.mark.parametrize("lineage", LINEAGES, ids=str)
through_all = pytest.mark.parametrize("lineage", [tuple(RELEASED_COMMITS)], ids=str)

# Those of a release's own tests that use its package, and nothing of the store that is private.
OWN_TESTS = {
    1: ["client", "questions"],
    2: ["client", "history", "keys", "privacy", "typed_models"],
    3: ["client", "archiving", "keys", "changing_types", "typed_models"],
}
# The first two list the routines and their arguments, of which there are more now, and the third calls a private one.
# The fourth can hang the test after it, because format 2's importer still uses its connection after it has failed.
# The rest are slow. Today's tests have them all too.
LEFT_OUT = [
    "every_sql_function",
    "methods_have_the_arguments",
    "test_rules",
    "an_unusable_rule",
    "quarter_hours",
    "type_checker",
    "the_fixture",
    "scrub",
    "cost_the_same",
    # A hidden tab keeps what its time counted as, so it now splits its window's period.
    "(the_same_before_and_after and hide)",
]

# The store is not empty, and the table is not tracked.
REFUSED = ["restore", "row_entity", "table_as_of"]

FORWARDERS = r"""
    SELECT proname, pg_get_functiondef(oid) FROM pg_proc
    WHERE pronamespace = 'everwas'::regnamespace AND proname ~ '_with_\d+_arguments$'"""


def first_rows(db, tables):
    """Format 4 has added a column to removals, which is empty in the rows from before it."""
    added = db.execute(
        "SELECT FROM pg_attribute WHERE attrelid = 'everwas.removals'::regclass AND attname = 'schema_id'"
    )
    found = rows(db, tables)
    if added.rowcount and "removals" in found:
        found["removals"] = [row.removesuffix(",)") + ")" for row in found["removals"]]
    return found


@pytest.fixture(scope="session")
def old_template(cluster, release_of):
    return functools.cache(lambda lineage: conninfo_to_dict(lived_in(cluster, release_of, lineage))["dbname"])


@pytest.fixture
def old_dsn(new_database, old_template, lineage):
    return new_database(f"TEMPLATE {old_template(lineage)}")


@pytest.fixture
def old_db(old_dsn):
    with connect(old_dsn) as connection:
        yield connection


@each_lineage
def test_users_hold_every_function_and_get_answers(old_db, lineage):
    functions = "SELECT proname FROM pg_proc WHERE pronamespace = 'everwas'::regnamespace AND prokind = 'f'"
    names = {name for (name,) in old_db.execute(functions)} - set(dict(old_db.execute(FORWARDERS).fetchall()))
    assert names - {"track_rows"} == set(uses(lineage[-1]))
    without_rows = {source for source, found in users_answers(old_db).items() if found in ([], str(found))}
    assert without_rows == {f"users.{name}_{no}" for no in lineage for name in REFUSED if name in uses(no)}


@each_lineage
@pytest.mark.parametrize("name", INSTALLERS)
def test_an_upgrade_keeps_every_row_and_all_that_users_built(old_dsn, old_db, store, installer, name):
    def state():
        files = "SELECT array_agg(pg_relation_filenode('everwas.' || t)) FROM unnest(%s::text[]) t"
        return users_answers(old_db), first_rows(old_db, FORMAT_1_TABLES), value(old_db, files, FORMAT_1_TABLES)

    before = state()
    succeeds(installer(name, old_dsn))
    upgraded = everwas.Store(old_db)
    assert (state(), upgraded.format_version(), upgraded.verify()) == (before, store.format_version(), [])
    old_db.execute("REFRESH MATERIALIZED VIEW users.kept")
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        old_db.execute("INSERT INTO users.bookmarks VALUES (everwas.new_id())")
    may = "SELECT has_function_privilege(%s, ('everwas.' || %s)::regproc, 'EXECUTE')"
    assert not any(value(old_db, may, "everwas_writer", f) for f in ["list_entities", "trace", "delete_entity"])
    assert value(old_db, may, "pg_monitor", "summarize")
    assert not value(old_db, "SELECT has_table_privilege('everwas_reader', 'everwas.versions', 'SELECT')")


@through_all
def test_an_upgraded_store_still_holds_writers_to_its_rules(cluster, old_dsn, old_db):
    last_seq = value(old_db, "SELECT max(seq) FROM everwas.changes()")
    cluster.install(old_dsn)
    store = everwas.Store(old_db)

    with pytest.raises(everwas.Conflict) as duplicate:
        store.create_entity("tools", {"serial": "called first"})
    with pytest.raises(everwas.Conflict) as restricted:
        store.delete_entity(store.find_entity("sites", {"code": "A"}).entity_id)
    assert (duplicate.value.rule, restricted.value.rule) == ("UNIQUE-1", "REFERENCE-2")

    store.delete_entity(store.find_entity("tools", {"serial": "committed first"}).entity_id)
    saved = store.create_entity("tools", {"serial": "committed first"})
    assert [change.version_id for change in store.changes(last_seq)] == [None, saved.version_id]
    exported = "".join(store.export())
    assert ('"slow"' in exported, '"quick"' in exported) == (True, False)
    assert (store.stats()["writers"], store.verify()) == ("parallel", [])


@through_all
def test_forwarders_call_the_newest_routine(cluster, old_dsn, old_db, plain):
    # The made-up release adds a column to this function's table.
    old_db.execute("DROP FUNCTION users.stored; CREATE FUNCTION users.stored() RETURNS integer RETURN 0")
    before = users_answers(old_db)
    for release in (ROOT, plain):
        cluster.install(old_dsn, release)
        forwarders = dict(old_db.execute(FORWARDERS).fetchall())
        called = {name: re.findall(r"everwas\.(\w+)\(", definition)[1:] for name, definition in forwarders.items()}
        assert called == {name: [name.partition("_with_")[0]] for name in forwarders}
        assert users_answers(old_db) == before
    # Two releases have given it arguments, which is what makes a chain.
    assert list(called.values()).count(["summarize"]) > 1


@each_lineage
def test_an_upgraded_store_is_like_a_new_one(cluster, new_database, release_of, lineage, dsn):
    upgraded = new_database("")
    for release in (*map(release_of, lineage), ROOT):
        cluster.install(upgraded, release)
    assert dump(cluster, upgraded, "--schema-only") == dump(cluster, dsn, "--schema-only")


@each_lineage
def test_an_old_export_restores(old_dsn, old_db, release_of, lineage, dsn, db):
    def state(connection):
        queries = {name: f"SELECT {use}" for name, use in uses(lineage[-1]).items() if "users." not in use}
        return {name: answer(connection, query) for name, query in queries.items()}

    exported = run_released(release_of(lineage[-1]), "-m", "everwas", "--db", old_dsn, "export")
    everwas_command(dsn, "restore", "-", input=exported)
    assert state(db) == state(old_db)
    # Parallel writers leave provisional numbers in some tables, which an export does not carry.
    tables = FORMAT_1_TABLES if lineage == (1,) else [table for table in FIRST_PUBLIC_TABLES if table != "versions"]
    assert first_rows(db, tables) == first_rows(old_db, tables)


@each_lineage
@pytest.mark.slow
def test_an_old_embedded_folder_opens(release_of, lineage, store, tmp_path):
    folder, changes = tmp_path / "store", ["changes", "--json"]
    try:
        for format_no in lineage:
            fill(release_of(format_no), format_no, folder)
        old = run_released(release_of(lineage[-1]), "-m", "everwas", "--db", folder, *changes)
        assert everwas_command(folder, *changes).stdout == old != ""
        assert json_lines(folder, "stats")[0]["formatVersion"] == store.format_version()
        for format_no in lineage:
            assert run_released(release_of(format_no), "-m", "everwas", "--db", folder, *changes) == old
    finally:
        Server(folder).stop("immediate")


@pytest.mark.parametrize("format_no", RELEASED_COMMITS)
@pytest.mark.slow
def test_a_released_package_passes_its_own_tests_on_an_upgraded_store(release_of, format_no, tmp_path):
    release = shutil.copytree(release_of(format_no), tmp_path / "release")
    support = release / "tests/support/cluster.py"
    upgraded = f"self.install(dsn); self.install(dsn, Path({str(ROOT)!r}))"
    assert support.read_text().count("self.install(dsn)") == 1
    support.write_text(support.read_text().replace("self.install(dsn)", upgraded))
    files = [f"tests/python/test_{name}.py" for name in OWN_TESTS[format_no]]
    selection = ["tests/pgtap", *files, "-k", f"not ({' or '.join(LEFT_OUT)})"]
    printed = run_released(release, "-m", "pytest", "-q", "-p", "no:everwas", *selection, timeout=600)
    assert int(re.search(r"(\d+) passed", printed)[1]) > 40
