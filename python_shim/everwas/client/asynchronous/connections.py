"""Where a store's connections come from."""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

from psycopg import AsyncConnection, OperationalError
from psycopg_pool import AsyncConnectionPool

from everwas.client.connectors import connector_for
from everwas.client.errors import Unavailable
from everwas.client.running import OWN_CONNECTION, Address, address_of
from everwas.client.twins import AsyncLock, AsyncRLock, async_call

_turns: WeakKeyDictionary[Any, AsyncRLock] = WeakKeyDictionary()


def turn_on(shared: Any) -> AsyncRLock:
    """The one lock of a connection or session, whichever stores and models use it.

    A call is several statements. Mixed with another's, it could take that one's context, or roll its save back.
    """
    return _turns.get(shared) or _turns.setdefault(shared, AsyncRLock())


async def async_connect(address: Address) -> AsyncConnection[Any]:
    with address.environment():
        connection = await AsyncConnection.connect(address.dsn, **OWN_CONNECTION)
    if address.role:
        await connection.execute("SELECT pg_catalog.set_config('role', %s, false)", [address.role])
    return connection


class AsyncSource(ABC):
    is_lent = False
    """Whether calls join a transaction of the application's."""

    @abstractmethod
    def for_call(self) -> AbstractAsyncContextManager[AsyncConnection[Any]]:
        """A connection that no other thread or task uses through a store meanwhile."""

    def for_job(self) -> AbstractAsyncContextManager[AsyncConnection[Any]]:
        """A connection for something long, during which the store may be called again.

        If it is lent, the job shares it with those calls, and must take its turn on it.
        """
        return self.for_call()

    async def before_write(self) -> None:  # noqa: B027
        """Let the application take its own locks first."""

    async def address(self) -> Address:
        async with self.for_call() as connection:
            return address_of(connection)

    async def close(self) -> None:  # noqa: B027
        """What is lent stays open."""


class AsyncLent(AsyncSource):
    """The application's connection, and its transaction."""

    is_lent = True

    def __init__(self, connection: AsyncConnection[Any]) -> None:
        self._connection = connection

    @asynccontextmanager
    async def for_call(self) -> AsyncIterator[AsyncConnection[Any]]:
        async with turn_on(self._connection):
            yield self._connection

    @asynccontextmanager
    async def for_job(self) -> AsyncIterator[AsyncConnection[Any]]:
        yield self._connection


class AsyncHeld(AsyncLent):
    """A connection in a transaction of the store's own."""

    is_lent = False


class AsyncFramework(AsyncSource):
    """A session or connection of SQLAlchemy's or Django's, whose own connection can differ from call to call."""

    is_lent = True

    def __init__(self, given: Any) -> None:
        self._connector = connector_for(given)

    @asynccontextmanager
    async def for_call(self) -> AsyncIterator[AsyncConnection[Any]]:
        # Two objects of the framework's can have one connection.
        async with turn_on(self._connector.own()), self.for_job() as connection, turn_on(connection):
            yield connection

    @asynccontextmanager
    async def for_job(self) -> AsyncIterator[AsyncConnection[Any]]:
        async with AsyncExitStack() as stack:
            # A session cannot be asked for its connection while it is still getting one.
            async with turn_on(self._connector.own()):
                connection = await stack.enter_async_context(self._connector.async_driver())
            yield connection

    async def before_write(self) -> None:
        if self._connector.holds_writes_back:
            async with self.for_call():
                await self._connector.async_flush()

    async def address(self) -> Address:
        return replace(await super().address(), role=self._connector.role())


def source_of(given: Any) -> AsyncSource:
    if isinstance(given, AsyncSource):
        return given
    if isinstance(given, AsyncConnectionPool):
        return AsyncPooled(given)
    return AsyncLent(given) if isinstance(given, AsyncConnection) else AsyncFramework(given)


class AsyncPooled(AsyncSource):
    def __init__(self, pool: AsyncConnectionPool[Any]) -> None:
        self._pool = pool

    def for_call(self) -> AbstractAsyncContextManager[AsyncConnection[Any]]:
        return self._pool.connection()


@dataclass
class _Shared:
    connection: AsyncConnection[Any] | None = None
    turn: AsyncLock = field(default_factory=AsyncLock)


class AsyncOwned(AsyncSource):
    """Connections that the store opens itself: one for the calls of each process, and one for each job."""

    def __init__(self, address: Address) -> None:
        self._address, self._is_closed = address, False
        # After a fork the parent's stays here untouched, since even closing it would end the parent's session.
        self._of_process: dict[int, _Shared] = {}

    @asynccontextmanager
    async def for_call(self) -> AsyncIterator[AsyncConnection[Any]]:
        shared = self._of_process.get(os.getpid()) or self._of_process.setdefault(os.getpid(), _Shared())
        try:
            async with shared.turn:
                if self._is_closed or shared.connection is None or shared.connection.closed:
                    shared.connection = await self._connect()
                yield shared.connection
        finally:
            if self._is_closed:
                await self.close()

    @asynccontextmanager
    async def for_job(self) -> AsyncIterator[AsyncConnection[Any]]:
        async with await self._connect() as connection:
            yield connection

    async def address(self) -> Address:
        return self._address

    async def close(self) -> None:
        self._is_closed = True
        # A running call closes it at its end. Otherwise that call could read the reply of the next connection opened.
        if (shared := self._of_process.get(os.getpid())) and shared.connection and not shared.turn.locked():
            await shared.connection.close()

    async def _connect(self) -> AsyncConnection[Any]:
        if self._is_closed:
            raise Unavailable("The store is closed; connect again.")
        try:
            return await async_connect(self._address)
        except OperationalError:
            if not await async_call(self._address.revive):
                raise
        return await async_connect(self._address)
