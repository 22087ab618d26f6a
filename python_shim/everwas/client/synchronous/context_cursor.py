# Generated from ../asynchronous by `make generate`; do not edit.
"""Sending the context along with an application's own statements on psycopg, such as those of its ORM.

The context is set for one statement, inside its transaction, and put back afterwards. Nothing is remembered about a
connection, so no savepoint, pool or pooler can pass it on to another statement.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, Self

from psycopg import ClientCursor, Connection, Cursor, DatabaseError, Pipeline
from psycopg.pq import TransactionStatus

from everwas.client import context
from everwas.client.past.blocks import refuse_write
from everwas.client.running import commits_by_itself, is_in_pipeline
from everwas.client.statements import may_write

_FAILED = (TransactionStatus.INERROR, TransactionStatus.UNKNOWN)


class ContextCursor(Cursor[Any]):
    @staticmethod
    def use_on(connection: Connection[Any]) -> None:
        """The connection's cursors keep what their own class does."""
        theirs: type = connection.cursor_factory
        connection.cursor_factory = _with_ours(theirs)

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        connection = self.connection
        if not (members := _context_for(query, connection)):
            return super().execute(query, params, **options)
        can_join = not is_in_pipeline(connection)
        if can_join and isinstance(self, ClientCursor):
            # One text, and so one round trip. In autocommit it is also one transaction.
            statements = [self.mogrify(context.SET, [members]), self.mogrify(query, params)]
            statements += [] if commits_by_itself(connection) else [context.PUT_BACK]
            super().execute("\n;".join(statements), **options)
            self.nextset()
            return self
        # Only a text without parameters can be several statements, which a pipeline would refuse.
        with _with_context(connection, members, pipelined=can_join and bool(params) and Pipeline.is_supported()):
            return super().execute(query, params, **options)

    def executemany(self, query: Any, *arguments: Any, **options: Any) -> None:
        with _with_context(self.connection, _context_for(query, self.connection)):
            super().executemany(query, *arguments, **options)

    @contextmanager
    def copy(self, statement: Any, *arguments: Any, **options: Any) -> Iterator[Any]:
        refuse_write()
        members = _context_for(statement, self.connection)
        with _with_context(self.connection, members), super().copy(statement, *arguments, **options) as copy:
            yield copy


@cache
def _with_ours(theirs: type) -> type:
    return theirs if issubclass(theirs, ContextCursor) else type(theirs.__name__, (ContextCursor, theirs), {})


def _context_for(statement: Any, connection: Connection[Any]) -> str | None:
    return context.current() if may_write(statement, connection) else None


@contextmanager
def _with_context(connection: Connection[Any], members: str | None, pipelined: bool = False) -> Iterator[None]:
    if not members:
        yield
    elif commits_by_itself(connection):
        # In autocommit, all that a pipeline sends is one transaction.
        with connection.pipeline() if pipelined else connection.transaction():
            _send(connection, context.SET, members)
            yield
    else:
        with connection.pipeline() if pipelined else nullcontext():
            _send(connection, context.SET, members)
            has_failed_there = False
            try:
                yield
            except DatabaseError as error:
                has_failed_there = error.sqlstate is not None
                raise
            finally:
                # After an error of the server's, the rollback puts it back.
                if not has_failed_there and connection.pgconn.transaction_status not in _FAILED:
                    _send(connection, context.PUT_BACK)


def _send(connection: Connection[Any], statement: Any, *arguments: str) -> None:
    Cursor(connection).execute(statement, arguments, prepare=False)
