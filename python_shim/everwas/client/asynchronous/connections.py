"""Where a store's connections come from."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from psycopg import AsyncConnection
from psycopg_pool import AsyncConnectionPool

from everwas.client.running import OWN_CONNECTION


class AsyncSource(ABC):
    @abstractmethod
    def for_call(self) -> AbstractAsyncContextManager[AsyncConnection[Any]]:
        """A connection for one call."""

    def for_job(self) -> AbstractAsyncContextManager[AsyncConnection[Any]]:
        """A connection for something that keeps a transaction open."""
        return self.for_call()

    async def close(self) -> None:  # noqa: B027
        """What is lent stays open."""


class AsyncLent(AsyncSource):
    """The application's connection, and its transaction."""

    def __init__(self, connection: AsyncConnection[Any]) -> None:
        self._connection = connection

    @asynccontextmanager
    async def for_call(self) -> AsyncIterator[AsyncConnection[Any]]:
        yield self._connection


class AsyncPooled(AsyncSource):
    def __init__(self, pool: AsyncConnectionPool[Any]) -> None:
        self._pool = pool

    def for_call(self) -> AbstractAsyncContextManager[AsyncConnection[Any]]:
        return self._pool.connection()


class AsyncOwned(AsyncSource):
    """Connections that the store opens itself. The call after one that lost its connection opens another."""

    def __init__(self, dsn: str) -> None:
        self._dsn = dsn
        self._connection: AsyncConnection[Any] | None = None

    @asynccontextmanager
    async def for_call(self) -> AsyncIterator[AsyncConnection[Any]]:
        if self._connection is None or self._connection.broken:
            self._connection = await AsyncConnection.connect(self._dsn, **OWN_CONNECTION)
        yield self._connection

    @asynccontextmanager
    async def for_job(self) -> AsyncIterator[AsyncConnection[Any]]:
        # On another connection, so that calls made meanwhile still commit by themselves.
        async with await AsyncConnection.connect(self._dsn, **OWN_CONNECTION) as connection:
            yield connection

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()
