"""`everwas untrack`."""

import typer

from everwas.cli import options as o
from everwas.cli.output import print_result
from everwas.cli.waiting import writing


def untrack(context: typer.Context, table: o.Table, as_json: o.AsJson = False) -> None:
    """Stop saving a table's changes, and keep its history."""
    with writing(context.obj) as store:
        store.untrack_table(table)
    print_result({"untracked": table}, as_json, f"The table {table} is not tracked now. Any history that it has stays.")
