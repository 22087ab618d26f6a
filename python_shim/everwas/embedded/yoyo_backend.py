"""yoyo's backend for addresses that begin with everwas://.

It reads the store's own ledger, which every installer writes. So yoyo needs no tables of its own, and no lock.
"""

import logging
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import psycopg
from yoyo.backends.core.postgresql import PostgresqlPsycopgBackend
from yoyo.migrations import get_migration_hash

from everwas.client.store_format import RELEASE


def _log_own_warning(notice: psycopg.errors.Diagnostic) -> None:
    if notice.sqlstate == "01000":
        logging.getLogger("everwas").warning("%s", notice.message_primary)


class Backend(PostgresqlPsycopgBackend):  # type: ignore[misc]
    def connect(self, dburi: Any) -> Any:
        connection = super().connect(dburi._replace(args=dburi.args | {"client_encoding": "utf8"}))
        connection.prepare_threshold = None
        connection.add_notice_handler(_log_own_warning)
        return connection

    def get_applied_migration_hashes(self) -> list[str]:
        if self.connection.execute("SELECT to_regclass('everwas.format_steps')").fetchone() == (None,):
            return []
        done = "SELECT step FROM everwas.format_steps WHERE applied_at IS NOT NULL OR NOT converts_data ORDER BY step"
        steps = self.connection.execute(done).fetchall()
        return [get_migration_hash(file.stem) for (step,) in steps for file in RELEASE.glob(f"migrations/{step:04}_*")]

    def _do_nothing(self, *arguments: object, **options: object) -> AbstractContextManager[None]:
        return nullcontext()

    init_database = ensure_internal_schema_updated = mark_one = unmark_one = log_migration = _do_nothing
    lock = break_lock = disable_transactions = _do_nothing
