"""A throwaway PostgreSQL, for tests and benchmarks."""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import psutil
import psycopg
from psycopg.conninfo import make_conninfo

from everwas import Unavailable
from everwas.embedded.places import run_as, server_user
from everwas.embedded.server import Server

ROOT = Path(__file__).resolve().parents[2]
EVERWAS = [sys.executable, "-m", "everwas"]


class Cluster:
    def __init__(self, folder, **settings):
        self.server = Server(Path(folder))
        self.dsn = self.server.start()
        self.programs = self.server.programs()
        # As on any server but an embedded one.
        for name, value in ({"wal_recycle": "on"} | settings).items():
            self.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        self.execute("SELECT pg_reload_conf()")
        if settings:
            self.server.stop()
            self.server.start()

    def postmaster(self):
        return psutil.Process(int((self.server.data / "postmaster.pid").read_text().split()[0]))

    def execute(self, statement):
        with connect(self.dsn) as connection:
            connection.execute(statement)

    def database(self, options="", name=None):
        """Make a database, and return its DSN."""
        name = name or f"db_{uuid4().hex}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return make_conninfo(self.dsn, dbname=name)

    def installed(self, name=None):
        dsn = self.database(name=name)
        self.install(dsn)
        return dsn

    def install(self, dsn, release=ROOT, check=True):
        return self.psql(dsn, "-f", release / "sql/install.sql", check=check)

    def drop(self, dsn):
        self.execute(f"DROP DATABASE {psycopg.conninfo.conninfo_to_dict(dsn)['dbname']} WITH (FORCE)")

    def run(self, program, *arguments, check=True, **options):
        done = subprocess.run([self.programs / program, *arguments], capture_output=True, text=True, **options)
        assert not (check and done.returncode), done.stderr
        return done

    def psql(self, dsn, *arguments, **options):
        return self.run("psql", "-X", "-v", "ON_ERROR_STOP=1", "-d", dsn, *arguments, **options)


@contextmanager
def temporary_cluster(**settings):
    with tempfile.TemporaryDirectory(prefix="everwas-test-") as folder:
        try:
            yield Cluster(folder, **settings)
        finally:
            Server(Path(folder)).stop("immediate")


def connect(dsn, **options):
    return psycopg.connect(dsn, **{"autocommit": True} | options)


def value(connection, query, *arguments):
    return connection.execute(query, arguments or None).fetchone()[0]


def wait_until(condition, what="a condition"):
    """Wait for something that is observed. The deadline only ends a run that has hung."""
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return result


def buffers(db, statement):
    for _ in range(2):
        with db.transaction(force_rollback=True):
            plan = value(db, f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}".encode())[0]["Plan"]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


def crash(cluster):
    """SIGKILL for every process of the server, which is ours."""
    postmaster = cluster.postmaster()
    # It must start no more. A survivor could wait for ever on a dead one's lock, and keep the server from starting.
    postmaster.suspend()
    for process in [*postmaster.children(), postmaster]:
        with suppress(psutil.NoSuchProcess):
            process.kill()

    def has_restarted():
        with suppress(Unavailable):
            return cluster.server.start()

    wait_until(has_restarted, "the server to start again")


@contextmanager
def standby_of(cluster, dsn):
    """Yields the DSN of the same database on a hot standby."""

    def program(name, *arguments):
        done = run_as(server_user(), [cluster.programs / name, "-D", f"{folder}/data", *arguments])
        assert done.returncode == 0, done.stderr

    with tempfile.TemporaryDirectory() as folder:
        if server_user():
            shutil.chown(folder, server_user())
        backup = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--create-slot", "--slot=standby"]
        program("pg_basebackup", "-d", cluster.dsn, *backup)
        program("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-k {folder} -c wal_retrieve_retry_interval=100")
        try:
            yield make_conninfo(dsn, host=folder)
        finally:
            program("pg_ctl", "stop", "-m", "immediate")
