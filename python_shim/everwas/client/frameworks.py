"""Finding the psycopg connection, and so the transaction, behind SQLAlchemy's and Django's. Neither is imported."""

from typing import Any, TypeVar

import psycopg

from everwas.client.errors import Invalid

Driver = TypeVar("Driver", psycopg.Connection[Any], psycopg.AsyncConnection[Any])


def check_framework(given: Any) -> None:
    if not any(hasattr(given, name) for name in ("ensure_connection", "get_bind", "exec_driver_sql")):
        raise _needs_psycopg(given)


def driver_connection(given: Any) -> psycopg.Connection[Any]:
    if hasattr(given, "ensure_connection"):
        given.ensure_connection()
        return _checked(given.connection, psycopg.Connection)
    if hasattr(given, "run_sync") or hasattr(given, "sync_session"):
        raise _needs_psycopg(given)
    connection = given.connection() if hasattr(given, "get_bind") else given
    # SQLAlchemy commits only a transaction that it knows of.
    if not connection.in_transaction():
        connection.begin()
    return _checked(connection.connection.driver_connection, psycopg.Connection)


async def async_driver_connection(given: Any) -> psycopg.AsyncConnection[Any]:
    if not hasattr(given, "stream"):
        raise _needs_psycopg(given)
    connection = await given.connection() if hasattr(given, "get_bind") else given
    if not connection.in_transaction():
        await connection.begin()
    return _checked((await connection.get_raw_connection()).driver_connection, psycopg.AsyncConnection)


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
