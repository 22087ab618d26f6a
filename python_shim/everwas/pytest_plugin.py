"""Fixtures for an application's tests. pytest loads them once the package is installed."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import everwas


@pytest.fixture(scope="session")
def _everwas_server() -> Iterator[str]:
    """A temporary server, whose template1 has an empty store, so that each new database has one."""
    from everwas.embedded.environment import without_server_settings
    from everwas.embedded.server import Server

    with tempfile.TemporaryDirectory(prefix="everwas-test-") as folder, without_server_settings():
        server = Server(Path(folder))
        try:
            dsn = server.start()
            everwas.migrate(make_conninfo(dsn, dbname="template1"))
            yield dsn
        finally:
            server.stop("immediate")


@pytest.fixture
def everwas_dsn(_everwas_server: str) -> Iterator[str]:
    """The URL of a database for this test alone, with an empty store."""
    name = f"test_{uuid4().hex}"
    with psycopg.connect(_everwas_server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield _everwas_server.replace("/postgres?", f"/{name}?")
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def everwas_store(everwas_dsn: str) -> Iterator[everwas.Store]:
    """An empty store for this test alone."""
    with everwas.connect(everwas_dsn) as store:
        yield store
