"""Sending the context along with an application's own statements on psycopg, such as those of its ORM.

The context is set for one statement, inside its transaction, and put back afterwards. Nothing is remembered about a
connection, so no savepoint, pool or pooler can pass it on to another statement.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import cache
from typing import Any, Self

from psycopg import AsyncClientCursor, AsyncConnection, AsyncCursor, DatabaseError, Pipeline
from psycopg.pq import TransactionStatus

from everwas.client import context
from everwas.client.past.blocks import refuse_write
from everwas.client.running import commits_by_itself, is_in_pipeline
from everwas.client.statements import may_write

_FAILED = (TransactionStatus.INERROR, TransactionStatus.UNKNOWN)


class AsyncContextCursor(AsyncCursor[Any]):
    @staticmethod
    def use_on(connection: AsyncConnection[Any]) -> None:
        """The connection's cursors keep what their own class does."""
        theirs: type = connection.cursor_factory
        connection.cursor_factory = _with_ours(theirs)

    async def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        connection = self.connection
        if not (members := _context_for(query, connection)):
            return await super().execute(query, params, **options)
        can_join = not is_in_pipeline(connection)
        if can_join and isinstance(self, AsyncClientCursor):
            # One text, and so one round trip. In autocommit it is also one transaction.
            statements = [self.mogrify(context.SET, [members]), self.mogrify(query, params)]
            statements += [] if commits_by_itself(connection) else [context.PUT_BACK]
            await super().execute("\n;".join(statements), **options)
            self.nextset()
            return self
        # Only a text without parameters can be several statements, which a pipeline would refuse.
        async with _with_context(connection, members, pipelined=can_join and bool(params) and Pipeline.is_supported()):
            return await super().execute(query, params, **options)

    async def executemany(self, query: Any, *arguments: Any, **options: Any) -> None:
        async with _with_context(self.connection, _context_for(query, self.connection)):
            await super().executemany(query, *arguments, **options)

    @asynccontextmanager
    async def copy(self, statement: Any, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        refuse_write()
        members = _context_for(statement, self.connection)
        async with _with_context(self.connection, members), super().copy(statement, *arguments, **options) as copy:
            yield copy


@cache
def _with_ours(theirs: type) -> type:
    return theirs if issubclass(theirs, AsyncContextCursor) else type(theirs.__name__, (AsyncContextCursor, theirs), {})


def _context_for(statement: Any, connection: AsyncConnection[Any]) -> str | None:
    return context.current() if may_write(statement, connection) else None


@asynccontextmanager
async def _with_context(
    connection: AsyncConnection[Any], members: str | None, pipelined: bool = False
) -> AsyncIterator[None]:
    if not members:
        yield
    elif commits_by_itself(connection):
        # In autocommit, all that a pipeline sends is one transaction.
        async with connection.pipeline() if pipelined else connection.transaction():
            await _send(connection, context.SET, members)
            yield
    else:
        async with connection.pipeline() if pipelined else nullcontext():
            await _send(connection, context.SET, members)
            has_failed_there = False
            try:
                yield
            except DatabaseError as error:
                has_failed_there = error.sqlstate is not None
                raise
            finally:
                # After an error of the server's, the rollback puts it back.
                if not has_failed_there and connection.pgconn.transaction_status not in _FAILED:
                    await _send(connection, context.PUT_BACK)


async def _send(connection: AsyncConnection[Any], statement: Any, *arguments: str) -> None:
    await AsyncCursor(connection).execute(statement, arguments, prepare=False)
