"""SQLAlchemy's sessions and connections: lending one to a store, and making them obey `everwas.as_of`."""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import psycopg
from sqlalchemy import Connection, inspect
from sqlalchemy.exc import InvalidRequestError
from sqlalchemy.orm import MANYTOONE, Session, scoped_session

from everwas.client.connectors.base import Connector, checked, driver_errors
from everwas.client.connectors.sqlalchemy_past import follow_as_of

__all__ = ["connector_for", "follow_as_of"]


class _SqlAlchemyConnector(Connector):
    def __init__(self, given: Any, is_scoped: bool, is_session: bool) -> None:
        self._given, self._is_scoped, self.holds_writes_back = given, is_scoped, is_scoped or is_session

    def own(self) -> Any:
        return self._given() if self._is_scoped else self._given


class _Synchronous(_SqlAlchemyConnector):
    @contextmanager
    def driver(self) -> Iterator[psycopg.Connection[Any]]:
        with driver_errors():
            connection = self.own().connection() if self.holds_writes_back else self.own()
            # SQLAlchemy commits only a transaction that it knows of.
            if not connection.in_transaction():
                connection.begin()
            driver = checked(connection.connection.driver_connection, psycopg.Connection)
        try:
            yield driver
        finally:
            if driver.closed:
                connection.invalidate()

    def flush(self) -> None:
        _flush(self.own())


class _Asynchronous(_SqlAlchemyConnector):
    @asynccontextmanager
    async def async_driver(self) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
        with driver_errors():
            connection = await self.own().connection() if self.holds_writes_back else self.own()
            if not connection.in_transaction():
                await connection.begin()
            driver = checked((await connection.get_raw_connection()).driver_connection, psycopg.AsyncConnection)
        try:
            yield driver
        finally:
            if driver.closed:
                await connection.invalidate()

    async def async_flush(self) -> None:
        await self.own().run_sync(_flush)


def connector_for(given: Any) -> Connector | None:
    if isinstance(given, scoped_session | Session | Connection):
        return _Synchronous(given, isinstance(given, scoped_session), isinstance(given, Session))
    # Loading this part needs greenlet, which a synchronous program may lack.
    theirs = sys.modules.get("sqlalchemy.ext.asyncio")
    if theirs and isinstance(given, theirs.async_scoped_session | theirs.AsyncSession | theirs.AsyncConnection):
        is_scoped = isinstance(given, theirs.async_scoped_session)
        return _Asynchronous(given, is_scoped, isinstance(given, theirs.AsyncSession))
    return None


def _flush(session: Session) -> None:
    try:
        if session.autoflush and all(map(_is_complete, session.new)):
            session.flush()
    except InvalidRequestError as error:
        # A listener of the session's events may be calling, in the middle of a flush.
        if "already flushing" not in str(error):
            raise


def _is_complete(row: Any) -> bool:
    """A new row may be waiting for a value from this very call, such as a version's id, and would fail without."""
    state = inspect(row)
    attributes = state.mapper.column_attrs
    filled = {column for each in attributes if state.dict.get(each.key) is not None for column in each.columns}
    for relationship in state.mapper.relationships:
        if relationship.direction is MANYTOONE and state.dict.get(relationship.key) is not None:
            filled |= relationship.local_columns
    filled |= {state.mapper.base_mapper.local_table.autoincrement_column, state.mapper.version_id_col}
    return all(any(column in filled or not _is_required(column) for column in each.columns) for each in attributes)


def _is_required(column: Any) -> bool:
    return not getattr(column, "nullable", True) and column.default is None and column.server_default is None
