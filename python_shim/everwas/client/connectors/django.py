"""Django's connections: lending one to a store, and making their statements obey `everwas.as_of`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import psycopg
from django.conf import settings
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.utils.connection import ConnectionProxy
from psycopg.sql import Composable

from everwas.client.connectors.base import Connector, checked, driver_errors
from everwas.client.past.blocks import current_block
from everwas.client.running import commits_by_itself


class DjangoConnector(Connector):
    def __init__(self, given: Any) -> None:
        self._given = given

    def own(self) -> Any:
        return connections[self._given.alias] if isinstance(self._given, ConnectionProxy) else self._given

    @contextmanager
    def driver(self) -> Iterator[psycopg.Connection[Any]]:
        own = self.own()
        # Inside a transaction, a new connection would save the second half of it.
        if getattr(own.connection, "closed", False) and own.autocommit and not own.in_atomic_block:
            own.close()
        with driver_errors():
            own.close_if_health_check_failed()
            own.ensure_connection()
        driver = checked(own.connection, psycopg.Connection)
        try:
            yield driver
        finally:
            own.errors_occurred |= driver.closed

    def role(self) -> str | None:
        role: str | None = self.own().settings_dict["OPTIONS"].get("assume_role")
        return role


def connector_for(given: Any) -> Connector | None:
    return DjangoConnector(given) if isinstance(given, ConnectionProxy | BaseDatabaseWrapper) else None


def on_each_connection(receiver: Callable[..., None]) -> None:
    """Call it with each connection that opens from now on, and with those that this thread has open."""
    connection_created.connect(receiver)
    for connection in connections.all(initialized_only=True) if settings.configured else []:
        if connection.connection is not None:
            receiver(connection=connection)


def add_wrapper(connection: Any, wrapper: Callable[..., Any]) -> None:
    # First, because an `execute_wrapper` block that is open takes the last one away when it ends.
    if connection.vendor == "postgresql" and wrapper not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, wrapper)


def follow_as_of() -> None:
    on_each_connection(_on_connection)


def _on_connection(connection: Any, **_: Any) -> None:
    add_wrapper(connection, _in_the_past)


def _in_the_past(execute: Callable[..., Any], statement: Any, params: Any, many: bool, call: dict[str, Any]) -> Any:
    if block := current_block():
        # Loaded here, because every process of a project loads this module.
        from everwas.client.past.rewriting import in_the_past

        connection = call["connection"]
        if not isinstance(statement, str):
            is_composed = isinstance(statement, Composable)
            statement = statement.as_string(connection.connection) if is_composed else statement.decode()
        statement = in_the_past(
            statement,
            block.moment,
            partial(_ask, connection),
            doubles_percents=params is not None,
            is_in_transaction=not commits_by_itself(connection.connection),
        )
    return execute(statement, params, many, call)


def _ask(connection: Any, query: str) -> Sequence[Any]:
    """On the driver's own cursor, which no wrapper sees and `assertNumQueries` does not count."""
    connection.validate_no_broken_transaction()
    with connection.wrap_database_errors, psycopg.Cursor(connection.connection) as cursor:
        cursor.execute(query.encode(connection.connection.info.encoding), prepare=False)
        return cursor.fetchall() if cursor.description else []
