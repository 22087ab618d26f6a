"""The context for SQLAlchemy's statements on psycopg2 and asyncpg. As on psycopg, it lasts for one statement."""

from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Engine, event

from everwas.client import context
from everwas.client.connectors.sqlalchemy_past import is_in_autocommit
from everwas.client.statements import text_may_write


class _Driver(NamedTuple):
    placeholder: str
    is_in_transaction: Callable[[Any], Any]


DRIVERS = {
    "psycopg2": _Driver("%s", lambda connection: connection.info.transaction_status),
    "asyncpg": _Driver("$1", lambda connection: connection.is_in_transaction()),
}


def send_context(engine: Engine) -> None:
    for name, listener in _LISTENERS.items():
        if not event.contains(engine, name, listener):
            event.listen(engine, name, listener)


def _execute(method: str, cursor: Any, statement: str, *rest: Any) -> bool:
    """Returns whether it has run the statement. If not, SQLAlchemy does."""
    call = rest[-1]
    if call is None:
        return False
    connection, driver = call.root_connection, DRIVERS[call.dialect.driver]
    is_alone = is_in_autocommit(connection) and not driver.is_in_transaction(connection.connection.driver_connection)
    if not (members := text_may_write(statement, is_alone) and context.current()):
        return False
    with closing(connection.connection.cursor()) as own:
        try:
            if is_alone:
                own.execute("BEGIN")
            own.execute(context.SET % driver.placeholder, (members,))
            getattr(call.dialect, method)(cursor, statement, *rest)
        except Exception:
            # In a transaction that has failed this fails too, and the rollback puts the context back.
            with suppress(Exception):
                own.execute("ROLLBACK" if is_alone else context.PUT_BACK)
            raise
        own.execute("COMMIT" if is_alone else context.PUT_BACK)
    return True


_LISTENERS = {name: partial(_execute, name) for name in ("do_execute", "do_executemany", "do_execute_no_params")}
