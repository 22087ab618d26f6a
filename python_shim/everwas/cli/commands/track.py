"""`everwas track`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import psycopg
import typer

from everwas import Invalid, Store
from everwas.cli import options as o
from everwas.cli.output import print_result, working
from everwas.cli.waiting import writing
from everwas.client.errors import translated
from everwas.embedded import install


def track(
    context: typer.Context,
    table: o.Table,
    name: Annotated[str | None, typer.Option(help="The type's name. By default the table's, with - for _.")] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="Leave this column out. Repeat it for more; they replace the earlier ones."
        ),
    ] = None,
    exclude_nothing: Annotated[bool, typer.Option("--exclude-nothing", help="Leave no column out any more.")] = False,
    renamed: Annotated[
        Any, o.json_option("""Columns' earlier names with those of today, such as '{"name": "label"}'.""", advice="")
    ] = None,
    history: Annotated[
        str | None, typer.Option(metavar="TABLE", help="A table or view with an audit trail to bring along.")
    ] = None,
    parallel_writers: Annotated[
        bool, typer.Option("--parallel-writers", help="Switch the store to parallel writers, which tracking needs.")
    ] = False,
    as_json: o.AsJson = False,
) -> None:
    """Keep the history of an ordinary table, or save what its history has missed."""
    if exclude and exclude_nothing:
        raise Invalid("Give either --exclude or --exclude-nothing.")
    excluded = [] if exclude_nothing else exclude or None
    with writing(context.obj), _in_one_transaction(context.obj) as store, working("Tracking"):
        if parallel_writers:
            store.set_writers("parallel")
        saved = store.track_table(table, name, excluded=excluded, renamed=renamed, history=history)
    print_result({"versionsSaved": saved}, as_json, f"The table {table} is tracked. Versions saved: {saved:,}.")


@contextmanager
def _in_one_transaction(target: str | None) -> Iterator[Store]:
    """If the table is refused, the writers stay as they were."""
    with translated(), install.environment_for(target), psycopg.connect(install.started_dsn(target)) as connection:
        connection.prepare_threshold = None
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        yield Store(connection)
