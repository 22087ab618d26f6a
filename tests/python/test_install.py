"""The two installers, and upgrades."""

import re
import subprocess
import sys

import psycopg
import pytest

import everwas
from procedures.render import render
from tests.support.cluster import ROOT, connect, value
from tests.support.concurrency import in_background, waiting
from tests.support.data import ALWAYS, damage, everwas_command, every_read, rows, thing, varied_store
from tests.support.releases import PAUSE_KEY, next_release

INSTALLERS = ["psql", "yoyo"]


@pytest.fixture(scope="module")
def converting(tmp_path_factory):
    return next_release(tmp_path_factory.mktemp("converting"))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return next_release(tmp_path_factory.mktemp("plain"), converts=False)


@pytest.fixture
def installer(cluster):
    def start(name, dsn, release=ROOT):
        migrate = "import everwas, pathlib, sys; everwas.migrate(sys.argv[1], release=pathlib.Path(sys.argv[2]))"
        command = {
            "psql": [cluster.programs / "psql", "-X", "-d", dsn, "-f", release / "sql/install.sql"],
            "yoyo": [sys.executable, "-c", migrate, dsn, release],
        }[name]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    return start


def succeeds(process):
    errors = process.communicate()[1]
    assert (process.returncode, errors) == (0, "")


def refusal(process):
    errors = process.communicate()[1]
    assert process.returncode != 0
    return errors


def dump(cluster, dsn, *options):
    return re.sub(r"\\(un)?restrict .*", "", cluster.run("pg_dump", "-d", dsn, *options).stdout)


def test_generated_files_are_fresh():
    assert [path.name for path, text in render(ROOT).items() if path.read_text() != text] == []


def test_every_routine_compiles(db):
    db.execute("SET search_path = everwas_internal")
    checked = db.execute("""
        SELECT CASE lanname WHEN 'sql' THEN fmgr_sql_validator(p.oid) ELSE plpgsql_validator(p.oid) END
        FROM pg_proc p JOIN pg_language l ON l.oid = prolang
        WHERE pronamespace IN ('everwas'::regnamespace, 'everwas_internal'::regnamespace)""")
    assert checked.rowcount > 50


def test_both_installers_give_one_result_and_a_repeat_changes_nothing(cluster, dsn, new_database, installer):
    other = new_database("")
    assert "run everwas migrate" in everwas_command(other, "migrate", "--check", status=1).stderr
    assert "format 1" in everwas_command(other, "migrate").stdout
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
        assert everwas.Store(db).format_version() == 1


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
        later.setattr("everwas.client.store_format.FORMAT_VERSION", 2)
        with pytest.raises(everwas.Unavailable, match="run everwas migrate"):
            everwas.connect(dsn)
    cluster.install(dsn, plain)
    with everwas.connect(dsn) as store:
        assert [thing(store)] == list(store.list_entities("business"))
    db.execute("UPDATE everwas.format_steps SET breaking = true")
    with pytest.raises(everwas.Unavailable, match="upgrade the everwas package"):
        everwas.connect(dsn)


@pytest.mark.parametrize("first, second", [INSTALLERS, INSTALLERS[::-1]])
def test_a_killed_conversion_is_finished_by_the_other_installer(
    cluster, dsn, db, store, new_database, installer, converting, first, second
):
    varied_store(store)
    before = rows(db)
    with db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(%s)", [PAUSE_KEY])
        process = installer(first, dsn, converting)
        [pid] = waiting(dsn)
        process.kill()
        process.communicate()
        db.execute("SELECT pg_terminate_backend(%s, 60000)", [pid])

    assert value(db, "SELECT count(*) FROM everwas.made_up_sizes") == 5
    assert (store.format_version(), store.verify()) == (1, [])
    routines = db.execute("""
        SELECT format('%s everwas.%s(%s)', CASE prokind WHEN 'p' THEN 'CALL' ELSE 'SELECT' END, proname,
        rtrim(repeat('NULL,', pronargs), ','))
        FROM pg_proc WHERE pronamespace = 'everwas'::regnamespace
        AND proname NOT IN ('format_version', 'last_breaking_step', 'verify')""")
    for (call,) in routines.fetchall():
        with pytest.raises(psycopg.Error) as closed:
            db.execute(call)
        assert closed.value.sqlstate == "PT503", call

    succeeds(installer(second, dsn, converting))
    fresh = new_database("")
    cluster.install(fresh, converting)
    assert dump(cluster, dsn, "--schema-only") == dump(cluster, fresh, "--schema-only")
    assert (store.format_version(), rows(db)) == (2, before)
    assert value(db, "SELECT count(*) FROM everwas.made_up_sizes") == len(before["versions"])
    assert thing(store).content == {}


def test_a_conversion_is_recorded_only_after_a_clean_verify(dsn, db, store, installer, converting):
    saved = thing(store, name="a")
    change = "SET everwas.writing = on; UPDATE everwas.versions SET content = '{}' WHERE category = 'business'"
    db.execute(change.format('{"name": 1}'))
    assert str(saved.entity_id) in refusal(installer("yoyo", dsn, converting))
    assert store.format_version() == 1
    db.execute(change.format('{"name": "a"}'))
    succeeds(installer("psql", dsn, converting))
    assert store.get_entity(saved.entity_id) == saved


@pytest.mark.parametrize("name", INSTALLERS)
def test_an_upgrade_keeps_what_users_made(cluster, dsn, db, installer, plain, name):
    db.execute("""
        CREATE VIEW kept AS SELECT entity_id FROM everwas.list_entities();
        CREATE FUNCTION everwas.mine() RETURNS integer RETURN everwas.format_version();
        CREATE VIEW in_the_way AS SELECT * FROM everwas.trace(NULL);
        GRANT EXECUTE ON FUNCTION everwas.trace, everwas.get_entity TO pg_monitor""")
    before = dump(cluster, dsn)
    assert "view public.in_the_way" in refusal(installer(name, dsn, plain))
    assert dump(cluster, dsn) == before

    db.execute("DROP VIEW in_the_way")
    succeeds(installer(name, dsn, plain))
    assert db.execute("SELECT everwas.mine(), count(*) FROM kept").fetchone() == (2, 0)
    for function in ("everwas.trace", "everwas.get_entity"):
        assert value(db, "SELECT has_function_privilege('pg_monitor', %s::regproc, 'EXECUTE')", function)


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read", "serializable"])
def test_an_upgrade_against_writers(dsn, db, store, installer, plain, isolation):
    thing(store, name="before")
    with connect(dsn, options=f"-c default_transaction_isolation={isolation.replace(' ', chr(92) + ' ')}") as late:
        late_store = everwas.Store(late)
        thing(late_store, name="warm")
        with db.transaction():
            thing(everwas.Store(db), name="under way")
            process = installer("psql", dsn, plain)
            waiting(dsn)
            write = in_background(late_store.create_entity, "things", {"name": "late"})
            waiting(dsn, 2)
        succeeds(process)
        with pytest.raises((everwas.Unavailable, psycopg.errors.SerializationFailure)):
            write.result()
        thing(late_store, name="again")
    assert [v.content["name"] for v in store.list_entities("business")] == ["before", "warm", "under way", "again"]
    assert store.verify() == []


def test_the_tree_tells_public_routines_from_helpers(db):
    in_tree = {
        ("everwas_internal" if "internal" in file.parts else "everwas", file.name.removesuffix(".sql.j2"))
        for file in (file.relative_to(ROOT) for file in ROOT.glob("procedures/**/*.sql.j2"))
        if file.parts[1] != "install"
    }
    assert in_tree == set(
        db.execute("""
            SELECT nspname, proname FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
            WHERE nspname IN ('everwas', 'everwas_internal')""")
    )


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
