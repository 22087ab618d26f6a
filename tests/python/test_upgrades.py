"""Upgrading to a made-up next release, which is made to fail at each point."""

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

import everwas
from everwas.client.store_format import FORMAT_VERSION
from everwas.embedded.server import Server
from tests.support.cluster import connect, value
from tests.support.concurrency import in_background, waiting
from tests.support.data import ALWAYS, damage, everwas_command, every_read, thing, varied_store
from tests.support.installers import INSTALLERS, dump, refusal, succeeds
from tests.support.releases import FAILURES, NEXT_FORMAT, PAUSE_KEY, run_released

REMEDIES = ["format_version", "last_breaking_step", "verify", "rebuild", "export", "writers", "health"]


def fail_at(db, point):
    db.execute(f"ALTER DATABASE {conninfo_to_dict(db.info.dsn)['dbname']} SET made_up.failure = '{point}'")


def is_closed(db, call):
    try:
        db.execute(call)
    except psycopg.Error as error:
        return error.sqlstate == "PT503"
    return False


def records(store):
    return list(store.export())[1:]


@pytest.mark.parametrize("name", INSTALLERS)
@pytest.mark.parametrize("point", FAILURES)
@pytest.mark.slow
def test_a_failed_upgrade_strands_no_one(cluster, dsn, db, store, installer, converting, name, point):
    varied_store(store)
    seen, before, whole = next(store.list_observations(*ALWAYS)), records(store), dump(cluster, dsn)
    fail_at(db, point)
    assert "division by zero" in refusal(installer(name, dsn, converting))
    assert "batch" in point or dump(cluster, dsn) == whole

    damage(db, "DELETE FROM current_observations WHERE fact_range IS NULL")
    assert [fault.check_name for fault in store.verify()] == ["current_observations"]
    assert (store.rebuild(), store.format_version(), records(store)) == (1, FORMAT_VERSION, before)

    fail_at(db, "nowhere")
    succeeds(installer(name, dsn, converting))
    assert (store.format_version(), store.verify(), records(store)) == (NEXT_FORMAT, [], before)
    assert every_read(store, seen)


@pytest.mark.parametrize("first, second", [INSTALLERS, INSTALLERS[::-1]])
def test_a_killed_conversion_is_finished_by_the_other_installer(
    cluster, dsn, db, store, new_database, installer, converting, first, second
):
    varied_store(store)
    before = records(store)
    with db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(%s)", [PAUSE_KEY])
        process = installer(first, dsn, converting)
        [pid] = waiting(dsn)
        process.kill()
        process.communicate()
        db.execute("SELECT pg_terminate_backend(%s, 60000)", [pid])

    assert value(db, "SELECT count(made_up_size) FROM everwas.versions") == 5
    routines = db.execute(
        """SELECT format('%%s everwas.%%s(%%s)', CASE prokind WHEN 'p' THEN 'CALL' ELSE 'SELECT' END, proname,
                         (SELECT string_agg('NULL::' || replace(type::regtype::text, 'anyelement', 'pg_class'), ', ')
                          FROM unnest(proargtypes) type))
           FROM pg_proc WHERE pronamespace = 'everwas'::regnamespace AND proname <> ALL (%s)
             AND prorettype <> 'trigger'::regtype""",
        [REMEDIES],
    )
    assert [call for (call,) in routines.fetchall() if not is_closed(db, call)] == []

    succeeds(installer(second, dsn, converting))
    fresh = new_database("")
    cluster.install(fresh, converting)
    assert dump(cluster, dsn, "--schema-only") == dump(cluster, fresh, "--schema-only")
    assert (store.format_version(), records(store)) == (NEXT_FORMAT, before)
    assert value(db, "SELECT every(made_up_size > 0 IS TRUE) FROM everwas.versions")


def test_a_conversion_is_recorded_only_after_a_clean_verify(dsn, db, store, installer, converting):
    varied_store(store)
    damage(db, "DELETE FROM current_observations WHERE fact_range IS NULL")
    assert "everwas.rebuild()" in refusal(installer("yoyo", dsn, converting))
    assert store.format_version() == FORMAT_VERSION
    assert "Rows mended: 1" in everwas_command(dsn, "rebuild").stdout
    succeeds(installer("psql", dsn, converting))
    assert store.format_version() == NEXT_FORMAT


@pytest.mark.parametrize("name", INSTALLERS)
def test_what_users_built_outlasts_new_arguments(cluster, dsn, db, store, new_database, installer, plain, name):
    doomed = thing(store, link=thing(store).version_id)
    db.execute(f"""
        CREATE VIEW traced AS SELECT * FROM everwas.trace('{doomed.version_id}');
        CREATE FUNCTION remove(id uuid) RETURNS void BEGIN ATOMIC SELECT everwas.delete_entity(id); END;
        CREATE FUNCTION everwas.mine() RETURNS integer RETURN everwas.format_version();
        GRANT EXECUTE ON FUNCTION everwas.summarize TO pg_monitor WITH GRANT OPTION;
        REVOKE EXECUTE ON FUNCTION everwas.delete_entity FROM everwas_writer""")
    succeeds(installer(name, dsn, plain))

    assert db.execute("SELECT everwas.mine(), path FROM traced").fetchall() == [(NEXT_FORMAT, "/content/link")]
    assert value(
        db, "SELECT has_function_privilege('pg_monitor', 'everwas.summarize'::regproc, 'EXECUTE WITH GRANT OPTION')"
    )
    with pytest.raises(psycopg.errors.InsufficientPrivilege), db.transaction():
        db.execute("SET LOCAL ROLE everwas_writer")
        db.execute("SELECT remove(%s)", [doomed.entity_id])
    cluster.psql(new_database(""), input=dump(cluster, dsn))
    db.execute("SELECT remove(%s)", [doomed.entity_id])
    with pytest.raises(everwas.Gone):
        store.get_entity(doomed.entity_id)


def test_the_remedies_stay_open_when_an_upgrade_is_refused(format_1, tmp_path):
    folder = tmp_path / "store"
    try:
        in_the_way = "CREATE VIEW in_the_way AS SELECT everwas_internal.is_id('')"
        run_released(format_1, "-m", "everwas", "--db", folder, "psql", "-c", in_the_way)
        assert "view public.in_the_way" in everwas_command(folder, "list", status=1).stderr
        assert '"formatVersion": 1' in everwas_command(folder, "export").stdout
        assert everwas_command(folder, "server", "dsn").stdout.startswith("postgresql://")
        for remedy in (["verify"], ["rebuild"], ["psql", "-c", "DROP VIEW in_the_way"]):
            everwas_command(folder, *remedy)
        assert everwas_command(folder, "list").stdout == "Nothing found.\n"
    finally:
        Server(folder).stop("immediate")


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
