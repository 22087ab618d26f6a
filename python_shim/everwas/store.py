"""The synchronous client."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Concatenate, ParamSpec, Self
from uuid import uuid4

import psycopg
from psycopg.rows import scalar_row, tuple_row
from psycopg_pool import ConnectionPool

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


def _method(build: Callable[P, Call[T]]) -> Callable[Concatenate["Store", P], T]:
    @functools.wraps(build)
    def method(store: "Store", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return store._run(build(*args, **kwargs))

    return method


def _iterator(build: Callable[P, Call[Page[T]]]) -> Callable[Concatenate["Store", P], Iterator[T]]:
    @functools.wraps(build)
    def method(store: "Store", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        call: Call[Page[T]] | None = build(*args, **kwargs)
        while call:
            page = store._run(call)
            yield from page.rows
            call = page.following

    return method


def connect(target: Target = None) -> "Store":
    """Open the store at a DSN or in a folder; by default $EVERWAS_DB, then the user's data folder."""
    return _ConnectedStore(ready_dsn(target))


class Store:
    """A store, reached through the application's own connection or pool, and in its transaction."""

    def __init__(self, connection: psycopg.Connection[Any] | ConnectionPool[Any]) -> None:
        self._source = connection
        # The transaction block leaves a lent connection as it was, also after an error.
        with self._connection() as lent, store_format.checked(), lent.transaction():
            _execute(lent, store_format.CHECK)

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

    def batch(self) -> Batch[list[Receipt]]:
        """Start a list of versions with fresh ids, to be submitted together."""
        return Batch(self.submit)

    def follow_changes(self, after: int = 0, *, poll_seconds: float = POLL_SECONDS) -> Iterator[Change]:
        """Yield changes for ever, on a connection of its own, which it opens again after a server restart."""
        with self._connection() as connection:
            address, outage = address_of(connection), Outage()
        while True:
            try:
                with translated(), psycopg.connect(address, **OWN_CONNECTION) as own:
                    own.execute(LISTEN)
                    follower = Store(own)
                    while True:
                        for change in follower.changes(after):
                            after = change.seq
                            yield change
                        for _ in own.notifies(timeout=poll_seconds, stop_after=1):
                            pass
            except Unavailable as error:
                outage.note(error)
                time.sleep(poll_seconds)

    def export(self) -> Iterator[str]:
        """Yield the whole store, from one snapshot, as lines of JSON without their line ends."""
        with (
            self._connection() as connection,
            connection.transaction(),
            psycopg.ServerCursor(connection, f"everwas_{uuid4().hex}", row_factory=scalar_row) as cursor,
            # An export that is abandoned must not roll back what the caller wrote meanwhile.
            suppress(GeneratorExit),
        ):
            yield from cursor.execute(upkeep.EXPORT)

    def restore(self, lines: Iterable[str]) -> dict[str, int]:
        """Load an export into an empty store, all or nothing, and return its counts."""
        with self._connection() as connection:
            # Outside autocommit this statement opens the application's transaction, which the block then joins.
            _execute(connection, upkeep.format_version())
            with connection.transaction(), psycopg.Cursor(connection) as cursor:
                cursor.execute(upkeep.RESTORE_TABLE, prepare=False)
                with cursor.copy(upkeep.RESTORE_COPY) as copy:
                    for line in lines:
                        copy.write_row((line,))
                counts = _execute(connection, upkeep.RESTORE)
                cursor.execute(upkeep.RESTORE_CLEAN_UP, prepare=False)
                return counts

    def close(self) -> None:
        """Close the connection that `connect` opened. A lent one stays open."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, call: Call[T]) -> T:
        with self._connection() as connection:
            rows = _fetch(connection, call)
        # Decoding may raise a rejection, and a pool must still commit what was saved before it.
        return call.decode(rows)

    @contextmanager
    def _connection(self) -> Iterator[psycopg.Connection[Any]]:
        with translated():
            if isinstance(self._source, ConnectionPool):
                with self._source.connection() as connection:
                    yield connection
            else:
                yield self._source


class _ConnectedStore(Store):
    """A store with a connection of its own. The call after one that lost it opens another."""

    _source: psycopg.Connection[Any]

    def __init__(self, dsn: str) -> None:
        self._dsn = dsn
        with translated():
            connection = psycopg.connect(dsn, **OWN_CONNECTION)
        try:
            super().__init__(connection)
        except BaseException:
            connection.close()
            raise

    def export(self) -> Iterator[str]:
        # On another connection, so that calls made meanwhile still commit by themselves.
        with _ConnectedStore(self._dsn) as other:
            yield from Store.export(other)

    def close(self) -> None:
        self._source.close()

    @contextmanager
    def _connection(self) -> Iterator[psycopg.Connection[Any]]:
        with translated():
            if self._source.broken:
                self._source = psycopg.connect(self._dsn, **OWN_CONNECTION)
            yield self._source


def _fetch(connection: psycopg.Connection[Any], call: Call[Any]) -> list[tuple[Any, ...]]:
    with running(call, connection), psycopg.Cursor(connection, row_factory=tuple_row) as cursor:
        adapters.register(cursor.adapters)
        return cursor.execute(call.query, call.arguments, prepare=False, binary=True).fetchall()


def _execute(connection: psycopg.Connection[Any], call: Call[T]) -> T:
    return call.decode(_fetch(connection, call))
