"""Calling the routines as a SQL caller does, with no client between."""

import json
from contextlib import contextmanager

import psycopg
import pytest
from psycopg.rows import namedtuple_row
from psycopg.types.json import Jsonb


def call(db, routine, *arguments, **named):
    """The rows that a routine returns. A dict, or a list of them, is sent as JSON."""
    places = ["%s"] * len(arguments) + [f"{name} => %s" for name in named]
    values = [_sent(value) for value in (*arguments, *named.values())]
    verb = "CALL" if routine == "migrate_type" else "SELECT * FROM"
    cursor = db.cursor(row_factory=namedtuple_row)
    return cursor.execute(f"{verb} everwas.{routine}({', '.join(places)})", values).fetchall()


def one(db, routine, *arguments, **named):
    """The one row that a routine returns, or its one value."""
    (row,) = call(db, routine, *arguments, **named)
    return row[0] if len(row) == 1 else row


def _sent(value):
    is_json = isinstance(value, dict) or (isinstance(value, list) and value and isinstance(value[0], dict))
    return Jsonb(value) if is_json else value


@contextmanager
def refused(status, rule=None, says=""):
    """Expect a problem. The dict that it yields is filled with it."""
    problem = {}
    with pytest.raises(psycopg.Error) as caught:
        yield problem
    assert caught.value.sqlstate == f"PT{status}", caught.value
    problem.update(json.loads(caught.value.diag.message_detail))
    assert problem.get("rule") == rule or rule is None, problem
    assert says in problem["detail"]


@contextmanager
def with_context(db, **context):
    with db.transaction():
        db.execute("SELECT set_config('everwas.context', %s, true)", [json.dumps(context)])
        yield
