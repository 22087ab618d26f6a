"""`everwas health`."""

import typer

from everwas import connect
from everwas.cli import options as o
from everwas.cli.output import print_results


def health(context: typer.Context, as_json: o.AsJson = False) -> None:
    """List what needs attention, without reading any data. The exit status is 1 if there is anything."""
    with connect(context.obj, any_format=True) as store:
        findings = store.health()
    if findings:
        print_results(findings, as_json, ["CHECK", "SUBJECT", "DETAIL"], lambda f: (f.check_name, f.subject, f.detail))
        raise typer.Exit(1)
    if not as_json:
        print("The store is healthy.")
