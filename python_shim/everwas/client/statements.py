"""Telling which of an application's own statements may write, and so need the context."""

import re
from typing import Any

from psycopg.sql import Composable

from everwas.client.running import AnyConnection, commits_by_itself

_START = re.compile(
    r"""(?: \s | --[^\n]*+ | /\*.*?\*/ )*+
        (?: (?P<may_commit> CALL | DO ) \b
          | (?: INSERT | UPDATE | DELETE | MERGE | TRUNCATE | COPY | WITH ) \b
          | SELECT \s++ (?: \* \s*+ FROM \s++ )? (?! count\( ) [\w."]++ \( )""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)


def may_write(statement: Any, connection: AnyConnection) -> bool:
    if isinstance(statement, Composable):
        statement = statement.as_string(connection)
    elif isinstance(statement, bytes):
        statement = statement.decode(connection.info.encoding)
    return isinstance(statement, str) and text_may_write(statement, commits_by_itself(connection))


def text_may_write(statement: str, is_alone: bool) -> bool:
    """Reads are left alone to keep them quick, and the rest because some of it cannot run inside a transaction."""
    start = _START.match(statement)
    return start is not None and not (start["may_commit"] and is_alone)
