"""The statements behind Django's and Alembic's migration operations. They have no parameters, and so can be printed."""

from collections.abc import Iterable, Mapping

from psycopg import sql

from everwas.client.calls import json_text, listed

PARALLEL_WRITERS = "SELECT everwas.set_writers('parallel')"
INSTALL_BY_HAND = "-- Install the store first, with sql/install.sql or everwas migrate."


def track(
    table: str,
    resource_name: str | None = None,
    renamed: Mapping[str, str] | None = None,
    history: str | None = None,
    later: bool = False,
    **lists: Iterable[str] | None,
) -> str:
    """`table` and `history` are names as SQL spells them."""
    given: dict[str, object] = {name: listed(columns) for name, columns in lists.items() if columns is not None}
    given |= {"resource_name": resource_name, "renamed": json_text(renamed or None), "history": history}
    given["later"] = later or None
    arguments = [sql.quote(table), *(f"{name} => {sql.quote(v)}" for name, v in given.items() if v is not None)]
    return f"SELECT everwas.track_table({', '.join(arguments)})"


def track_schema(schema: str, except_tables: Iterable[str], own_table: str, later: bool) -> str:
    """`own_table` is where the migrations keep their state. It is left out if it is in that schema."""
    name, others = sql.quote(schema), sql.quote(listed(except_tables))
    return f"""SELECT * FROM everwas.track_schema({name}, {others}::text[] || ARRAY(
        SELECT tablename::text FROM pg_catalog.pg_tables
        WHERE schemaname = {name} AND tablename = {sql.quote(own_table)}), later => {later})"""


def untrack(table: str) -> str:
    return f"SELECT everwas.untrack_table({sql.quote(table)})"
