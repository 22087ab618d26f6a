"""Installing and upgrading, through yoyo. sql/install.sql does the same with psql."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from everwas.client import store_format
from everwas.client.errors import Conflict, cause_of, translated
from everwas.client.running import OWN_CONNECTION
from everwas.embedded.server import Server
from everwas.target import Target, resolve


def migrate(target: Target = None, *, release: Path = store_format.RELEASE) -> None:
    """Install the store, or upgrade it. This needs the database's owner, on a direct connection."""
    # Loaded here, because it is slow to load and seldom needed.
    import yoyo

    # The store's own ledger says which steps are due, so yoyo's records are temporary tables.
    # That also leaves no lock row behind after a kill.
    options = conninfo_to_dict(started_dsn(target)) | {"schema": "pg_temp", "client_encoding": "utf8"}
    try:
        with translated(), yoyo.get_backend(f"postgresql+psycopg://?{urlencode(options)}") as backend:
            backend.apply_migrations(backend.to_apply(yoyo.read_migrations(str(release / "migrations"))))
    except (
        psycopg.errors.RaiseException,
        psycopg.errors.DependentObjectsStillExist,
        psycopg.errors.DataCorrupted,
    ) as error:
        raise Conflict(" ".join(filter(None, [f"{cause_of(error)}.", error.diag.message_detail]))) from error


def step_from(file: Path) -> Callable[[psycopg.Connection[Any]], None]:
    """Make a yoyo step that applies one file of sql/steps, and its conversion, unless the ledger has them."""
    step, sql = int(file.name[:4]), file.parent.parent
    is_newest = step == store_format.newest_step(file.parent)
    conversion = file.with_stem(f"{file.stem}_convert")

    def apply(connection: psycopg.Connection[Any]) -> None:
        connection.execute((sql / "preflight.sql").read_bytes())
        if _ledger(connection)[0] < step:
            with connection.transaction():
                if step > 1:
                    connection.execute("LOCK TABLE everwas.format_steps")
                connection.execute(file.read_bytes())
                if is_newest:
                    connection.execute((sql / "functions.sql").read_bytes())
        if conversion.exists() and _ledger(connection) == (step, True):
            connection.execute(conversion.read_bytes())
        if is_newest:
            connection.execute("SELECT everwas_internal.finish_upgrade()")

    return apply


def _ledger(connection: psycopg.Connection[Any]) -> tuple[int, bool]:
    """The last step that has begun, and whether the upgrade is unfinished."""
    if connection.execute("SELECT to_regclass('everwas.format_steps')").fetchone() == (None,):
        return 0, False
    [(step, is_unfinished)] = connection.execute(
        "SELECT max(step), bool_or(applied_at IS NULL) FROM everwas.format_steps"
    )
    return step, is_unfinished


def started_dsn(target: Target) -> str:
    """The target's DSN, with its server running if that is an embedded one."""
    place = resolve(target)
    return place if isinstance(place, str) else Server(place).start()


def ready_dsn(target: Target, *, upgrade: bool = True) -> str:
    """Like `started_dsn`, and an embedded store is also installed or upgraded."""
    dsn = started_dsn(target)
    if isinstance(resolve(target), Path):
        try:
            with translated(), psycopg.connect(dsn, **OWN_CONNECTION) as connection, store_format.checked():
                store_format.CHECK.decode(connection.execute(store_format.CHECK.query).fetchall())
        except store_format.NeedsMigration:
            migrate(dsn)
    return dsn
