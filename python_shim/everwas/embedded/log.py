"""Keeping the embedded server's write-ahead log small, and replacing it."""

from contextlib import suppress
from typing import Any

import psycopg

from everwas.client.errors import Conflict
from everwas.client.running import OWN_CONNECTION

_LARGEST_MEBIBYTES = 96


def trim_log(dsn: str) -> None:
    """A large job leaves up to 2 GB of log. The job is done, so nothing that happens here may fail it."""
    with suppress(psycopg.Error, Conflict), psycopg.connect(dsn, **OWN_CONNECTION) as connection:
        if _is_small(connection):
            return
        if connection.execute("SHOW data_checksums").fetchone() == ("on",):
            # Else whoever first reads the new rows after the checkpoint would write all their pages to the log again.
            connection.execute("SET lock_timeout = '5s'")
            with suppress(psycopg.errors.LockNotAvailable):
                connection.execute("VACUUM (INDEX_CLEANUP off, TRUNCATE off)")
        connection.execute("CHECKPOINT")
        if not _is_small(connection):
            replace_log(connection)


def _is_small(connection: psycopg.Connection[Any]) -> bool:
    [(size,)] = connection.execute("SELECT sum(size) FROM pg_ls_waldir()")
    return bool(size <= _LARGEST_MEBIBYTES * 2**20)


def replace_log(connection: psycopg.Connection[Any]) -> None:
    """A server may keep old segments, bytes and all, to write over later. So it is taken past all of them."""
    connection.execute("ALTER SYSTEM SET wal_recycle = off")
    try:
        connection.execute("SELECT pg_reload_conf()")
        connection.execute("CHECKPOINT")
        [(last,)] = connection.execute("SELECT max(name) FROM pg_ls_waldir() WHERE length(name) = 24")
        current = ""
        while current <= last:
            # A segment is switched only once it holds something.
            connection.execute("SELECT pg_switch_wal()")
            [(current,)] = connection.execute("SELECT pg_walfile_name(pg_logical_emit_message(false, 'everwas', ''))")
        connection.execute("CHECKPOINT")
        if connection.execute("SELECT FROM pg_ls_waldir() WHERE length(name) = 24 AND name <= %s", [last]).rowcount:
            raise Conflict("The old write-ahead log is held by a replication slot or wal_keep_size; remove that.")
    finally:
        connection.execute("ALTER SYSTEM RESET wal_recycle")
        connection.execute("SELECT pg_reload_conf()")
