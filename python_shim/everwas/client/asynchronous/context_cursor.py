"""Sending the context along with an application's own statements, such as those of its ORM.

The context is set for one statement, inside its transaction, and put back afterwards. Nothing is remembered about a
connection, so no savepoint, pool or pooler can pass it on to another statement.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, Self

from psycopg import AsyncConnection, AsyncCursor
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from everwas.client import context
from everwas.client.running import commits_by_itself
from everwas.client.statements import may_write


class AsyncContextCursor(AsyncCursor[Any]):
    @staticmethod
    def use_on(connection: AsyncConnection[Any]) -> None:
        """The connection's cursors keep what their own class does."""
        theirs: type = connection.cursor_factory
        connection.cursor_factory = _with_ours(theirs)

    async def execute(self, query: Any, *arguments: Any, **options: Any) -> Self:
        async with _with_context(self.connection, query):
            return await super().execute(query, *arguments, **options)

    async def executemany(self, query: Any, *arguments: Any, **options: Any) -> None:
        async with _with_context(self.connection, query):
            await super().executemany(query, *arguments, **options)

    @asynccontextmanager
    async def copy(self, statement: Any, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        async with _with_context(self.connection, statement), super().copy(statement, *arguments, **options) as copy:
            yield copy


@cache
def _with_ours(theirs: type) -> type:
    return theirs if issubclass(theirs, AsyncContextCursor) else type(theirs.__name__, (AsyncContextCursor, theirs), {})


@asynccontextmanager
async def _with_context(connection: AsyncConnection[Any], statement: Any) -> AsyncIterator[None]:
    members = may_write(statement, connection) and context.current()
    if not members:
        yield
    elif commits_by_itself(connection):
        async with connection.transaction():
            await _swap(connection, members)
            yield
    else:
        outer = await _swap(connection, members)
        try:
            yield
        finally:
            # After an error of the server's, the rollback puts it back.
            if connection.pgconn.transaction_status not in (TransactionStatus.INERROR, TransactionStatus.UNKNOWN):
                await _swap(connection, outer)


async def _swap(connection: AsyncConnection[Any], members: str) -> str:
    async with AsyncCursor(connection, row_factory=tuple_row) as cursor:
        await cursor.execute(context.SWAP, [members], prepare=False)
        [(outer, _)] = await cursor.fetchall()
    return outer or ""
