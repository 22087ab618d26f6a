"""Installing and upgrading, through yoyo. sql/install.sql does the same with psql."""

import glob
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from everwas.client import Store, store_format
from everwas.client.errors import Conflict, cause_of, translated
from everwas.client.synchronous.connections import connect
from everwas.embedded.environment import without_server_settings
from everwas.embedded.server import EmbeddedAddress, Server
from everwas.target import Target, resolve

Execute = Callable[[str], Sequence[Any]]
"""Runs SQL that has no parameters, and returns any rows."""


def migrate(target: Target = None, *, release: Path = store_format.RELEASE) -> None:
    """Install the store, upgrade it, or mend its routines and rights. This needs the database's owner."""
    # Loaded here, because it is slow to load and seldom needed.
    import yoyo
    from yoyo.backends.core.postgresql import PostgresqlPsycopgBackend
    from yoyo.connections import parse_uri

    options = conninfo_to_dict(started_dsn(target)) | {"client_encoding": "utf8"}
    address = parse_uri(f"postgresql+psycopg://?{urlencode(options)}")
    try:
        # The store's own ledger says which steps are due, so yoyo keeps no records and takes no lock.
        with translated(), environment_for(target):
            backend = PostgresqlPsycopgBackend(address, None)
        with translated(), backend:
            backend.connection.prepare_threshold = None
            backend.connection.add_notice_handler(_log_own_warning)
            for migration in yoyo.read_migrations(glob.escape(str(release / "migrations"))):
                migration.process_steps(backend, "apply")
    except (
        psycopg.errors.RaiseException,
        psycopg.errors.DependentObjectsStillExist,
        psycopg.errors.DataCorrupted,
    ) as error:
        raise Conflict(" ".join(filter(None, [f"{cause_of(error)}.", error.diag.message_detail]))) from error


def _log_own_warning(notice: psycopg.errors.Diagnostic) -> None:
    if notice.sqlstate == "01000":
        logging.getLogger("everwas").warning("%s", notice.message_primary)


def environment_for(target: Target) -> AbstractContextManager[None]:
    return without_server_settings() if isinstance(resolve(target), Path) else nullcontext()


def step_from(file: Path) -> Callable[[psycopg.Connection[Any]], None]:
    """Make the yoyo step for one file of sql/steps.

    All steps that are due commit together with the routines, so the newest applies those before it too.
    """

    def apply(connection: psycopg.Connection[Any]) -> None:
        if _number(file) == store_format.newest_step(file.parent):
            _upgrade(partial(_rows, connection), connection.transaction, file.parent.parent)

    return apply


def _number(file: Path) -> int:
    return int(file.name[:4])


def _rows(connection: psycopg.Connection[Any], statement: str) -> list[Any]:
    cursor = connection.execute(statement.encode())
    return cursor.fetchall() if cursor.description else []


def _upgrade(execute: Execute, transaction: Callable[[], AbstractContextManager[Any]], sql: Path) -> None:
    def run(file: Path) -> None:
        execute(file.read_bytes().decode())

    conversions = sorted(sql.glob("steps/*_convert.sql"))
    with transaction():
        run(sql / "preflight.sql")
        [(begun, needs_routines)] = execute(
            "SELECT current_setting('everwas.begun_step')::integer, current_setting('everwas.needs_routines')::boolean"
        )
        if begun and needs_routines:
            execute("LOCK TABLE everwas.format_steps")
        for step in sorted(sql.glob("steps/*.sql")):
            if _number(step) > begun and step not in conversions:
                run(step)
        if needs_routines:
            run(sql / "functions.sql")
    for conversion in conversions:
        if execute(f"SELECT 1 FROM everwas.format_steps WHERE step = {_number(conversion)} AND applied_at IS NULL"):
            run(conversion)
    with transaction():
        run(sql / "preflight.sql")
        execute("SELECT everwas_internal.finish_upgrade()")


def migrate_in_transaction(execute: Execute) -> None:
    """Install or upgrade as part of the transaction of an application's own migration.

    The installer's settings would last until that transaction ends, so each is put back.
    """
    # The installer asks for this too, but PostgreSQL allows the change only before the first query.
    execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
    [(put_back,)] = execute("""
        SELECT 'SELECT ' || string_agg(format('pg_catalog.set_config(%L, %L, true)', name, current_setting(name)), ', ')
        FROM unnest(ARRAY['role', 'search_path', 'standard_conforming_strings', 'check_function_bodies',
                          'client_min_messages']) name""")
    _upgrade(execute, nullcontext, store_format.RELEASE / "sql")
    execute(put_back)


def started_dsn(target: Target) -> str:
    """The target's DSN, with its server running if that is an embedded one."""
    place = resolve(target)
    return place if isinstance(place, str) else Server(place).start()


def ready_dsn(target: Target, *, upgrade: bool = True) -> str:
    """Like `started_dsn`, and an embedded store is also installed, and with `upgrade` brought up to date."""
    dsn = started_dsn(target)
    if isinstance(place := resolve(target), Path):
        try:
            with translated(), connect(EmbeddedAddress(dsn, place)) as connection:
                Store(connection, any_format=not upgrade)
        except store_format.NeedsMigration:
            migrate(place)
    return dsn
