# Generated from ../asynchronous by `make generate`; do not edit.
"""Running calls on a store's connections."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from psycopg import Connection, Cursor
from psycopg.rows import tuple_row
from psycopg_pool import ConnectionPool

from everwas.client import adapters, store_format
from everwas.client.calls import Call, Row, T, statement
from everwas.client.errors import Error, Invalid, translated
from everwas.client.running import commits_by_itself, forwarding_notices, is_in_pipeline
from everwas.client.synchronous.connections import Lent, Pooled, Source


class Runner:
    def __init__(self, connection: Connection[Any] | ConnectionPool[Any] | Source, *, any_format: bool = False) -> None:
        """With `any_format`, a store that needs an upgrade is opened too, to be checked, mended or exported."""
        self._source = _source_of(connection)
        self._format_check: Call[None] | None = store_format.check(any_format)
        self._check_format()

    def _check_format(self) -> None:
        if (check := self._format_check) is None:
            return
        with translated(), store_format.checked():
            # The transaction block leaves a lent connection as it was, also after an error.
            with self._source.for_call() as connection, connection.transaction():
                check.decode(self._fetch(connection, check))
        self._format_check = None

    def _run(self, call: Call[T]) -> T:
        self._check_format()
        with translated():
            borrowed = self._source.for_job() if call.commits else self._source.for_call()
            with borrowed as connection, self._guarded(connection, call):
                rows = self._fetch(connection, call)
        # Decoding may raise a rejection, and a pool must still commit what was saved before it.
        return call.decode(rows)

    @contextmanager
    def _job(self) -> Iterator[Connection[Any]]:
        self._check_format()
        with translated():
            with self._source.for_job() as connection:
                if is_in_pipeline(connection):
                    raise Invalid("This streams its rows, which a connection cannot do inside a pipeline.")
                yield connection

    @contextmanager
    def _guarded(self, connection: Connection[Any], call: Call[Any]) -> Iterator[None]:
        """What a call needs around it, given the state of its connection."""
        if is_in_pipeline(connection):
            # Only then is that state known.
            self._fetch(connection, statement("SELECT"))
        if commits_by_itself(connection):
            with connection.transaction() if call.needs_transaction else nullcontext():
                yield
        elif call.commits:
            raise Invalid("This commits as it goes, so it needs a connection in autocommit, outside any transaction.")
        elif not self._source.is_lent:
            yield
        else:
            # An error aborts a transaction, whose COMMIT then rolls back without a word. A problem must not.
            self._fetch(connection, statement("SAVEPOINT everwas"))
            try:
                with translated():
                    yield
            except Error:
                if not connection.closed:
                    self._fetch(connection, statement("ROLLBACK TO everwas"))
                    self._fetch(connection, statement("RELEASE everwas"))
                raise
            self._fetch(connection, statement("RELEASE everwas"))

    def _fetch(self, connection: Connection[Any], call: Call[Any]) -> list[Row]:
        with forwarding_notices(call, connection):
            with Cursor(connection, row_factory=tuple_row) as cursor:
                adapters.register(cursor.adapters)
                # Leaving an inner pipeline waits for the results, and ends the state that an error leaves.
                with connection.pipeline() if is_in_pipeline(connection) else nullcontext():
                    cursor.execute(call.query, call.arguments, prepare=False, binary=True)
                return cursor.fetchall() if cursor.description else []


def _source_of(given: Connection[Any] | ConnectionPool[Any] | Source) -> Source:
    if isinstance(given, Source):
        return given
    return Pooled(given) if isinstance(given, ConnectionPool) else Lent(given)
