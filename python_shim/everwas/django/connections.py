"""Making `everwas.context` and `everwas.as_of` cover the statements on each of Django's connections to PostgreSQL."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from django.db import connections

from everwas import client
from everwas.client.connectors.django import follow_as_of, on_each_connection
from everwas.client.synchronous.context_cursor import ContextCursor


def record_context() -> None:
    on_each_connection(_on_connection)
    follow_as_of()


def _on_connection(connection: Any, **_: Any) -> None:
    if connection.vendor == "postgresql":
        ContextCursor.use_on(connection.connection)


def store_on(alias: str) -> "client.Store":
    return client.Store(connections[alias], decimals=True)


def rows_of(connection: Any, statement: str, arguments: Sequence[Any] | None = None) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(statement, arguments)
        return list(cursor) if cursor.description else []


def install_on(connection: Any) -> None:
    # Loaded here, because it is slow to load and seldom needed.
    from everwas.embedded.install import migrate_by, migrate_in_transaction

    (migrate_by if connection.get_autocommit() else migrate_in_transaction)(partial(rows_of, connection))
