# Generated from ../asynchronous by `make generate`; do not edit.
"""Where a store's connections come from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from psycopg import Connection
from psycopg_pool import ConnectionPool

from everwas.client.running import OWN_CONNECTION


class Source(ABC):
    @abstractmethod
    def for_call(self) -> AbstractContextManager[Connection[Any]]:
        """A connection for one call."""

    def for_job(self) -> AbstractContextManager[Connection[Any]]:
        """A connection for something that keeps a transaction open."""
        return self.for_call()

    def close(self) -> None:  # noqa: B027
        """What is lent stays open."""


class Lent(Source):
    """The application's connection, and its transaction."""

    def __init__(self, connection: Connection[Any]) -> None:
        self._connection = connection

    @contextmanager
    def for_call(self) -> Iterator[Connection[Any]]:
        yield self._connection


class Pooled(Source):
    def __init__(self, pool: ConnectionPool[Any]) -> None:
        self._pool = pool

    def for_call(self) -> AbstractContextManager[Connection[Any]]:
        return self._pool.connection()


class Owned(Source):
    """Connections that the store opens itself. The call after one that lost its connection opens another."""

    def __init__(self, dsn: str) -> None:
        self._dsn = dsn
        self._connection: Connection[Any] | None = None

    @contextmanager
    def for_call(self) -> Iterator[Connection[Any]]:
        if self._connection is None or self._connection.broken:
            self._connection = Connection.connect(self._dsn, **OWN_CONNECTION)
        yield self._connection

    @contextmanager
    def for_job(self) -> Iterator[Connection[Any]]:
        # On another connection, so that calls made meanwhile still commit by themselves.
        with Connection.connect(self._dsn, **OWN_CONNECTION) as connection:
            yield connection

    def close(self) -> None:
        if self._connection:
            self._connection.close()
