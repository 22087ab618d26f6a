"""The statements behind Django's and Alembic's migration operations. They have no parameters, and so can be printed."""

from collections.abc import Iterable, Mapping

from psycopg import sql

from everwas.client.calls import json_text, listed

PARALLEL_WRITERS = "SELECT everwas.set_writers('parallel')"
INSTALL_BY_HAND = "-- Install the store first, with sql/install.sql or everwas migrate."


def track(
    table: str,
    resource_name: str | None = None,
    excluded: Iterable[str] | None = None,
    renamed: Mapping[str, str] | None = None,
    history: str | None = None,
) -> str:
    """`table` and `history` are names as SQL spells them."""
    columns = None if excluded is None else listed(excluded)
    given = {"resource_name": resource_name, "excluded": columns, "renamed": json_text(renamed or None)}
    arguments = [sql.quote(table), *(f"{name} => {sql.quote(v)}" for name, v in given.items() if v is not None)]
    if history is not None:
        # Reversing a migration keeps the type, which has the trail already when the migration runs again.
        own_name = f"(SELECT translate(lower(relname), '_', '-') FROM pg_class WHERE oid = to_regclass({arguments[0]}))"
        arguments.append(f"""history => CASE WHEN NOT EXISTS (
            SELECT FROM everwas.list_tables() t
            WHERE t.tracked IS NULL AND t.resource_name = {sql.quote(resource_name) if resource_name else own_name})
            THEN {sql.quote(history)}::regclass END""")
    return f"SELECT everwas.track_table({', '.join(arguments)})"


def untrack(table: str) -> str:
    return f"SELECT everwas.untrack_table({sql.quote(table)})"
