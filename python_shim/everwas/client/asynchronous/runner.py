"""Running calls on a store's connections."""

import copy
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from typing import Any, LiteralString, Self, cast
from uuid import uuid4

from psycopg import AsyncConnection, AsyncCursor, AsyncServerCursor, DatabaseError
from psycopg.rows import scalar_row, tuple_row

from everwas.client import adapters, context, store_format
from everwas.client.asynchronous.connections import AsyncFramework, source_of, turn_on
from everwas.client.calls import Call, Row, T, statement
from everwas.client.errors import Invalid, translated
from everwas.client.past.blocks import refuse_write
from everwas.client.running import commits_by_itself, forwarding_notices, is_in_pipeline, is_in_transaction
from everwas.client.twins import async_call_early


class AsyncRunner:
    _refusal: Invalid | None = None

    def __init__(self, connection: Any, *, decimals: bool = False, any_format: bool = False) -> None:
        """`connection` is psycopg's, or a pool of those, or a connection or session of SQLAlchemy's or Django's.

        With `decimals`, every fraction is read as a Decimal. With `any_format`, a store that needs an upgrade is
        opened too, to be checked, mended or exported.
        """
        self._source, self._decimals = source_of(connection), decimals
        self._format_check: Call[None] | None = store_format.check(any_format)
        # A framework's first call does it instead, because asking would begin its transaction.
        if not isinstance(self._source, AsyncFramework):
            async_call_early(self._check_format)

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
            async with borrowed as connection, turn_on(connection), self._guarded(connection, call):
                outer = call.context and await self._swap_context(connection, call.context)
                rows = await self._fetch(connection, call)
                if self._refusal:
                    raise self._refusal
                if call.context and self._source.is_lent:
                    await self._swap_context(connection, outer)
        # Decoding may raise a rejection, and a pool must still commit what was saved before it.
        return call.decode(rows)

    async def _write(self, call: Call[T]) -> T:
        refuse_write()
        if members := context.current():
            call = replace(call, context=members, needs_transaction=True)
        with translated():
            await self._source.before_write()
        return await self._run(call)

    async def _swap_context(self, connection: AsyncConnection[Any], members: str | None) -> str | None:
        """Set the context until the transaction ends, and return the one that it replaces."""
        [(outer, _)] = await self._fetch(connection, Call(context.SWAP, [members or ""], list))
        return cast(str | None, outer)

    @asynccontextmanager
    async def _job(self) -> AsyncIterator[AsyncConnection[Any]]:
        await self._check_format()
        with translated():
            async with self._source.for_job() as connection:
                if is_in_pipeline(connection):
                    raise Invalid("This streams its rows, which a connection cannot do inside a pipeline.")
                yield connection

    async def _streamed(self, query: LiteralString, arguments: list[Any], at_once: int) -> AsyncGenerator[str, None]:
        """The texts that a query gives, from one snapshot."""
        async with self._job() as connection:

            @asynccontextmanager
            async def step() -> AsyncIterator[None]:
                """Others may write between the steps, and an export that fails or is abandoned must not undo that."""
                async with turn_on(connection), connection.transaction() if self._source.is_lent else nullcontext():
                    yield

            opened = AsyncExitStack()
            try:
                async with turn_on(connection):
                    await opened.enter_async_context(connection.transaction())
                cursor = AsyncServerCursor(connection, f"everwas_{uuid4().hex}", row_factory=scalar_row)
                await opened.enter_async_context(cursor)
                async with step():
                    await cursor.execute(query, arguments)
                while True:
                    async with step():
                        lines = await cursor.fetchmany(at_once)
                    if not lines:
                        return
                    for line in lines:
                        yield line
            finally:
                async with turn_on(connection):
                    await opened.aclose()

    @asynccontextmanager
    async def _guarded(self, connection: AsyncConnection[Any], call: Call[Any]) -> AsyncIterator[None]:
        """What a call needs around it, given the state of its connection."""
        if is_in_pipeline(connection):
            # Only then is that state known.
            await self._fetch(connection, statement("SELECT"))
        if commits_by_itself(connection):
            async with connection.transaction() if call.needs_transaction or self._refusal else nullcontext():
                yield
        elif call.commits:
            raise Invalid("This commits as it goes, so it needs a connection in autocommit, outside any transaction.")
        elif not self._source.is_lent:
            yield
        else:
            # An error aborts a transaction, whose COMMIT then rolls back without a word. A problem must not,
            # and a cancelled task must not leave its context behind.
            await self._fetch(connection, statement("SAVEPOINT everwas"))
            try:
                with translated():
                    yield
            except BaseException as error:
                if not isinstance(error, DatabaseError) and is_in_transaction(connection):
                    await self._fetch(connection, statement("ROLLBACK TO everwas"))
                    await self._fetch(connection, statement("RELEASE everwas"))
                raise
            await self._fetch(connection, statement("RELEASE everwas"))

    async def _fetch(self, connection: AsyncConnection[Any], call: Call[Any]) -> list[Row]:
        with forwarding_notices(call, connection):
            async with AsyncCursor(connection, row_factory=tuple_row) as cursor:
                adapters.register(cursor.adapters, self._decimals)
                # Leaving an inner pipeline waits for the results, and ends the state that an error leaves.
                async with connection.pipeline() if is_in_pipeline(connection) else nullcontext():
                    await cursor.execute(call.query, call.arguments, prepare=False, binary=not call.has_any_columns)
                if call.has_any_columns:
                    names = [column.name for column in cursor.description or []]
                    return [tuple(zip(names, row, strict=True)) for row in await cursor.fetchall()]
                return await cursor.fetchall() if cursor.description else []
