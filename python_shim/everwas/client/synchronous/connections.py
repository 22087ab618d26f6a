# Generated from ../asynchronous by `make generate`; do not edit.
"""Where a store's connections come from."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

from psycopg import Connection, OperationalError
from psycopg_pool import ConnectionPool

from everwas.client.connectors import connector_for
from everwas.client.errors import Unavailable
from everwas.client.running import OWN_CONNECTION, Address, address_of
from everwas.client.twins import Lock, RLock, call

_turns: WeakKeyDictionary[Any, RLock] = WeakKeyDictionary()


def turn_on(shared: Any) -> RLock:
    """The one lock of a connection or session, whichever stores and models use it.

    A call is several statements. Mixed with another's, it could take that one's context, or roll its save back.
    """
    return _turns.get(shared) or _turns.setdefault(shared, RLock())


def connect(address: Address) -> Connection[Any]:
    with address.environment():
        connection = Connection.connect(address.dsn, **OWN_CONNECTION)
    if address.role:
        connection.execute("SELECT pg_catalog.set_config('role', %s, false)", [address.role])
    return connection


class Source(ABC):
    is_lent = False
    """Whether calls join a transaction of the application's."""

    @abstractmethod
    def for_call(self) -> AbstractContextManager[Connection[Any]]:
        """A connection that no other thread or task uses through a store meanwhile."""

    def for_job(self) -> AbstractContextManager[Connection[Any]]:
        """A connection for something long, during which the store may be called again.

        If it is lent, the job shares it with those calls, and must take its turn on it.
        """
        return self.for_call()

    def before_write(self) -> None:  # noqa: B027
        """Let the application take its own locks first."""

    def address(self) -> Address:
        with self.for_call() as connection:
            return address_of(connection)

    def close(self) -> None:  # noqa: B027
        """What is lent stays open."""


class Lent(Source):
    """The application's connection, and its transaction."""

    is_lent = True

    def __init__(self, connection: Connection[Any]) -> None:
        self._connection = connection

    @contextmanager
    def for_call(self) -> Iterator[Connection[Any]]:
        with turn_on(self._connection):
            yield self._connection

    @contextmanager
    def for_job(self) -> Iterator[Connection[Any]]:
        yield self._connection


class Held(Lent):
    """A connection in a transaction of the store's own."""

    is_lent = False


class Framework(Source):
    """A session or connection of SQLAlchemy's or Django's, whose own connection can differ from call to call."""

    is_lent = True

    def __init__(self, given: Any) -> None:
        self._connector = connector_for(given)

    @contextmanager
    def for_call(self) -> Iterator[Connection[Any]]:
        # Two objects of the framework's can have one connection.
        with turn_on(self._connector.own()), self.for_job() as connection, turn_on(connection):
            yield connection

    @contextmanager
    def for_job(self) -> Iterator[Connection[Any]]:
        with ExitStack() as stack:
            # A session cannot be asked for its connection while it is still getting one.
            with turn_on(self._connector.own()):
                connection = stack.enter_context(self._connector.driver())
            yield connection

    def before_write(self) -> None:
        if self._connector.holds_writes_back:
            with self.for_call():
                self._connector.flush()

    def address(self) -> Address:
        return replace(super().address(), role=self._connector.role())


def source_of(given: Any) -> Source:
    if isinstance(given, Source):
        return given
    if isinstance(given, ConnectionPool):
        return Pooled(given)
    return Lent(given) if isinstance(given, Connection) else Framework(given)


class Pooled(Source):
    def __init__(self, pool: ConnectionPool[Any]) -> None:
        self._pool = pool

    def for_call(self) -> AbstractContextManager[Connection[Any]]:
        return self._pool.connection()


@dataclass
class _Shared:
    connection: Connection[Any] | None = None
    turn: Lock = field(default_factory=Lock)


class Owned(Source):
    """Connections that the store opens itself: one for the calls of each process, and one for each job."""

    def __init__(self, address: Address) -> None:
        self._address, self._is_closed = address, False
        # After a fork the parent's stays here untouched, since even closing it would end the parent's session.
        self._of_process: dict[int, _Shared] = {}

    @contextmanager
    def for_call(self) -> Iterator[Connection[Any]]:
        shared = self._of_process.get(os.getpid()) or self._of_process.setdefault(os.getpid(), _Shared())
        try:
            with shared.turn:
                if self._is_closed or shared.connection is None or shared.connection.closed:
                    shared.connection = self._connect()
                yield shared.connection
        finally:
            if self._is_closed:
                self.close()

    @contextmanager
    def for_job(self) -> Iterator[Connection[Any]]:
        with self._connect() as connection:
            yield connection

    def address(self) -> Address:
        return self._address

    def close(self) -> None:
        self._is_closed = True
        # A running call closes it at its end. Otherwise that call could read the reply of the next connection opened.
        if (shared := self._of_process.get(os.getpid())) and shared.connection and not shared.turn.locked():
            shared.connection.close()

    def _connect(self) -> Connection[Any]:
        if self._is_closed:
            raise Unavailable("The store is closed; connect again.")
        try:
            return connect(self._address)
        except OperationalError:
            if not call(self._address.revive):
                raise
        return connect(self._address)
