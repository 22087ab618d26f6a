"""Tracked tables, as a SQL caller sees them."""

from uuid import uuid4

from psycopg.types.json import Jsonb

from tests.support.cluster import value
from tests.support.plain_sql import call, one

POLICIES = """
    CREATE TABLE policies (id integer PRIMARY KEY, holder text, premium numeric);
    INSERT INTO policies VALUES (1, 'Ann', 10), (2, 'Bo', 20)"""


def entity(db, key, table="policies"):
    return one(db, "row_entity", table, Jsonb(key))


def versions(db, key, table="policies"):
    return call(db, "list_versions", entity(db, key, table))


def past(db, key, field=None, table="policies"):
    """Each version's content or one field of it, and 'archived' for one that is."""
    archived = {change.version_id for change in changes_of(db, key, table) if change.after is None}
    return [
        "archived" if v.version_id in archived else v.content.get(field) if field else v.content
        for v in versions(db, key, table)
    ]


def changes_of(db, key, table="policies"):
    return call(db, "table_changes", table, Jsonb(key))


def now(db):
    return value(db, "SELECT clock_timestamp()")


def as_of(db, moment, table="policies"):
    return db.execute(f"SELECT * FROM everwas.table_as_of(NULL::{table}, %s) ORDER BY 1", [moment]).fetchall()


def rows_of(db, table="policies"):
    return db.execute(f"SELECT * FROM {table} ORDER BY 1").fetchall()


def new_role(db, options=""):
    name = f"role_{uuid4().hex}"
    db.execute(f"CREATE ROLE {name} {options}")
    return name
