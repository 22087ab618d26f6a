"""`everwas untrack`."""

from typing import Annotated

import typer

from everwas import Invalid
from everwas.cli import options as o
from everwas.cli.output import print_result
from everwas.cli.waiting import writing


def untrack(
    context: typer.Context,
    table: o.Table = None,
    name: Annotated[str | None, typer.Option(help="In place of TABLE: the name of a dropped table's history.")] = None,
    as_json: o.AsJson = False,
) -> None:
    """Stop saving a table's changes, and keep its history."""
    if table is None and name is None:
        raise Invalid("Give either a TABLE or --name.")
    with writing(context.obj) as store:
        store.untrack_table(table, name)
    table = table or name
    print_result({"untracked": table}, as_json, f"The table {table} is not tracked now. Any history that it has stays.")
