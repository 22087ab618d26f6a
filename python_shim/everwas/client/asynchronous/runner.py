"""Running calls on a store's connections."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from psycopg import AsyncConnection, AsyncCursor
from psycopg.rows import tuple_row
from psycopg_pool import AsyncConnectionPool

from everwas.client import adapters, store_format
from everwas.client.asynchronous.connections import AsyncLent, AsyncPooled, AsyncSource
from everwas.client.calls import Call, Row, T
from everwas.client.errors import translated
from everwas.client.running import running


class AsyncRunner:
    def __init__(
        self, connection: AsyncConnection[Any] | AsyncConnectionPool[Any] | AsyncSource, *, any_format: bool = False
    ) -> None:
        """With `any_format`, a store that needs an upgrade is opened too, to be checked, mended or exported."""
        self._source = _source_of(connection)
        self._format_check: Call[None] | None = store_format.check(any_format)
        # Only when synchronous: self._check_format()

    async def _check_format(self) -> None:
        if (check := self._format_check) is None:
            return
        with translated(), store_format.checked():
            # The transaction block leaves a lent connection as it was, also after an error.
            async with self._source.for_call() as connection, connection.transaction():
                check.decode(await self._fetch(connection, check))
        self._format_check = None

    async def _run(self, call: Call[T]) -> T:
        await self._check_format()
        with translated():
            async with self._source.for_call() as connection:
                rows = await self._fetch(connection, call)
        # Decoding may raise a rejection, and a pool must still commit what was saved before it.
        return call.decode(rows)

    @asynccontextmanager
    async def _job(self) -> AsyncIterator[AsyncConnection[Any]]:
        await self._check_format()
        with translated():
            async with self._source.for_job() as connection:
                yield connection

    async def _fetch(self, connection: AsyncConnection[Any], call: Call[Any]) -> list[Row]:
        with running(call, connection):
            async with AsyncCursor(connection, row_factory=tuple_row) as cursor:
                adapters.register(cursor.adapters)
                await cursor.execute(call.query, call.arguments, prepare=False, binary=True)
                return await cursor.fetchall()


def _source_of(given: AsyncConnection[Any] | AsyncConnectionPool[Any] | AsyncSource) -> AsyncSource:
    if isinstance(given, AsyncSource):
        return given
    return AsyncPooled(given) if isinstance(given, AsyncConnectionPool) else AsyncLent(given)
