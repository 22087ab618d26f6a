"""Making SQLAlchemy obey `everwas.as_of`.

An object belongs to the time at which it was loaded. One of the past has its block's token in its identity, so a
session keeps it apart from today's, and it leaves the session when the block ends.
"""

from collections.abc import Sequence
from functools import partial
from threading import Lock
from typing import Any

from sqlalchemy import Connection, Engine, event, inspect
from sqlalchemy.orm import ORMExecuteState, Session

from everwas.client.errors import Invalid
from everwas.client.past.blocks import Token, current_block, refuse_write, returning_to
from everwas.client.past.rewriting import in_the_past

_setting_up = Lock()


def follow_as_of() -> None:
    with _setting_up:
        if not event.contains(Engine, "before_cursor_execute", _rewrite):
            event.listen(Engine, "before_cursor_execute", _rewrite, retval=True)
            event.listen(Session, "do_orm_execute", _load_in_its_time)
            event.listen(Session, "before_flush", lambda *_: refuse_write())
            event.listen(Session, "before_attach", _refuse_object_of_the_past)
            _keep_lookups_in_their_time(type(Session().identity_map))


def is_in_autocommit(connection: Connection) -> bool:
    return bool(getattr(connection.connection.dbapi_connection, "autocommit", False))


def _rewrite(connection: Connection, cursor: Any, statement: str, parameters: Any, call: Any, many: bool) -> Any:
    if (block := current_block()) and connection.dialect.name == "postgresql":
        is_bare = not parameters and call is not None and call.execution_options.get("no_parameters")
        with returning_to(None):
            statement = in_the_past(
                statement,
                block.moment,
                partial(rows_of, connection),
                doubles_percents=connection.dialect.paramstyle in ("format", "pyformat") and not is_bare,
                is_in_transaction=not is_in_autocommit(connection),
            )
    return statement, parameters


def rows_of(connection: Connection, query: str) -> Sequence[Any]:
    # The application may have asked for a server's cursor, which takes only a query.
    options = {"no_parameters": True, "stream_results": False, "yield_per": None}
    result = connection.exec_driver_sql(query, execution_options=options)
    return result.all() if result.returns_rows else []


def _load_in_its_time(call: ORMExecuteState) -> Any:
    if not (block := current_block()):
        return None
    # SQLAlchemy has no public name for the object whose expired attributes it loads.
    owner = (call.lazy_loaded_from or call.load_options._refresh_state) if call.is_select else None
    token: Any = owner.identity_token if owner else block.token
    # Changes that wait in the session belong to the present, and go on waiting.
    call.update_execution_options(autoflush=False, identity_token=token)
    # Otherwise the objects, and what they load eagerly, would wait until the result is read, perhaps after the block.
    is_streamed = call.execution_options.get("yield_per") or call.execution_options.get("stream_results")
    if not is_streamed:
        call.update_execution_options(prebuffer_rows=True)
    if token != block.token:
        with returning_to(token):
            return call.invoke_statement()
    block.endings[call.session] = partial(_expunge, call.session, token)
    return None


def _expunge(session: Session, token: Token) -> None:
    for state in session.identity_map.all_states():
        if state.identity_token == token and (row := state.obj()) is not None and row in session:
            session.expunge(row)


def _refuse_object_of_the_past(session: Session, row: Any) -> None:
    if isinstance(inspect(row).identity_token, Token):
        raise Invalid("This object was loaded inside everwas.as_of; load today's, and copy the values that you want.")


def _keep_lookups_in_their_time(identity_map: Any) -> None:
    """`Session.get` and a many-to-one attribute look here before any event, and would find today's object."""
    find = identity_map.get

    def get(self: Any, key: Any, default: Any = None) -> Any:
        return default if key[2] is None and current_block() else find(self, key, default)

    identity_map.get = get
