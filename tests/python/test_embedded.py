import os
import pwd
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import everwas
from everwas.embedded.server import Server
from tests.support.cluster import EVERWAS, connect, value
from tests.support.data import everwas_command, json_lines


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / ("long " * 25) / "my 'store', \"$HOME\" é"
    yield path
    Server(path).stop("immediate")


def test_two_commands_start_one_private_server(folder, tmp_path):
    rights = tmp_path.stat().st_mode
    commands = [
        subprocess.Popen([*EVERWAS, "--db", folder, "list"], stdout=subprocess.PIPE, text=True) for _ in range(2)
    ]
    assert [command.communicate()[0] for command in commands] == ["Nothing found.\n"] * 2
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
