"""The store as DBAs deploy it."""

import subprocess
import sys

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import everwas
from tests.support.cluster import ROOT, connect, standby_of, value
from tests.support.concurrency import in_background
from tests.support.data import ALWAYS, everwas_command, every_read, rows, thing, varied_store
from tests.support.installers import INSTALLERS, succeeds
from tests.support.pooler import pgbouncer
from tests.support.releases import FORMAT_VERSION, NEXT_FORMAT

pytestmark = pytest.mark.slow


def test_an_owner_who_is_no_superuser(own_cluster, converting):
    own_cluster.execute("CREATE ROLE owner LOGIN")
    superuser = own_cluster.database("OWNER owner")
    dsn = make_conninfo(superuser, user="owner")
    asked = everwas_command(dsn, "migrate", status=1).stderr
    assert own_cluster.install(dsn, check=False).stderr.count("CREATE ROLE") == 3
    own_cluster.execute(asked.partition("to run: ")[2])
    own_cluster.install(dsn)
    with everwas.connect(dsn) as store:
        varied_store(store)
        own_cluster.install(superuser, converting)
        assert (thing(store).content, store.rebuild(), store.verify()) == ({}, 0, [])


def test_an_owner_who_may_create_roles(own_cluster):
    own_cluster.execute("CREATE ROLE owner LOGIN CREATEROLE")
    dsn = make_conninfo(own_cluster.database("OWNER owner"), user="owner")
    everwas.migrate(dsn)
    with connect(dsn) as db:
        assert value(db, "SELECT pg_has_role('everwas_admin', 'everwas_reader', 'USAGE')")


def test_dump_and_restore_into_a_new_cluster(cluster, own_cluster, dsn, db, store, tmp_path):
    varied_store(store)
    seen = next(store.list_observations(*ALWAYS))
    roles = cluster.run("pg_dumpall", "-d", cluster.dsn, "--roles-only").stdout
    own_cluster.psql(own_cluster.dsn, input=roles.replace("CREATE ROLE postgres;", ""))
    cluster.run("pg_dump", "-d", dsn, "-Fd", "-j2", "-f", tmp_path / "dump")

    plain, parallel, cleaned = own_cluster.database(), own_cluster.database(), own_cluster.installed()
    own_cluster.psql(plain, input=cluster.run("pg_dump", "-d", dsn).stdout)
    own_cluster.run("pg_restore", "-d", parallel, "-j2", "--exit-on-error", tmp_path / "dump")
    with everwas.connect(cleaned) as replaced:
        thing(replaced, name="replaced")
    own_cluster.run("pg_restore", "-d", cleaned, "--clean", "--if-exists", "--exit-on-error", tmp_path / "dump")

    for restored in (plain, parallel, cleaned):
        own_cluster.install(restored)
        with connect(restored) as copy:
            assert rows(copy) == rows(db)
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                copy.execute("DELETE FROM everwas.version_references")
            copy.execute("SET ROLE everwas_admin")
            assert every_read(everwas.Store(copy), seen) == every_read(store, seen)
            assert thing(everwas.Store(copy)).recorded_at > seen.recorded_at


def test_every_read_runs_on_a_hot_standby(own_cluster):
    dsn = own_cluster.installed()
    with standby_of(own_cluster, dsn) as copy, everwas.connect(dsn) as primary, everwas.connect(copy) as standby:
        varied_store(primary)
        assert next(c for c in standby.follow_changes(poll_seconds=0.01) if c.kind == "retired").path == "/secret"
        seen = next(primary.list_observations(*ALWAYS))
        assert every_read(standby, seen) == every_read(primary, seen)
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            thing(standby)


def test_behind_pgbouncer_in_transaction_mode(dsn, store, new_database, server_folder):
    # Every transaction meets a wiped session, so any reliance on session state fails.
    wiping = "server_reset_query_always = 1\ndefault_pool_size = 2"
    with pgbouncer(dsn, server_folder, wiping) as pooled, everwas.connect(pooled) as client, connect(pooled) as lent:
        varied_store(client)
        seen = next(store.list_observations(*ALWAYS))
        for _ in range(7):
            assert every_read(client, seen) == every_read(everwas.Store(lent), seen) == every_read(store, seen)
        follower = client.follow_changes(list(store.changes())[-1].seq, poll_seconds=0.01)
        coming = in_background(next, follower)
        assert thing(client).version_id == coming.result(120).version_id
        follower.close()
        with everwas.connect(make_conninfo(new_database(), host=server_folder)) as copy:
            assert copy.restore(client.export())["retirement"] == 1
        assert (client.rebuild(), client.forget(*ALWAYS, batch_size=1).observations_deleted) == (0, 3)


@pytest.mark.parametrize("name", INSTALLERS)
def test_an_installer_leaves_nothing_on_a_poolers_connection(new_database, server_folder, installer, converting, name):
    session = """
        SELECT pg_backend_pid(), current_user, pg_my_temp_schema(), (SELECT count(*) FROM pg_prepared_statements),
               (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
               (SELECT array_agg(name || setting ORDER BY name) FROM pg_settings
                WHERE name !~ 'application_name|plpgsql')"""
    with pgbouncer(new_database(""), server_folder, "default_pool_size = 1") as pooled, connect(pooled) as next_client:
        before = next_client.execute(session).fetchone()
        for release in (ROOT, converting):
            succeeds(installer(name, pooled, release))
        after = next_client.execute(session).fetchone()
        assert after == before and everwas.Store(next_client).format_version() == NEXT_FORMAT


def test_the_yoyo_command_also_installs(new_database, tmp_path):
    dsn = new_database("")
    address = conninfo_to_dict(dsn)
    url = f"postgresql+psycopg://{address['user']}@/{address['dbname']}?host={address['host']}&port={address['port']}"
    subprocess.run(
        [sys.executable, "-m", "yoyo", "apply", "--batch", "-d", url, ROOT / "migrations"], check=True, cwd=tmp_path
    )
    with everwas.connect(dsn) as store:
        assert store.format_version() == FORMAT_VERSION
