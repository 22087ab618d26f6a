"""Installing and upgrading, through yoyo. sql/install.sql does the same with psql."""

import glob
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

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
    from yoyo.connections import parse_uri

    from everwas.embedded.yoyo_backend import Backend

    options = conninfo_to_dict(started_dsn(target))
    try:
        with translated(), environment_for(target):
            backend = Backend(parse_uri(f"everwas://?{urlencode(options)}"), None)
        with translated(), backend, _upgrading(partial(_rows, backend.connection), release / "sql"):
            for migration in yoyo.read_migrations(glob.escape(str(release / "migrations"))):
                migration.process_steps(backend, "apply")
    except (
        psycopg.errors.RaiseException,
        psycopg.errors.DependentObjectsStillExist,
        psycopg.errors.DataCorrupted,
    ) as error:
        raise Conflict(" ".join(filter(None, [f"{cause_of(error)}.", error.diag.message_detail]))) from error


def environment_for(target: Target) -> AbstractContextManager[None]:
    return without_server_settings() if isinstance(resolve(target), Path) else nullcontext()


def step_from(file: Path) -> tuple[Callable[[Any], None], Callable[[Any], None]]:
    """Make yoyo's two functions, which apply and roll back, for one file of sql/steps."""

    def apply(connection: Any) -> None:
        execute = partial(_rows, connection)
        if connection.info.transaction_status != TransactionStatus.IDLE:
            # `migrate` has one transaction for all migrations.
            _apply(execute, [file])
            return
        with _upgrading(execute, file.parent.parent):
            # Without new routines, a step would close a store that is in use. So the later ones commit with it.
            in_use = _begun(execute) and execute("SELECT 1 FROM everwas.format_steps WHERE applied_at IS NOT NULL")
            _apply(execute, [step for step in _steps(file.parent.parent) if step <= file or in_use])

    def roll_back(_connection: Any) -> None:
        raise Conflict("Everwas cannot take a step back; restore a backup from before the upgrade.")

    return apply, roll_back


def _number(file: Path) -> int:
    return int(file.name[:4])


def _steps(sql: Path) -> list[Path]:
    return sorted(file for file in sql.glob("steps/*.sql") if not file.stem.endswith("_convert"))


def _rows(connection: Any, statement: str) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(statement.encode())
        return list(cursor.fetchall()) if cursor.description else []


def _run(execute: Execute, file: Path) -> None:
    execute(file.read_bytes().decode())


def _begun(execute: Execute) -> int:
    """The last step that the store had when the transaction began."""
    return int(execute("SELECT current_setting('everwas.begun_step')")[0][0])


def _apply(execute: Execute, steps: list[Path]) -> None:
    for step in steps:
        if _number(step) > _begun(execute):
            _run(execute, step)


@contextmanager
def _upgrading(execute: Execute, sql: Path, commits: bool = True) -> Iterator[None]:
    """Surrounds the steps. The routines commit together with the newest, and any data is converted after that."""

    @contextmanager
    def transaction() -> Iterator[None]:
        if commits:
            execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        _run(execute, sql / "preflight.sql")
        yield
        if commits:
            execute("COMMIT")

    with transaction():
        yield
        [(step, needs_routines)] = execute(
            "SELECT max(step), current_setting('everwas.needs_routines')::boolean FROM everwas.format_steps"
        )
        if step < _number(_steps(sql)[-1]):
            return
        if needs_routines:
            _run(execute, sql / "functions.sql")
    for conversion in sorted(sql.glob("steps/*_convert.sql")):
        if execute(f"SELECT 1 FROM everwas.format_steps WHERE step = {_number(conversion)} AND applied_at IS NULL"):
            _run(execute, conversion)
    with transaction():
        execute("SELECT everwas_internal.finish_upgrade()")


def migrate_by(execute: Execute) -> None:
    """Install or upgrade on an application's own connection, which is in autocommit."""
    try:
        with _upgrading(execute, store_format.RELEASE / "sql"):
            _apply(execute, _steps(store_format.RELEASE / "sql"))
    except Exception:
        with suppress(Exception):
            execute("ROLLBACK")
        raise


def migrate_in_transaction(execute: Execute) -> None:
    """Install or upgrade as part of the transaction of an application's own migration.

    The installer's settings would last until that transaction ends, so each is put back.
    """
    [(put_back,)] = execute("""
        SELECT 'SELECT ' || string_agg(format('pg_catalog.set_config(%L, %L, true)', name, current_setting(name)), ', ')
        FROM unnest(ARRAY['role', 'search_path', 'standard_conforming_strings', 'check_function_bodies',
                          'client_min_messages']) name""")
    execute("SET LOCAL everwas.in_one_transaction = on")
    with _upgrading(execute, store_format.RELEASE / "sql", commits=False):
        _apply(execute, _steps(store_format.RELEASE / "sql"))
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
