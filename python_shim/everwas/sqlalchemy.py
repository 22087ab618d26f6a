"""Tracked tables with SQLAlchemy: the context for an engine, and operations for Alembic's migrations."""

import logging
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.sql import Identifier
from sqlalchemy import Engine, event

from everwas.client import migration_sql
from everwas.client.asynchronous.context_cursor import AsyncContextCursor
from everwas.client.connectors.other_drivers import DRIVERS, send_context
from everwas.client.connectors.sqlalchemy_past import is_in_autocommit, rows_of
from everwas.client.errors import Invalid
from everwas.client.synchronous.context_cursor import ContextCursor
from everwas.embedded.install import migrate_in_transaction

if TYPE_CHECKING:
    from alembic.runtime.migration import MigrationContext
    from sqlalchemy.ext.asyncio import AsyncEngine

__all__ = ["include_name", "install_store", "record_context", "track_schema", "track_table", "untrack_table"]


def record_context(engine: "Engine | AsyncEngine") -> None:
    """Make `everwas.context` cover the statements that this engine sends."""
    _check_driver(engine.driver)
    own = engine if isinstance(engine, Engine) else engine.sync_engine
    if engine.driver == "psycopg":
        event.listen(own, "checkout", _on_checkout)
    else:
        send_context(own)


def _on_checkout(_connection: Any, record: Any, _proxy: Any) -> None:
    if isinstance(driver := record.driver_connection, psycopg.AsyncConnection):
        AsyncContextCursor.use_on(driver)
    else:
        ContextCursor.use_on(driver)


def _check_driver(name: str) -> None:
    if name not in ("psycopg", *DRIVERS):
        raise Invalid(
            f"Everwas needs psycopg, psycopg2 or asyncpg, and this engine uses {name}; "
            "begin its URL with postgresql+psycopg://."
        )


def install_store() -> None:
    """In a migration: install or upgrade the store, and give it parallel writers."""
    migration = _running_migration()
    if migration.as_sql or (connection := migration.connection) is None:
        migration.impl.static_output(migration_sql.INSTALL_BY_HAND)
    else:
        _check_driver(connection.dialect.driver)
        if is_in_autocommit(connection):
            raise Invalid("install_store needs a transaction; call it outside autocommit_block and AUTOCOMMIT.")
        migrate_in_transaction(partial(_run_script, connection))
    _execute(migration_sql.PARALLEL_WRITERS)


def _run_script(connection: Any, script: str) -> Any:
    # SQLAlchemy prepares all that it gives asyncpg, and a file of many statements cannot be prepared.
    if connection.dialect.driver == "asyncpg" and script.rstrip().endswith(";"):
        return connection.connection.dbapi_connection.run_async(lambda driver: driver.execute(script))
    return rows_of(connection, script)


def track_table(
    table_name: str,
    resource_name: str | None = None,
    *,
    schema: str | None = None,
    excluded: Iterable[str] | None = None,
    renamed: Mapping[str, str] | None = None,
    history: str | None = None,
    masked: Iterable[str] | None = None,
    ignored: Iterable[str] | None = None,
    unmasked: Iterable[str] | None = None,
    later: bool = False,
) -> None:
    """In a migration: start to track a table, or save what has changed with its columns."""
    lists = {"excluded": excluded, "masked": masked, "ignored": ignored, "unmasked": unmasked}
    _execute(migration_sql.track(_spelt(schema, table_name), resource_name, renamed, history, later, **lists))


def track_schema(schema: str = "public", except_tables: Iterable[str] = (), *, later: bool = False) -> None:
    """In a migration: track every table of a schema but Alembic's own. It logs why it leaves any other out."""
    migration = _running_migration()
    statement = migration_sql.track_schema(schema, except_tables, migration.version_table, later)
    if migration.as_sql or migration.connection is None:
        _execute(statement)
        return
    for table_name, outcome, reason in rows_of(migration.connection, statement):
        if outcome == "refused":
            logging.getLogger("alembic.everwas").warning("%s is not tracked: %s", table_name, reason)


def untrack_table(table_name: str, *, schema: str | None = None) -> None:
    """In a migration: stop tracking a table, and keep its history."""
    _execute(migration_sql.untrack(_spelt(schema, table_name)))


def include_name(name: str | None, type_: str, parent_names: Mapping[Any, str | None]) -> bool:
    """For Alembic's option of this name. With `include_schemas`, autogenerate would else drop the store's tables."""
    return not (type_ == "schema" and name in ("everwas", "everwas_internal", "everwas_triggers"))


def _spelt(schema: str | None, table_name: str) -> str:
    return Identifier(*filter(None, [schema]), table_name).as_string()


def _execute(statement: str) -> None:
    # SQLAlchemy would take a colon for the start of a parameter.
    _running_migration().execute(statement.replace(":", r"\:"))


def _running_migration() -> "MigrationContext":
    # Loaded here, because a program that only has an engine may lack Alembic.
    from alembic import op

    return op.get_context()
