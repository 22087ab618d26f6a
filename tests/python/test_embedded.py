import functools
import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

import everwas
from everwas.embedded import programs
from everwas.embedded.server import Server
from tests.support.activitywatch import bucket, event, export
from tests.support.cluster import EVERWAS, connect, value
from tests.support.data import everwas_command, json_lines, thing

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / ("long " * 25) / "my 'store', \"$HOME\" é"
    yield path
    Server(path).stop("immediate")


def test_two_commands_start_one_private_server(folder, tmp_path):
    rights = tmp_path.stat().st_mode
    commands = [
        subprocess.Popen([*EVERWAS, "--db", folder, "psql", "-Atc", "SELECT 1"], stdout=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    assert [command.communicate()[0] for command in commands] == ["1\n"] * 2
    with connect(everwas_command(folder, "server", "dsn").stdout.strip()) as db:
        assert (value(db, "SHOW listen_addresses"), value(db, "SHOW fsync")) == ("", "on")
        assert Path(value(db, "SHOW unix_socket_directories")).stat().st_mode & 0o777 == 0o700
    assert tmp_path.stat().st_mode == rights


def test_the_demo_runs_twice_and_its_data_outlives_the_server(folder):
    assert "no store" in everwas_command(folder, "server", "status").stdout and not folder.exists()
    first, second = (re.sub("[0-9a-f-]{36}", "", everwas_command(folder, "demo").stdout) for _ in range(2))
    assert first == second and "SCHEMA-2" in first and "(410)" in first
    before = json_lines(folder, "list")
    assert json_lines(folder, "server", "stop")[0]["running"] is False
    assert json_lines(folder, "list") == before
    assert (
        everwas_command(folder, "psql", "-XAtc", "SELECT count(*) FROM everwas.list_entities()").stdout
        == f"{len(before)}\n"
    )
    assert "must be of the type" not in (Server(folder).data / "server.log").read_text()


def test_a_running_store_can_be_renamed(folder, tmp_path):
    dsn = Server(tmp_path / "old").start()
    folder.parent.mkdir()
    (tmp_path / "old").rename(folder)
    assert Server(folder).start() == dsn
    Server(folder).stop()
    assert not (Server(folder).data / "postmaster.pid").exists()


def test_the_demo_leaves_the_users_store_alone(tmp_path):
    environment = os.environ | {"EVERWAS_DB": str(tmp_path / "mine"), "TMPDIR": str(tmp_path)}
    assert "Firefox" in subprocess.check_output([*EVERWAS, "demo"], env=environment, text=True)
    assert list(tmp_path.iterdir()) == []


def test_the_default_is_the_environment_and_then_the_data_folder(monkeypatch, tmp_path, dsn):
    monkeypatch.setenv("EVERWAS_DB", dsn)
    assert everwas.target.resolve(None) == dsn
    monkeypatch.delenv("EVERWAS_DB")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    assert everwas.target.resolve(None).is_relative_to(tmp_path)


def test_wrong_programs_are_named(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("EVERWAS_PG_BIN", str(tmp_path))
    with pytest.raises(everwas.Unavailable, match="EVERWAS_PG_BIN"):
        everwas.connect(folder)


def test_an_ordinary_user_can_keep_a_store():
    user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else os.geteuid()
    # Root's Python may be out of that user's reach, so everything is loaded before the user changes.
    script = """
import os, pathlib, sys, encodings.utf_8
from everwas.embedded.server import Server
import psycopg
os.setuid(int(sys.argv[1]))
server = Server(pathlib.Path(sys.argv[2]))
try:
    print(psycopg.connect(server.start()).execute("SELECT 1").fetchone(), server.data.stat().st_uid)
finally:
    server.stop()
"""
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, user, -1)
        assert (
            subprocess.check_output([sys.executable, "-c", script, str(user), f"{home}/my store"], text=True)
            == f"(1,) {user}\n"
        )


@pytest.fixture
def running(folder):
    """A running server, and a version in its store."""
    with everwas.connect(folder) as store:
        return Server(folder), thing(store)


def opens(folder, saved):
    with everwas.connect(folder) as store:
        return store.get_entity(saved.entity_id) == saved


def test_making_a_store_leaves_the_users_folders_alone(folder):
    (folder / "postgres-data.new/mine").mkdir(parents=True)
    Server(folder).start()
    assert sorted(path.name for path in folder.iterdir()) == ["postgres-data", "postgres-data.new", "server.lock"]
    assert (folder / "postgres-data.new/mine").exists()


def test_a_server_whose_socket_was_cleaned_away(folder, running):
    server, saved = running
    for then in (lambda: opens(folder, saved), lambda: not json_lines(folder, "server", "stop")[0]["running"]):
        shutil.rmtree(conninfo_to_dict(server.dsn())["host"])
        assert json_lines(folder, "server", "status")[0]["running"]
        assert then()
    assert not (server.data / "postmaster.pid").exists()


def test_a_lock_file_that_misleads(folder, running):
    server, saved = running
    lock_file = server.data / "postmaster.pid"
    rest = lock_file.read_text().partition("\n")[2]
    with subprocess.Popen(["sleep", "600"], user=server.data.stat().st_uid) as stranger:
        try:
            for text in ("", f"{stranger.pid}\n{rest}"):
                server.stop()
                lock_file.write_text(text)
                os.chown(lock_file, server.data.stat().st_uid, -1)
                assert opens(folder, saved)
            server.stop()
            assert stranger.poll() is None
        finally:
            stranger.kill()


def test_the_copy_of_a_running_store(folder, running, tmp_path):
    subprocess.run(["cp", "-a", folder, tmp_path / "copy"], check=True)
    try:
        assert opens(tmp_path / "copy", running[1])
    finally:
        Server(tmp_path / "copy").stop("immediate")
    assert running[0].is_running()


def test_an_open_store_starts_its_crashed_server_again(folder, running):
    server, saved = running
    with everwas.connect(folder) as store:
        server.stop("immediate")
        with pytest.raises(everwas.Unavailable):
            store.new_id()
        assert store.get_entity(saved.entity_id) == saved


def test_a_server_that_cannot_start_names_its_folder(folder, running):
    server = running[0]
    server.stop()
    (server.data / "global/pg_control").unlink()
    message = everwas_command(folder, "list", status=1).stderr
    assert "pg_control" in message and "/proc/" not in message
    (server.data / "PG_VERSION").write_text("")
    assert "PG_VERSION is missing or damaged" in everwas_command(folder, "list", status=1).stderr


def test_settings_for_other_servers_are_ignored(folder, monkeypatch):
    settings = {"PGSERVICE": "work", "PGCHANNELBINDING": "require", "PGTARGETSESSIONATTRS": "standby"}
    for name, setting in settings.items():
        monkeypatch.setenv(name, setting)
    with everwas.connect(folder) as store:
        assert thing(store).content == {} and next(store.export()) and next(store.follow_changes())
    assert settings.items() <= os.environ.items()
    assert everwas_command(folder, "psql", "-XAtc", "SELECT 1").stdout == "1\n"
    assert "up to date" in everwas_command(folder, "migrate").stdout


def test_programs_without_btree_gist_are_passed_over(cluster, monkeypatch):
    with tempfile.TemporaryDirectory() as root:
        Path(root).chmod(0o755)
        places = [
            Path(root, "usr/local/opt/postgresql@15"),
            Path(root, "Applications/Postgres.app/Contents/Versions/15"),
        ]
        for place in places:
            (place / "bin").mkdir(parents=True)
            (place / "bin/postgres").symlink_to(cluster.programs / "postgres")
        (places[1] / "lib/postgresql").mkdir(parents=True)
        (places[1] / "lib/postgresql/btree_gist.dylib").touch()
        monkeypatch.delenv("EVERWAS_PG_BIN", raising=False)
        monkeypatch.setenv("PATH", "")
        monkeypatch.setattr(programs, "_installed", functools.partial(programs._installed, Path(root)))
        assert programs.find_programs() == places[1] / "bin"


@pytest.mark.parametrize("recycles", ["off", "on"])
def test_an_import_gives_back_the_space_of_the_log(tmp_path, file, recycles):
    """The folders of earlier releases keep old segments to write over."""
    folder = tmp_path / "store"
    try:
        with everwas.connect(folder) as store, connect(Server(folder).dsn()) as db:
            db.execute(f"ALTER SYSTEM SET wal_recycle = {recycles}")
            db.execute("SELECT pg_reload_conf()")
            db.execute("SELECT pg_logical_emit_message(true, 'x', repeat('x', 1 << 24)) FROM generate_series(1, 8)")
            [before] = json_lines(folder, "status")
            everwas.import_file(store, file(export(bucket([event(0, app="a")]))))
        [after] = json_lines(folder, "status")
    finally:
        Server(folder).stop()
    assert after["folderBytes"] - after["bytes"] < 100e6 < 150e6 < before["folderBytes"] - before["bytes"]
    assert after["place"] == str(folder)
