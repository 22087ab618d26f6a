"""The means of removal for a tracked table, as in removals.py. Each gets a connection in the place of a store.

A canary whose place begins with "excluded " must never reach the store.
"""

from psycopg.types.json import Jsonb

from tests.support.plain_sql import call, one, with_context
from tests.support.removals import BALLAST
from tests.support.tables import entity, now, versions

TABLE_REMOVALS = {}


def removal(means):
    TABLE_REMOVALS[means.__name__] = means
    return means


def _set_row(db, table, canary, age, column="label"):
    values = [canary(f"{age} text"), canary(f"{age} long text") + BALLAST, [canary(f"{age} element")]]
    meta = Jsonb({"secret": canary(f"{age} json value"), "n": 1})
    db.execute(
        f"UPDATE {table} SET ({column}, long, tags, meta, secret) = (%s, %s, %s, %s, %s) WHERE id <> 'neighbour'",
        [*values, meta, canary(f"excluded {age} value")],
    )


def plant_row(db, table, canary, key="row", context="kept context"):
    """A row that came with a trail, and was deleted, reverted and undone. Its column `name` is now `label`."""
    db.execute(f"""
        CREATE TABLE {table} (id text PRIMARY KEY, name text UNIQUE, long text, tags text[], meta jsonb, secret text,
                              other text);
        INSERT INTO {table} (id, other) VALUES ('{key}', NULL), ('neighbour', '{canary("kept neighbour")}');
        CREATE TABLE trail AS
        SELECT '{key}' AS id, '{canary("text in a trail")}' AS name, '{canary("excluded value in a trail")}' AS secret,
               now() - interval '1 day' AS recorded_at,
               jsonb_build_object('job', '{table}', 'who', '{canary(f"{context} in a trail")}') AS context""")
    _set_row(db, table, canary, "first", "name")
    one(db, "track_table", table, excluded=["secret"], ignored=["tags"], history="trail")
    db.execute(f"DROP TABLE trail; ALTER TABLE {table} RENAME name TO label")
    with with_context(db, job=table, who=canary(context)):
        _set_row(db, table, canary, "second")
    db.execute(f"DELETE FROM {table} WHERE id = %s", [key])
    one(db, "revert_entity", versions(db, key, table)[-2].version_id)
    with with_context(db, undone=table):
        _set_row(db, table, canary, "undone")
    call(db, "undo", {"undone": table})


@removal
def delete_a_row(db, table, canary):
    keys = canary("first key"), canary("second key")
    plant_row(db, table, canary, keys[0], "context")
    db.execute(f"UPDATE {table} SET id = %s WHERE id = %s", keys[::-1])
    yield
    db.execute(f"DELETE FROM {table} WHERE id = %s", keys[1:])
    for key in keys:
        one(db, "delete_entity", entity(db, key, table))


@removal
def redact_a_row(db, table, canary):
    plant_row(db, table, canary, context="context")
    yield
    with with_context(db, erasing=table):
        db.execute(f"UPDATE {table} SET label = id, long = NULL, tags = NULL, meta = NULL, secret = NULL")
    one(db, "redact", entity(db, "row", table), {"label": "row", "long": None, "tags": None, "meta": None})
    one(db, "redact_contexts", {"job": table}, {"who": None})
    # Neither may bring the old values back.
    call(db, "undo", {"erasing": table})
    one(db, "revert_entity", versions(db, "row", table)[0].version_id)


@removal
def retire_columns(db, table, canary):
    plant_row(db, table, canary)
    yield
    for path in ["/label", "/long", "/tags", "/meta/secret"]:
        db.execute("CALL everwas.retire_field(%s, %s, batch_size => 2)", [table.replace("_", "-"), path])
    _set_row(db, table, canary, "late")
    db.execute(f"ALTER TABLE {table} DROP label, DROP long, DROP tags, DROP secret")
    db.execute(f"UPDATE {table} SET meta = meta - 'secret'")


@removal
def prune_a_table(db, table, canary):
    plant_row(db, table, canary, canary("key"), "context")
    db.execute(f"UPDATE {table} SET label = %s WHERE id = 'neighbour'", [canary("text of a row that stays")])
    yield
    db.execute(f"DELETE FROM {table} WHERE id <> 'neighbour'; UPDATE {table} SET label = NULL")
    db.execute("CALL everwas.prune(%s, %s, batch_size => 2)", [now(db), table.replace("_", "-")])


@removal
def delete_a_dropped_tables_rows(db, table, canary):
    plant_row(db, table, canary, canary("key"), "context")
    row = entity(db, canary("key"), table)
    yield
    db.execute(f"DROP TABLE {table}")
    one(db, "delete_entity", row)
