"""`everwas rebuild`."""

import typer

from everwas.cli import options as o
from everwas.cli.output import complain, print_result, working
from everwas.cli.waiting import writing


def rebuild(context: typer.Context, batch_size: o.BatchSize = None, as_json: o.AsJson = False) -> None:
    """Mend every derived row. The exit status is 1 if a version itself is damaged."""
    warnings: list[str] = []
    with writing(context.obj, any_format=True) as store, working("Rebuilding") as say:
        mended = store.rebuild(batch_size, on_notice=say, on_warning=warnings.append)
    print_result({"rowsMended": mended}, as_json, f"Rows mended: {mended}.")
    for warning in warnings:
        complain(warning)
    if warnings:
        raise typer.Exit(1)
