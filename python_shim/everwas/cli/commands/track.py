"""`everwas track`."""

import re
from typing import Annotated, Any

import psycopg
import typer
from rich.progress import BarColumn, TaskProgressColumn

from everwas import Invalid, Store
from everwas.cli import options as o
from everwas.cli.confirming import connected
from everwas.cli.output import (
    as_plain,
    complain,
    print_json,
    print_result,
    print_table,
    progress_display,
    visible,
    working,
)
from everwas.cli.waiting import writing

_ESTIMATED_ROWS = """
    SELECT sum(greatest(reltuples, 0))::float8 FROM pg_class
    WHERE relkind = 'r' AND (oid = %(table)s::regclass OR oid IN (SELECT relid FROM pg_partition_tree(%(table)s)))"""


def _columns(help: str) -> Any:
    return typer.Option(metavar="COLUMN", help=f"{help} Repeat it for more; they replace the earlier ones.")


def track(
    context: typer.Context,
    table: o.Table = None,
    name: Annotated[str | None, typer.Option(help="The history's name. By default the table's, with - for _.")] = None,
    exclude: Annotated[list[str] | None, _columns("Save nothing of this column.")] = None,
    exclude_nothing: Annotated[bool, typer.Option("--exclude-nothing", help="Exclude no column any more.")] = False,
    mask: Annotated[list[str] | None, _columns("Save that this column changed, but never its value.")] = None,
    mask_nothing: Annotated[bool, typer.Option("--mask-nothing", help="Empty the list of masked columns.")] = False,
    ignore: Annotated[list[str] | None, _columns("Save no change of this column alone.")] = None,
    ignore_nothing: Annotated[bool, typer.Option("--ignore-nothing", help="Ignore no column any more.")] = False,
    unmask: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Save this column, which was taken for a secret's copy.")
    ] = None,
    renamed: Annotated[
        Any, o.json_option("""Columns that were copied and dropped, such as '{"name": "label"}'.""", advice="")
    ] = None,
    history: Annotated[
        str | None, typer.Option(metavar="TABLE", help="A table or view with an audit trail to bring along.")
    ] = None,
    replicated: Annotated[
        bool | None,
        typer.Option("--replicated/--not-replicated", help="Whether to save writes that logical replication brings."),
    ] = None,
    schema: Annotated[str | None, typer.Option(metavar="NAME", help="Track every table of this schema.")] = None,
    except_tables: Annotated[
        list[str] | None, typer.Option("--except", metavar="TABLE", help="With --schema, leave this table out.")
    ] = None,
    later: Annotated[
        bool, typer.Option("--later", help="Add the triggers, and leave the rows to a later run.")
    ] = False,
    batch_size: o.BatchSize = None,
    parallel_writers: Annotated[
        bool, typer.Option("--parallel-writers", help="Also switch the writers of declared types to parallel.")
    ] = False,
    as_json: o.AsJson = False,
) -> None:
    """Keep the history of a table or of a whole schema, or save what that history has missed."""
    options: dict[str, Any] = {
        "resource_name": name,
        "excluded": _chosen("exclude", exclude, exclude_nothing),
        "masked": _chosen("mask", mask, mask_nothing),
        "ignored": _chosen("ignore", ignore, ignore_nothing),
        "unmasked": unmask or None,
        "renamed": renamed,
        "history": history,
        "replicated": replicated,
    }
    if (table is None) == (schema is None):
        raise Invalid("Give either a TABLE or --schema.")
    if schema is None and except_tables:
        raise Invalid("--except leaves tables out of a schema; give --schema in place of TABLE.")
    if table is None and any(given is not None for given in options.values()):
        raise Invalid("Names and lists of columns belong to one table; track that table first, and then its schema.")

    with writing(context.obj), connected(context.obj) as connection:
        store = Store(connection)
        # If the table is refused, the writers stay as they were.
        with working("Tracking"), connection.transaction():
            if parallel_writers:
                store.set_writers("parallel")
            if table is not None:
                # A trail must meet the rows as they stand, so that call reads them itself.
                saved = store.track_table(table, **options, later=later or not history, on_warning=complain)
            else:
                outcomes = store.track_schema(str(schema), except_tables, later=True, on_warning=complain)

        def caught_up(each: str) -> int:
            return 0 if later or history else _catch_up(connection, each, batch_size)

        if table is not None:
            saved += caught_up(table)
            sequel = (
                "To save the rows that it has, run this again without --later."
                if later
                else f"Changes saved: {saved:,}."
            )
            print_result({"versionsSaved": saved}, as_json, f"The table {table} is tracked. {sequel}")
            return
        results = [(each, None if each.outcome == "refused" else caught_up(each.table_name)) for each in outcomes]
    if as_json:
        for each, count in results:
            print_json(as_plain(each) | {"versionsSaved": count})
    else:
        rows = ((each.table_name, each.outcome, count, each.reason) for each, count in results)
        print_table(["TABLE", "OUTCOME", "CHANGES SAVED", "REASON"], rows)
    if refused := sum(each.outcome == "refused" for each in outcomes):
        complain(f"Tables that cannot be tracked: {refused}. Mend them, or leave them out with --except.")
        raise typer.Exit(1)


def _chosen(option: str, columns: list[str] | None, is_emptied: bool) -> list[str] | None:
    if columns and is_emptied:
        raise Invalid(f"Give either --{option} or --{option}-nothing.")
    return [] if is_emptied else columns or None


def _catch_up(connection: psycopg.Connection[Any], table: str, batch_size: int | None) -> int:
    [(estimate,)] = connection.execute(_ESTIMATED_ROWS, {"table": table})
    with progress_display(BarColumn(), TaskProgressColumn()) as progress:
        task = progress.add_task(visible(f"Catching up {table}"), total=estimate or None)

        def advance(notice: str) -> None:
            if compared := re.match(r"catch_up: (\d+) rows", notice):
                progress.update(task, completed=int(compared[1]))
            else:
                complain(notice)

        return Store(connection).catch_up(table, batch_size, on_notice=advance)
