# Generated from ../asynchronous by `make generate`; do not edit.
"""Running calls on a store's connections."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from psycopg import Connection, Cursor
from psycopg.rows import tuple_row
from psycopg_pool import ConnectionPool

from everwas.client import adapters, store_format
from everwas.client.calls import Call, Row, T
from everwas.client.errors import translated
from everwas.client.running import running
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
            with self._source.for_call() as connection:
                rows = self._fetch(connection, call)
        # Decoding may raise a rejection, and a pool must still commit what was saved before it.
        return call.decode(rows)

    @contextmanager
    def _job(self) -> Iterator[Connection[Any]]:
        self._check_format()
        with translated():
            with self._source.for_job() as connection:
                yield connection

    def _fetch(self, connection: Connection[Any], call: Call[Any]) -> list[Row]:
        with running(call, connection):
            with Cursor(connection, row_factory=tuple_row) as cursor:
                adapters.register(cursor.adapters)
                cursor.execute(call.query, call.arguments, prepare=False, binary=True)
                return cursor.fetchall()


def _source_of(given: Connection[Any] | ConnectionPool[Any] | Source) -> Source:
    if isinstance(given, Source):
        return given
    return Pooled(given) if isinstance(given, ConnectionPool) else Lent(given)
