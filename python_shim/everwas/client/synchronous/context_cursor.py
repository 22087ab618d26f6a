# Generated from ../asynchronous by `make generate`; do not edit.
"""Sending the context along with an application's own statements, such as those of its ORM.

The context is set for one statement, inside its transaction, and put back afterwards. Nothing is remembered about a
connection, so no savepoint, pool or pooler can pass it on to another statement.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Self

from psycopg import Connection, Cursor
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from everwas.client import context
from everwas.client.running import commits_by_itself
from everwas.client.statements import may_write


class ContextCursor(Cursor[Any]):
    @staticmethod
    def use_on(connection: Connection[Any]) -> None:
        """The connection's cursors keep what their own class does."""
        theirs: type = connection.cursor_factory
        connection.cursor_factory = _with_ours(theirs)

    def execute(self, query: Any, *arguments: Any, **options: Any) -> Self:
        with _with_context(self.connection, query):
            return super().execute(query, *arguments, **options)

    def executemany(self, query: Any, *arguments: Any, **options: Any) -> None:
        with _with_context(self.connection, query):
            super().executemany(query, *arguments, **options)

    @contextmanager
    def copy(self, statement: Any, *arguments: Any, **options: Any) -> Iterator[Any]:
        with _with_context(self.connection, statement), super().copy(statement, *arguments, **options) as copy:
            yield copy


@cache
def _with_ours(theirs: type) -> type:
    return theirs if issubclass(theirs, ContextCursor) else type(theirs.__name__, (ContextCursor, theirs), {})


@contextmanager
def _with_context(connection: Connection[Any], statement: Any) -> Iterator[None]:
    members = may_write(statement, connection) and context.current()
    if not members:
        yield
    elif commits_by_itself(connection):
        with connection.transaction():
            _swap(connection, members)
            yield
    else:
        outer = _swap(connection, members)
        try:
            yield
        finally:
            # After an error of the server's, the rollback puts it back.
            if connection.pgconn.transaction_status not in (TransactionStatus.INERROR, TransactionStatus.UNKNOWN):
                _swap(connection, outer)


def _swap(connection: Connection[Any], members: str) -> str:
    with Cursor(connection, row_factory=tuple_row) as cursor:
        cursor.execute(context.SWAP, [members], prepare=False)
        [(outer, _)] = cursor.fetchall()
    return outer or ""
