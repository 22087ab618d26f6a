"""Running calls on a store's connections."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Any

from psycopg import AsyncConnection, AsyncCursor
from psycopg.rows import tuple_row
from psycopg_pool import AsyncConnectionPool

from everwas.client import adapters, store_format
from everwas.client.asynchronous.connections import AsyncLent, AsyncPooled, AsyncSource
from everwas.client.calls import Call, Row, T, statement
from everwas.client.errors import Error, Invalid, translated
from everwas.client.running import commits_by_itself, forwarding_notices, is_in_pipeline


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
            borrowed = self._source.for_job() if call.commits else self._source.for_call()
            async with borrowed as connection, self._guarded(connection, call):
                rows = await self._fetch(connection, call)
        # Decoding may raise a rejection, and a pool must still commit what was saved before it.
        return call.decode(rows)

    @asynccontextmanager
    async def _job(self) -> AsyncIterator[AsyncConnection[Any]]:
        await self._check_format()
        with translated():
            async with self._source.for_job() as connection:
                if is_in_pipeline(connection):
                    raise Invalid("This streams its rows, which a connection cannot do inside a pipeline.")
                yield connection

    @asynccontextmanager
    async def _guarded(self, connection: AsyncConnection[Any], call: Call[Any]) -> AsyncIterator[None]:
        """What a call needs around it, given the state of its connection."""
        if is_in_pipeline(connection):
            # Only then is that state known.
            await self._fetch(connection, statement("SELECT"))
        if commits_by_itself(connection):
            async with connection.transaction() if call.needs_transaction else nullcontext():
                yield
        elif call.commits:
            raise Invalid("This commits as it goes, so it needs a connection in autocommit, outside any transaction.")
        elif not self._source.is_lent:
            yield
        else:
            # An error aborts a transaction, whose COMMIT then rolls back without a word. A problem must not.
            await self._fetch(connection, statement("SAVEPOINT everwas"))
            try:
                with translated():
                    yield
            except Error:
                if not connection.closed:
                    await self._fetch(connection, statement("ROLLBACK TO everwas"))
                    await self._fetch(connection, statement("RELEASE everwas"))
                raise
            await self._fetch(connection, statement("RELEASE everwas"))

    async def _fetch(self, connection: AsyncConnection[Any], call: Call[Any]) -> list[Row]:
        with forwarding_notices(call, connection):
            async with AsyncCursor(connection, row_factory=tuple_row) as cursor:
                adapters.register(cursor.adapters)
                # Leaving an inner pipeline waits for the results, and ends the state that an error leaves.
                async with connection.pipeline() if is_in_pipeline(connection) else nullcontext():
                    await cursor.execute(call.query, call.arguments, prepare=False, binary=True)
                return await cursor.fetchall() if cursor.description else []


def _source_of(given: AsyncConnection[Any] | AsyncConnectionPool[Any] | AsyncSource) -> AsyncSource:
    if isinstance(given, AsyncSource):
        return given
    return AsyncPooled(given) if isinstance(given, AsyncConnectionPool) else AsyncLent(given)
