"""The two installers, and upgrades."""

import re
import shutil

import pytest

import everwas
from procedures.render import render
from tests.support.cluster import ROOT, connect, value
from tests.support.concurrency import waiting
from tests.support.data import ALWAYS, damage, everwas_command, every_read, rows, thing, varied_store
from tests.support.installers import INSTALLERS, dump, refusal, succeeds
from tests.support.plain_sql import call
from tests.support.tables import POLICIES


def test_generated_files_are_fresh():
    assert [path.name for path, text in render(ROOT).items() if path.read_text() != text] == []


def test_both_installers_give_one_result_and_a_repeat_changes_nothing(cluster, dsn, new_database, installer):
    other = new_database("")
    assert "run everwas migrate" in everwas_command(other, "migrate", "--check", status=1).stderr
    assert "format 4" in everwas_command(other, "migrate").stdout
    assert dump(cluster, other, "--schema-only") == dump(cluster, dsn, "--schema-only")
    with connect(other) as db:
        before = dump(cluster, other), value(db, "SELECT 'everwas_internal.save'::regproc::oid")
        for name in INSTALLERS:
            succeeds(installer(name, other))
        assert before == (dump(cluster, other), value(db, "SELECT 'everwas_internal.save'::regproc::oid"))


@pytest.mark.parametrize("names", [("psql", "psql"), ("psql", "yoyo"), ("yoyo", "yoyo")])
def test_two_installers_take_turns(new_database, installer, names):
    dsn = new_database("")
    with connect(dsn) as db:
        # The first to come waits here, inside its step, and the second waits for it.
        with db.transaction(force_rollback=True):
            db.execute("CREATE SCHEMA everwas")
            running = [installer(name, dsn) for name in names]
            waiting(dsn, 2)
        for process in running:
            succeeds(process)
        assert everwas.Store(db).format_version() == 4


def test_btree_gist_is_used_where_it_is(cluster, new_database):
    dsn = new_database("")
    with connect(dsn) as db:
        db.execute("CREATE EXTENSION btree_gist")
        cluster.install(dsn)
        assert value(db, "SELECT to_regnamespace('everwas_btree_gist')") is None


@pytest.mark.parametrize("name", INSTALLERS)
def test_a_database_that_is_not_utf8_is_refused(new_database, installer, name):
    assert "encoding UTF8" in refusal(installer(name, new_database("TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'")))


@pytest.mark.parametrize("name", INSTALLERS)
def test_a_newer_database_is_refused(cluster, dsn, installer, plain, name):
    cluster.install(dsn, plain)
    before = dump(cluster, dsn)
    assert "newer than this release" in refusal(installer(name, dsn))
    assert dump(cluster, dsn) == before


def test_the_shim_accepts_a_newer_format_unless_it_is_breaking(cluster, dsn, db, plain, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("everwas.client.store_format.FORMAT_VERSION", 5)
        with pytest.raises(everwas.Unavailable, match="run everwas migrate"):
            everwas.connect(dsn)
    cluster.install(dsn, plain)
    with everwas.connect(dsn) as store:
        assert [thing(store)] == list(store.list_entities("business"))
    db.execute("UPDATE everwas.format_steps SET breaking = true")
    with pytest.raises(everwas.Unavailable, match="upgrade the everwas package"):
        everwas.connect(dsn)


def test_every_table_can_gain_a_column(db, store, new_database):
    def widen(connection):
        for (table,) in connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'everwas'").fetchall():
            connection.execute(f"ALTER TABLE everwas.{table} ADD later point")

    widen(db)
    varied_store(store)
    every_read(store, next(store.list_observations(*ALWAYS)))
    damage(db, "DELETE FROM version_references; DELETE FROM current_observations WHERE fact_range IS NULL")
    assert (store.rebuild() > 0, store.verify()) == (True, [])
    with connect(new_database()) as other:
        widen(other)
        everwas.Store(other).restore(store.export())
        assert rows(other) == rows(db)
    assert store.forget(*ALWAYS).observations_deleted == 3


def test_a_release_in_a_folder_with_brackets(new_database, tmp_path):
    dsn, release = new_database(""), tmp_path / "site [1]*"
    for part in ("sql", "migrations"):
        shutil.copytree(ROOT / part, release / part)
    everwas.migrate(dsn, release=release)
    with everwas.connect(dsn) as store:
        assert thing(store).content == {}


@pytest.mark.parametrize("name", INSTALLERS)
def test_installing_again_mends_a_dump_of_one_schema(cluster, dsn, db, store, new_database, installer, name):
    varied_store(store)
    copy = new_database("")
    cluster.run("psql", "-X", "-d", copy, input=dump(cluster, dsn, "-n", "everwas"))
    assert "run everwas migrate" in everwas_command(copy, "list", status=1).stderr
    succeeds(installer(name, copy))
    assert dump(cluster, copy, "--schema-only") == dump(cluster, dsn, "--schema-only")
    with connect(copy) as mended:
        assert (rows(mended), everwas.Store(mended).verify()) == (rows(db), [])


@pytest.mark.parametrize("name", INSTALLERS)
def test_a_locale_that_knows_no_accents_is_mentioned(new_database, installer, name):
    process = installer(name, new_database("TEMPLATE template0 ENCODING UTF8 LOCALE 'C'"))
    assert ('flag "i"' in process.communicate()[1], process.returncode) == (True, 0)


def test_no_file_beside_the_zones_is_taken_for_one(db):
    assert db.execute("SELECT name FROM everwas.time_zones WHERE name ~ 'localtime|posix|right/'").fetchall() == []


def test_the_file_of_todays_tables_has_what_the_steps_make(cluster, new_database, dsn):
    def tables(of):
        statements = re.sub(r"(?m)^--.*", "", dump(cluster, of, "--schema-only", "-x", "-t", "everwas.*")).split(";")
        return sorted(text.strip() for text in statements if not re.search("TRIGGER|STATISTICS|STORAGE", text))

    shown = new_database("")
    cluster.psql(shown, "-c", "CREATE SCHEMA everwas; CREATE EXTENSION btree_gist", "-f", ROOT / "sql/tables.sql")
    assert tables(shown) == tables(dsn)
    assert len(tables(shown)) > 100


@pytest.mark.parametrize("name", INSTALLERS)
def test_installing_again_starts_a_restored_schema_afresh(cluster, dsn, db, store, new_database, installer, name):
    varied_store(store)
    db.execute("""
        CREATE TABLE users (id integer PRIMARY KEY, old text, name text, password text);
        INSERT INTO users VALUES (1, '', 'Ann', 'hunter1');
        ALTER TABLE users DROP old;
        SELECT everwas.track_table('users', 'people', excluded => '{password}')""")
    copy = new_database("")
    cluster.psql(copy, input=dump(cluster, dsn, "--schema-only"))
    succeeds(installer(name, copy))
    with connect(copy) as fresh:
        empty = everwas.Store(fresh)
        assert (list(empty.changes()), list(empty.table_changes()), empty.health()) == ([], [], [])
        fresh.execute("INSERT INTO users VALUES (2, 'Bo', 'hunter2')")
        assert [(c.resource_name, c.after) for c in empty.table_changes()] == [("people", {"id": 2, "name": "Bo"})]
        varied_store(empty)
        assert (empty.verify(), empty.format_version()) == ([], 4)


def test_a_restored_schema_of_format_3_names_the_tables_that_it_cannot_track(cluster, new_database, release_of):
    old, copy = new_database(""), new_database("")
    cluster.install(old, release_of(3))
    cluster.psql(old, "-c", f"{POLICIES}; SELECT everwas.set_writers('parallel'), everwas.track_table('policies')")
    cluster.psql(copy, input=dump(cluster, old, "--schema-only"))
    assert "public.policies is no longer tracked" in cluster.install(copy).stderr
    cluster.psql(copy, "-c", "INSERT INTO policies VALUES (3); SELECT everwas.track_table('policies')")


def test_new_routines_leave_tracked_tables_working(cluster, dsn, policies, plain):
    policies.execute("ALTER TABLE policies RENAME holder TO owner; UPDATE policies SET owner = 'Cy' WHERE id = 1")
    cluster.install(dsn, plain)
    policies.execute("UPDATE policies SET owner = 'Di' WHERE id = 1")
    assert [change.after for change in call(policies, "table_changes")[2:]] == [{"owner": "Cy"}, {"owner": "Di"}]
    assert call(policies, "health") == []
