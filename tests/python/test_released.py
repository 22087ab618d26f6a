"""The two promises, against the released commit: its programs keep working, and its data opens whole."""

import pickle
import re
import shutil
from importlib import import_module

import psycopg
import pytest

import everwas
from everwas.embedded.server import Server
from tests.support.cluster import ROOT, connect, value
from tests.support.data import FORMAT_1_TABLES, everwas_command, json_lines, rows
from tests.support.installers import INSTALLERS, dump, succeeds
from tests.support.releases import run_released

FILL = """
import everwas, sys
from tests.support.data import varied_store
store = everwas.connect(sys.argv[1])
assert store.format_version() == 1
varied_store(store)
"""

USERS_OWN = """
    CREATE VIEW things AS SELECT * FROM everwas.list_entities(resource_name => 'things');
    CREATE VIEW seen AS SELECT * FROM everwas.list_observations('-infinity', 'infinity');
    CREATE VIEW totals AS SELECT * FROM everwas.summarize('-infinity', 'infinity', 'things', '/name');
    CREATE VIEW feed AS SELECT * FROM everwas.changes();
    CREATE MATERIALIZED VIEW kept AS SELECT count(*) FROM everwas.list_entities();
    CREATE FUNCTION listed() RETURNS SETOF everwas.listed_entity
        BEGIN ATOMIC SELECT * FROM everwas.list_entities(); END;
    CREATE FUNCTION stored() RETURNS SETOF everwas.versions BEGIN ATOMIC SELECT * FROM everwas.versions; END;
    CREATE FUNCTION note(words text) RETURNS jsonb
        RETURN (SELECT content FROM everwas.create_entity('notes', jsonb_build_object('text', words)));
    CREATE TABLE bookmarks (id uuid REFERENCES everwas.entities, version_id uuid REFERENCES everwas.versions);
    INSERT INTO bookmarks SELECT entity_id, version_id FROM things;
    REVOKE EXECUTE ON FUNCTION everwas.list_entities, everwas.trace FROM everwas_reader;
    REVOKE EXECUTE ON FUNCTION everwas.delete_entity FROM everwas_writer;
    REVOKE SELECT ON everwas.versions FROM everwas_reader;
    GRANT EXECUTE ON FUNCTION everwas.summarize TO pg_monitor;
"""


@pytest.fixture
def old_dsn(cluster, new_database, format_1):
    dsn = new_database("")
    cluster.install(dsn, format_1)
    run_released(format_1, "-c", FILL, dsn)
    return dsn


@pytest.mark.parametrize("name", INSTALLERS)
def test_an_upgrade_keeps_every_row_and_all_that_users_built(old_dsn, installer, name):
    def state():
        sources = ["things", "seen", "totals", "feed", "listed()", "stored()", "bookmarks"]
        files = "SELECT array_agg(pg_relation_filenode('everwas.' || t)) FROM unnest(%s::text[]) t"
        answers = [db.execute(f"SELECT t::text FROM {source} t").fetchall() for source in sources]
        return answers, rows(db, FORMAT_1_TABLES), value(db, files, FORMAT_1_TABLES)

    with connect(old_dsn) as db:
        db.execute(USERS_OWN)
        before = state()
        succeeds(installer(name, old_dsn))
        assert (state(), everwas.Store(db).format_version(), everwas.Store(db).verify()) == (before, 3, [])
        db.execute("REFRESH MATERIALIZED VIEW kept")
        assert value(db, "SELECT note('new')") == {"text": "new"}
        with pytest.raises(psycopg.errors.ForeignKeyViolation):
            db.execute("INSERT INTO bookmarks VALUES (everwas.new_id())")
        may = "SELECT has_function_privilege(%s, ('everwas.' || %s)::regproc, 'EXECUTE')"
        assert not any(value(db, may, "everwas_writer", f) for f in ["list_entities", "trace", "delete_entity"])
        assert value(db, may, "pg_monitor", "summarize")
        assert not value(db, "SELECT has_table_privilege('everwas_reader', 'everwas.versions', 'SELECT')")


def test_an_upgraded_store_is_like_a_new_one(cluster, old_dsn, dsn):
    cluster.install(old_dsn)
    assert dump(cluster, old_dsn, "--schema-only") == dump(cluster, dsn, "--schema-only")


def test_an_old_export_restores(old_dsn, format_1, dsn, db):
    everwas_command(dsn, "restore", "-", input=run_released(format_1, "-m", "everwas", "--db", old_dsn, "export"))
    with connect(old_dsn) as old:
        assert rows(db, FORMAT_1_TABLES) == rows(old, FORMAT_1_TABLES)


def test_an_old_embedded_folder_opens(format_1, tmp_path):
    folder = tmp_path / "store"
    try:
        run_released(format_1, "-c", FILL, folder)
        old = run_released(format_1, "-m", "everwas", "--db", folder, "changes", "--json")
        assert everwas_command(folder, "changes", "--json").stdout == old != ""
        assert json_lines(folder, "stats")[0]["formatVersion"] == 3
        assert run_released(format_1, "-m", "everwas", "--db", folder, "changes", "--json") == old
    finally:
        Server(folder).stop("immediate")


def test_the_released_package_passes_its_own_tests_on_an_upgraded_store(format_1, tmp_path):
    release = shutil.copytree(format_1, tmp_path / "release")
    support = release / "tests/support/cluster.py"
    upgraded = f"self.install(dsn); self.install(dsn, Path({str(ROOT)!r}))"
    support.write_text(support.read_text().replace("self.install(dsn)", upgraded))
    files = [f"tests/python/test_{name}.py" for name in ("client", "questions", "feed", "races")]
    # That test lists the routines, of which there are more now.
    printed = run_released(
        release, "-m", "pytest", "-q", "-p", "no:everwas", "tests/pgtap", *files, "-k", "not every_sql_function"
    )
    assert int(re.search(r"(\d+) passed", printed)[1]) > 80


def test_released_import_paths_and_names_still_lead_somewhere(format_1):
    package = format_1 / "python_shim"
    names = re.findall(
        r"from (everwas[\w.]*) import \(?([\w, \n]+?)\)?\n(?=from|\n)", (package / "everwas/__init__.py").read_text()
    )
    assert len(names) == 8
    for module, listed in names:
        for name in re.findall(r"\w+", listed):
            assert getattr(import_module(module), name) is getattr(everwas, name)
    pickled = run_released(format_1, "-c", "import everwas, pickle; print(pickle.dumps(everwas.Gone('x')).hex())")
    assert type(pickle.loads(bytes.fromhex(pickled))) is everwas.Gone
