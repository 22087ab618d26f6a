"""The client for asyncio. It runs the same calls as `Store`, and only its I/O differs."""

import asyncio
import functools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, Concatenate, ParamSpec, Self
from uuid import uuid4

import psycopg
from psycopg.rows import scalar_row, tuple_row
from psycopg_pool import AsyncConnectionPool

from everwas import adapters, store_format
from everwas.batch import Batch
from everwas.calls import reads, upkeep, writes
from everwas.calls.call import Call, Page, T
from everwas.calls.running import LISTEN, OWN_CONNECTION, POLL_SECONDS, Outage, address_of, running
from everwas.errors import Unavailable, translated
from everwas.install import ready_dsn
from everwas.results import Change, Receipt
from everwas.target import Target

P = ParamSpec("P")


def _method(build: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncStore", P], Coroutine[Any, Any, T]]:
    @functools.wraps(build)
    async def method(store: "AsyncStore", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await store._run(build(*args, **kwargs))

    return method


def _iterator(build: Callable[P, Call[Page[T]]]) -> Callable[Concatenate["AsyncStore", P], AsyncIterator[T]]:
    @functools.wraps(build)
    async def method(store: "AsyncStore", /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        call: Call[Page[T]] | None = build(*args, **kwargs)
        while call:
            page = await store._run(call)
            for row in page.rows:
                yield row
            call = page.following

    return method


async def connect_async(target: Target = None) -> "AsyncStore":
    """Like `connect`, for asyncio."""
    dsn = await asyncio.to_thread(ready_dsn, target)
    with translated():
        store = _ConnectedStore(await psycopg.AsyncConnection.connect(dsn, **OWN_CONNECTION), dsn)
    try:
        await store.format_version()
    except BaseException:
        await store.close()
        raise
    return store


class AsyncStore:
    """Like `Store`, for asyncio. It checks the store's format at its first call."""

    def __init__(self, connection: psycopg.AsyncConnection[Any] | AsyncConnectionPool[Any]) -> None:
        self._source = connection
        self._is_checked = False
        self._checking = asyncio.Lock()

    submit = _method(writes.submit)
    new_id = _method(writes.new_id)
    define_type = _method(writes.define_type)
    create_entity = _method(writes.create_entity)
    update_entity = _method(writes.update_entity)
    observe = _method(writes.observe)
    delete_entity = _method(writes.delete_entity)
    get_version = _method(reads.get_version)
    get_entity = _method(reads.get_entity)
    list_versions = _iterator(reads.list_versions)
    list_entities = _iterator(reads.list_entities)
    list_observations = _iterator(reads.list_observations)
    list_referrers = _iterator(reads.list_referrers)
    changes = _iterator(reads.changes)
    trace = _method(reads.trace)
    summarize = _method(reads.summarize)
    view_sql = _method(reads.view_sql)
    format_version = _method(upkeep.format_version)
    last_breaking_step = _method(upkeep.last_breaking_step)
    verify = _method(upkeep.verify)
    stats = _method(upkeep.stats)
    rebuild = _method(upkeep.rebuild)
    forget = _method(upkeep.forget)
    retire_field = _method(upkeep.retire_field)

    def batch(self) -> Batch[Coroutine[Any, Any, list[Receipt]]]:
        """Like `Store.batch`; await its `submit`."""
        return Batch(self.submit)

    async def follow_changes(self, after: int = 0, *, poll_seconds: float = POLL_SECONDS) -> AsyncIterator[Change]:
        """Like `Store.follow_changes`."""
        async with self._connection() as connection:
            address, outage = address_of(connection), Outage()
        while True:
            try:
                with translated():
                    async with await psycopg.AsyncConnection.connect(address, **OWN_CONNECTION) as own:
                        await own.execute(LISTEN)
                        follower = AsyncStore(own)
                        while True:
                            async for change in follower.changes(after):
                                after = change.seq
                                yield change
                            async for _ in own.notifies(timeout=poll_seconds, stop_after=1):
                                pass
            except Unavailable as error:
                outage.note(error)
                await asyncio.sleep(poll_seconds)

    async def export(self) -> AsyncIterator[str]:
        """Like `Store.export`."""
        async with (
            self._connection() as connection,
            connection.transaction(),
            psycopg.AsyncServerCursor(connection, f"everwas_{uuid4().hex}", row_factory=scalar_row) as cursor,
        ):
            with suppress(GeneratorExit):
                async for line in await cursor.execute(upkeep.EXPORT):
                    yield line

    async def restore(self, lines: Iterable[str] | AsyncIterable[str]) -> dict[str, int]:
        """Like `Store.restore`."""
        async with self._connection() as connection:
            await _fetch(connection, upkeep.format_version())
            async with connection.transaction(), psycopg.AsyncCursor(connection) as cursor:
                await cursor.execute(upkeep.RESTORE_TABLE, prepare=False)
                async with cursor.copy(upkeep.RESTORE_COPY) as copy:
                    if isinstance(lines, AsyncIterable):
                        async for line in lines:
                            await copy.write_row((line,))
                    else:
                        for line in lines:
                            await copy.write_row((line,))
                counts = upkeep.RESTORE.decode(await _fetch(connection, upkeep.RESTORE))
                await cursor.execute(upkeep.RESTORE_CLEAN_UP, prepare=False)
                return counts

    async def close(self) -> None:
        """Close the connection that `connect_async` opened. A lent one stays open."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _run(self, call: Call[T]) -> T:
        async with self._connection() as connection:
            rows = await _fetch(connection, call)
        return call.decode(rows)

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
        with translated():
            async with self._borrowed() as connection:
                async with self._checking:
                    if not self._is_checked:
                        with store_format.checked():
                            async with connection.transaction():
                                store_format.CHECK.decode(await _fetch(connection, store_format.CHECK))
                        self._is_checked = True
                yield connection

    @asynccontextmanager
    async def _borrowed(self) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
        if isinstance(self._source, AsyncConnectionPool):
            async with self._source.connection() as connection:
                yield connection
        else:
            yield self._source


class _ConnectedStore(AsyncStore):
    _source: psycopg.AsyncConnection[Any]

    def __init__(self, connection: psycopg.AsyncConnection[Any], dsn: str) -> None:
        super().__init__(connection)
        self._dsn = dsn

    async def export(self) -> AsyncIterator[str]:
        async with await connect_async(self._dsn) as other:
            async for line in AsyncStore.export(other):
                yield line

    async def close(self) -> None:
        await self._source.close()

    @asynccontextmanager
    async def _borrowed(self) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
        if self._source.broken:
            self._source = await psycopg.AsyncConnection.connect(self._dsn, **OWN_CONNECTION)
        yield self._source


async def _fetch(connection: psycopg.AsyncConnection[Any], call: Call[Any]) -> list[tuple[Any, ...]]:
    with running(call, connection):
        async with psycopg.AsyncCursor(connection, row_factory=tuple_row) as cursor:
            adapters.register(cursor.adapters)
            await cursor.execute(call.query, call.arguments, prepare=False, binary=True)
            return await cursor.fetchall()
