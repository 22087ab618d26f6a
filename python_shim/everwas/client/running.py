"""What surrounds a call on a connection, whether that is synchronous or not."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.pq import TransactionStatus

from everwas.client.calls import Call
from everwas.client.errors import Invalid, Unavailable
from everwas.client.store_format import WrongFormat

AnyConnection = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]

# Prepared statements do not survive a transaction pooler.
OWN_CONNECTION: dict[str, Any] = {"autocommit": True, "prepare_threshold": None, "client_encoding": "utf8"}

# A standby cannot listen. A follower there, or behind a transaction pooler, relies on polling.
LISTEN = "DO $$ BEGIN IF NOT pg_catalog.pg_is_in_recovery() THEN LISTEN everwas; END IF; END $$"
POLL_SECONDS = 1.0


@contextmanager
def running(call: Call[Any], connection: AnyConnection) -> Iterator[None]:
    in_transaction = connection.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)
    if call.commits and (in_transaction or not connection.autocommit):
        raise Invalid("This commits as it goes, so it needs a connection in autocommit, outside any transaction.")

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


def address_of(connection: AnyConnection) -> str:
    """Where to open a second connection like this one."""
    return make_conninfo(connection.info.dsn, password=connection.info.password or None)
