"""What surrounds a call on a connection, whether that is synchronous or not."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.pq import PipelineStatus, TransactionStatus

from everwas.client.calls import Call
from everwas.client.errors import Unavailable
from everwas.client.store_format import WrongFormat

AnyConnection = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]

# Prepared statements do not survive a transaction pooler.
OWN_CONNECTION: dict[str, Any] = {"autocommit": True, "prepare_threshold": None, "client_encoding": "utf8"}

# A standby cannot listen. A follower there, or behind a transaction pooler, relies on polling.
LISTEN = "DO $$ BEGIN IF NOT pg_catalog.pg_is_in_recovery() THEN LISTEN everwas; END IF; END $$"
POLL_SECONDS = 1.0


@dataclass
class Address:
    """Where a store opens connections of its own."""

    dsn: str
    role: str | None = field(default=None, kw_only=True)

    def environment(self) -> AbstractContextManager[None]:
        """Surrounds each connecting."""
        return nullcontext()

    def trim_log(self) -> None:
        """Give back the disk that a large job has taken for the write-ahead log, if the server is ours."""

    def revive(self) -> bool:
        """Try to bring back a server that does not answer, and say whether to connect again."""
        return False


def commits_by_itself(connection: AnyConnection) -> bool:
    return connection.autocommit and not is_in_transaction(connection)


def is_in_transaction(connection: AnyConnection) -> bool:
    return connection.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)


def is_in_pipeline(connection: AnyConnection) -> bool:
    return not connection.closed and connection.pgconn.pipeline_status != PipelineStatus.OFF


@contextmanager
def forwarding_notices(call: Call[Any], connection: AnyConnection) -> Iterator[None]:
    def forward(notice: psycopg.errors.Diagnostic) -> None:
        if listener := (notice.severity_nonlocalized == "WARNING" and call.on_warning) or call.on_notice:
            listener(notice.message_primary or "")

    connection.add_notice_handler(forward)
    try:
        yield
    finally:
        connection.remove_notice_handler(forward)


class Outage:
    """What a follower does about failures: it goes on trying, and logs each new cause."""

    def __init__(self) -> None:
        self._cause = ""

    def note(self, error: Unavailable) -> None:
        if isinstance(error, WrongFormat):
            raise error
        if error.detail != self._cause:
            self._cause = error.detail
            logging.getLogger("everwas").warning("%s Trying again.", error.detail)


def address_of(connection: AnyConnection) -> Address:
    """Where to open a second connection like this one."""
    return Address(make_conninfo(connection.info.dsn, password=connection.info.password or None))
