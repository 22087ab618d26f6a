"""Tracked tables with SQLAlchemy: the context for an engine, and operations for Alembic's migrations."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.sql import Identifier
from sqlalchemy import Engine, event

from everwas.client import migration_sql
from everwas.client.asynchronous.context_cursor import AsyncContextCursor
from everwas.client.errors import Invalid
from everwas.client.synchronous.context_cursor import ContextCursor
from everwas.embedded.install import migrate_in_transaction

if TYPE_CHECKING:
    from alembic.runtime.migration import MigrationContext
    from sqlalchemy.ext.asyncio import AsyncEngine

__all__ = ["include_name", "install_store", "record_context", "track_table", "untrack_table"]


def record_context(engine: "Engine | AsyncEngine") -> None:
    """Make `everwas.context` cover the statements that this engine sends."""
    _check_driver(engine.driver)
    event.listen(engine if isinstance(engine, Engine) else engine.sync_engine, "checkout", _on_checkout)


def _on_checkout(_connection: Any, record: Any, _proxy: Any) -> None:
    if isinstance(driver := record.driver_connection, psycopg.AsyncConnection):
        AsyncContextCursor.use_on(driver)
    else:
        ContextCursor.use_on(driver)


def _check_driver(name: str) -> None:
    if name != "psycopg":
        raise Invalid(
            f"Everwas needs psycopg 3, and this engine uses {name}; begin its URL with postgresql+psycopg://."
        )


def install_store() -> None:
    """In a migration: install or upgrade the store, and give it the parallel writers that tracking needs."""
    migration = _running_migration()
    if migration.as_sql or (connection := migration.connection) is None:
        migration.impl.static_output(migration_sql.INSTALL_BY_HAND)
    else:
        _check_driver(connection.dialect.driver)
        if getattr(connection.connection.driver_connection, "autocommit", False):
            raise Invalid("install_store needs a transaction; call it outside autocommit_block and AUTOCOMMIT.")

        def execute(statement: str) -> Sequence[Any]:
            result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
            return result.all() if result.returns_rows else []

        migrate_in_transaction(execute)
    _execute(migration_sql.PARALLEL_WRITERS)


def track_table(
    table_name: str,
    resource_name: str | None = None,
    *,
    schema: str | None = None,
    excluded: Iterable[str] | None = None,
    renamed: Mapping[str, str] | None = None,
    history: str | None = None,
) -> None:
    """In a migration: start to track a table, or save what has changed with its columns."""
    _execute(migration_sql.track(_spelt(schema, table_name), resource_name, excluded, renamed, history))


def untrack_table(table_name: str, *, schema: str | None = None) -> None:
    """In a migration: stop tracking a table, and keep its history."""
    _execute(migration_sql.untrack(_spelt(schema, table_name)))


def include_name(name: str | None, type_: str, parent_names: Mapping[Any, str | None]) -> bool:
    """For Alembic's option of this name. With `include_schemas`, autogenerate would else drop the store's tables."""
    return not (type_ == "schema" and name in ("everwas", "everwas_internal"))


def _spelt(schema: str | None, table_name: str) -> str:
    return Identifier(*filter(None, [schema]), table_name).as_string()


def _execute(statement: str) -> None:
    # SQLAlchemy would take a colon for the start of a parameter.
    _running_migration().execute(statement.replace(":", r"\:"))


def _running_migration() -> "MigrationContext":
    # Loaded here, because a program that only has an engine may lack Alembic.
    from alembic import op

    return op.get_context()
