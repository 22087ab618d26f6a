"""Making `everwas.context` cover the statements on each of Django's connections to PostgreSQL."""

from typing import Any

from django.conf import settings
from django.db import connections
from django.db.backends.signals import connection_created

from everwas.client.synchronous.context_cursor import ContextCursor


def record_context() -> None:
    connection_created.connect(_on_connection)
    for connection in connections.all(initialized_only=True) if settings.configured else []:
        if connection.connection is not None:
            _on_connection(connection)


def _on_connection(connection: Any, **_: Any) -> None:
    if connection.vendor == "postgresql":
        ContextCursor.use_on(connection.connection)
