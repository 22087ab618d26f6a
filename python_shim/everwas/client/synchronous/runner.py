# Generated from ../asynchronous by `make generate`; do not edit.
"""Running calls on a store's connections."""

import copy
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, LiteralString, Self, cast
from uuid import uuid4

from psycopg import Connection, Cursor, DatabaseError, ServerCursor
from psycopg.rows import scalar_row, tuple_row

from everwas.client import adapters, context, store_format
from everwas.client.calls import Call, Row, T, statement
from everwas.client.errors import Invalid, translated
from everwas.client.past.blocks import refuse_write
from everwas.client.running import commits_by_itself, forwarding_notices, is_in_pipeline, is_in_transaction
from everwas.client.synchronous.connections import Framework, source_of, turn_on
from everwas.client.twins import call_early


class Runner:
    _refusal: Invalid | None = None

    def __init__(self, connection: Any, *, decimals: bool = False, any_format: bool = False) -> None:
        """`connection` is psycopg's, or a pool of those, or a connection or session of SQLAlchemy's or Django's.

        With `decimals`, every fraction is read as a Decimal. With `any_format`, a store that needs an upgrade is
        opened too, to be checked, mended or exported.
        """
        self._source, self._decimals = source_of(connection), decimals
        self._format_check: Call[None] | None = store_format.check(any_format)
        # A framework's first call does it instead, because asking would begin its transaction.
        if not isinstance(self._source, Framework):
            call_early(self._check_format)

    def _exact_twin(self, connection: Any) -> Self:
        """A store on the same database, whose format is known, that reads fractions as Decimals."""
        twin = copy.copy(self)
        twin._source, twin._decimals, twin._format_check = source_of(connection), True, None
        return twin

    def _refusing(self, refusal: Invalid | None) -> Self:
        """A store that takes each write back and raises this. A problem of the database's own then comes first."""
        if refusal is None:
            return self
        twin = copy.copy(self)
        twin._refusal = refusal
        return twin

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
            with borrowed as connection, turn_on(connection), self._guarded(connection, call):
                outer = call.context and self._swap_context(connection, call.context)
                rows = self._fetch(connection, call)
                if self._refusal:
                    raise self._refusal
                if call.context and self._source.is_lent:
                    self._swap_context(connection, outer)
        # Decoding may raise a rejection, and a pool must still commit what was saved before it.
        return call.decode(rows)

    def _write(self, call: Call[T]) -> T:
        refuse_write()
        if members := context.current():
            call = replace(call, context=members, needs_transaction=True)
        with translated():
            self._source.before_write()
        return self._run(call)

    def _swap_context(self, connection: Connection[Any], members: str | None) -> str | None:
        """Set the context until the transaction ends, and return the one that it replaces."""
        [(outer, _)] = self._fetch(connection, Call(context.SWAP, [members or ""], list))
        return cast(str | None, outer)

    @contextmanager
    def _job(self) -> Iterator[Connection[Any]]:
        self._check_format()
        with translated():
            with self._source.for_job() as connection:
                if is_in_pipeline(connection):
                    raise Invalid("This streams its rows, which a connection cannot do inside a pipeline.")
                yield connection

    def _streamed(self, query: LiteralString, arguments: list[Any], at_once: int) -> Generator[str, None, None]:
        """The texts that a query gives, from one snapshot."""
        with self._job() as connection:

            @contextmanager
            def step() -> Iterator[None]:
                """Others may write between the steps, and an export that fails or is abandoned must not undo that."""
                with turn_on(connection), connection.transaction() if self._source.is_lent else nullcontext():
                    yield

            opened = ExitStack()
            try:
                with turn_on(connection):
                    opened.enter_context(connection.transaction())
                cursor = ServerCursor(connection, f"everwas_{uuid4().hex}", row_factory=scalar_row)
                opened.enter_context(cursor)
                with step():
                    cursor.execute(query, arguments)
                while True:
                    with step():
                        lines = cursor.fetchmany(at_once)
                    if not lines:
                        return
                    for line in lines:
                        yield line
            finally:
                with turn_on(connection):
                    opened.close()

    @contextmanager
    def _guarded(self, connection: Connection[Any], call: Call[Any]) -> Iterator[None]:
        """What a call needs around it, given the state of its connection."""
        if is_in_pipeline(connection):
            # Only then is that state known.
            self._fetch(connection, statement("SELECT"))
        if commits_by_itself(connection):
            with connection.transaction() if call.needs_transaction or self._refusal else nullcontext():
                yield
        elif call.commits:
            raise Invalid("This commits as it goes, so it needs a connection in autocommit, outside any transaction.")
        elif not self._source.is_lent:
            yield
        else:
            # An error aborts a transaction, whose COMMIT then rolls back without a word. A problem must not,
            # and a cancelled task must not leave its context behind.
            self._fetch(connection, statement("SAVEPOINT everwas"))
            try:
                with translated():
                    yield
            except BaseException as error:
                if not isinstance(error, DatabaseError) and is_in_transaction(connection):
                    self._fetch(connection, statement("ROLLBACK TO everwas"))
                    self._fetch(connection, statement("RELEASE everwas"))
                raise
            self._fetch(connection, statement("RELEASE everwas"))

    def _fetch(self, connection: Connection[Any], call: Call[Any]) -> list[Row]:
        with forwarding_notices(call, connection):
            with Cursor(connection, row_factory=tuple_row) as cursor:
                adapters.register(cursor.adapters, self._decimals)
                # Leaving an inner pipeline waits for the results, and ends the state that an error leaves.
                with connection.pipeline() if is_in_pipeline(connection) else nullcontext():
                    cursor.execute(call.query, call.arguments, prepare=False, binary=not call.has_any_columns)
                if call.has_any_columns:
                    names = [column.name for column in cursor.description or []]
                    return [tuple(zip(names, row, strict=True)) for row in cursor.fetchall()]
                return cursor.fetchall() if cursor.description else []
