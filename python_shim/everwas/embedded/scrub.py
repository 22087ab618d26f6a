"""Removing what deletion leaves in a server's files."""

import time
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from everwas.client.errors import Conflict, translated
from everwas.client.running import OWN_CONNECTION
from everwas.embedded.install import environment_for, ready_dsn
from everwas.embedded.log import replace_log
from everwas.target import Target, resolve

_PATIENCE_SECONDS = 10
_TABLES = """
    SELECT relname, pg_has_role(relowner, 'USAGE') FROM pg_class
    WHERE relnamespace = 'everwas'::regnamespace AND relkind = 'r'"""
# Both ANALYZE and VACUUM go on from a partitioned table to its partitions, and skip what is another role's.
_TRACKED = """
    SELECT n.nspname, c.relname, (
        SELECT bool_and(pg_has_role(p.relowner, 'USAGE')) FROM pg_class p
        WHERE p.oid = c.oid OR p.oid IN (SELECT relid FROM pg_partition_tree(c.oid)))
    FROM everwas.list_tables() t
    JOIN pg_class c ON c.oid = t.tracked::regclass JOIN pg_namespace n ON n.oid = c.relnamespace"""
# A rewritten table keeps the dead rows that any of these can still see.
_OLDER_READERS = """
    SELECT 'process ' || pid FROM pg_stat_activity
    WHERE (datname = current_database() OR datname IS NULL) AND backend_type IS DISTINCT FROM 'autovacuum worker'
      AND pid <> pg_backend_pid() AND greatest(age(backend_xmin), age(backend_xid)) > age(%(now)s::xid)
    UNION ALL SELECT 'replication slot ' || slot_name FROM pg_replication_slots WHERE age(xmin) > age(%(now)s::xid)
    UNION ALL SELECT 'prepared transaction ' || gid FROM pg_prepared_xacts WHERE database = current_database()"""


def scrub(target: Target = None) -> bool:
    """Rewrite the store's and the tracked tables without dead rows, and return whether the log was replaced too.

    Only an embedded store's write-ahead log is. It needs the store's owner, and holds up every other use meanwhile.
    """
    dsn, is_embedded = ready_dsn(target), isinstance(resolve(target), Path)
    with translated(), environment_for(target), psycopg.connect(dsn, **OWN_CONNECTION) as connection:
        tables = connection.execute(_TABLES).fetchall()
        if not all(is_owner for _, is_owner in tables):
            raise Conflict("Only the store's owner can rewrite its tables; connect as that role.")
        tracked = []
        for schema, name, is_owner in connection.execute(_TRACKED).fetchall():
            if not is_owner:
                raise Conflict(
                    f"Only the owner of {schema}.{name} and its partitions can rewrite it; connect as that role."
                )
            tracked.append(sql.Identifier(schema, name))
        # The planner keeps samples of a tracked table's values.
        for table in tracked:
            connection.execute(sql.SQL("ANALYZE {}").format(table))
        samples = [sql.Identifier("pg_catalog", name) for name in ("pg_statistic", "pg_statistic_ext_data") if tracked]
        _await_older_readers(connection)
        for table in [*(sql.Identifier("everwas", name) for name, _ in tables), *tracked, *samples]:
            connection.execute(sql.SQL("VACUUM FULL {}").format(table))
        if is_embedded:
            replace_log(connection)
    return is_embedded


def _await_older_readers(connection: psycopg.Connection[Any]) -> None:
    [(now,)] = connection.execute("SELECT pg_current_xact_id()::xid::text")
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while readers := [name for (name,) in connection.execute(_OLDER_READERS, {"now": now})]:
        if time.monotonic() > deadline:
            raise Conflict(f"What was deleted is still visible to {', '.join(readers)}; end that, and scrub again.")
        time.sleep(0.1)
