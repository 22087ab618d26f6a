"""Finding the psycopg connection, and so the transaction, behind SQLAlchemy's and Django's."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

import psycopg

from everwas.client.errors import Invalid

Driver = TypeVar("Driver", psycopg.Connection[Any], psycopg.AsyncConnection[Any])


def check_framework(given: Any) -> None:
    if not any(hasattr(given, name) for name in ("ensure_connection", "get_bind", "exec_driver_sql")):
        raise _needs_psycopg(given)


def behind_proxy(given: Any) -> Any:
    """Django's `connection` and a scoped session stand for another object in each thread or task."""
    if hasattr(given, "ensure_connection"):
        return given.wrap_database_errors.wrapper
    return given() if hasattr(given, "session_factory") else given


@contextmanager
def driver_connection(given: Any) -> Iterator[psycopg.Connection[Any]]:
    """The framework does not see the store's calls, so this tells it when one has lost the connection."""
    if hasattr(given, "run_sync"):
        raise _needs_psycopg(given)
    with _from_django(given) if hasattr(given, "ensure_connection") else _from_sqlalchemy(given) as driver:
        yield driver


@contextmanager
def _from_django(given: Any) -> Iterator[psycopg.Connection[Any]]:
    # Inside a transaction, a new connection would save the second half of it.
    if getattr(given.connection, "closed", False) and given.autocommit and not given.in_atomic_block:
        given.close()
    with _driver_errors():
        given.close_if_health_check_failed()
        given.ensure_connection()
    driver = _checked(given.connection, psycopg.Connection)
    try:
        yield driver
    finally:
        given.errors_occurred |= driver.closed


@contextmanager
def _from_sqlalchemy(given: Any) -> Iterator[psycopg.Connection[Any]]:
    with _driver_errors():
        connection = given.connection() if hasattr(given, "get_bind") else given
        # SQLAlchemy commits only a transaction that it knows of.
        if not connection.in_transaction():
            connection.begin()
        driver = _checked(connection.connection.driver_connection, psycopg.Connection)
    try:
        yield driver
    finally:
        if driver.closed:
            connection.invalidate()


@asynccontextmanager
async def async_driver_connection(given: Any) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
    if not hasattr(given, "stream"):
        raise _needs_psycopg(given)
    with _driver_errors():
        connection = await given.connection() if hasattr(given, "get_bind") else given
        if not connection.in_transaction():
            await connection.begin()
        driver = _checked((await connection.get_raw_connection()).driver_connection, psycopg.AsyncConnection)
    try:
        yield driver
    finally:
        if driver.closed:
            await connection.invalidate()


def flush(given: Any) -> None:
    """Send what SQLAlchemy's ORM holds back, so that its rows are locked before the store, as the code reads."""
    # A listener of the session's events may be calling, in the middle of a flush.
    if getattr(given, "autoflush", False) and not given._flushing and all(map(_is_complete, given.new)):
        given.flush()


async def async_flush(given: Any) -> None:
    if hasattr(given, "sync_session"):
        await given.run_sync(flush)


def _is_complete(row: Any) -> bool:
    """A new row may be waiting for a value from this very call, such as a version's id, and would fail without."""
    from sqlalchemy import inspect

    state = inspect(row)
    attributes = state.mapper.column_attrs
    filled = {column for each in attributes if state.dict.get(each.key) is not None for column in each.columns}
    for relationship in state.mapper.relationships:
        if relationship.direction.name == "MANYTOONE" and state.dict.get(relationship.key) is not None:
            filled |= relationship.local_columns
    filled |= {state.mapper.base_mapper.local_table.autoincrement_column, state.mapper.version_id_col}
    return all(any(column in filled or not _is_required(column) for column in each.columns) for each in attributes)


def _is_required(column: Any) -> bool:
    return not getattr(column, "nullable", True) and column.default is None and column.server_default is None


@contextmanager
def _driver_errors() -> Iterator[None]:
    """Unwrap a failure to connect, so that it becomes `Unavailable` as on any other connection."""
    try:
        yield
    except Exception as error:
        if isinstance(error.__cause__, psycopg.OperationalError):
            raise error.__cause__ from None
        raise


def _checked(connection: Any, wanted: type[Driver]) -> Driver:
    if not isinstance(connection, wanted):
        raise _needs_psycopg(connection)
    return connection


def _needs_psycopg(given: Any) -> Invalid:
    return Invalid(
        f"Everwas needs psycopg 3, and got {type(given).__module__}.{type(given).__name__}. Give Store a psycopg "
        "connection or pool, a SQLAlchemy Session or Connection (postgresql+psycopg://), or Django's connection; "
        "give AsyncStore the asynchronous ones."
    )
