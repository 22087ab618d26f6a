"""`everwas health`."""

import typer

from everwas import connect
from everwas.cli import options as o
from everwas.cli.output import print_results
from everwas.cli.wording import in_its_words


def health(context: typer.Context, as_json: o.AsJson = False) -> None:
    """List what needs attention, without reading any data. The exit status is 1 if there is anything."""
    with connect(context.obj, any_format=True) as store:
        findings = store.health()
    if findings:
        headers = ["CHECK", "SUBJECT", "DETAIL"]
        print_results(
            findings, as_json, headers, lambda f: (f.check_name, f.subject, in_its_words(f.detail, [f.subject]))
        )
        raise typer.Exit(1)
    if not as_json:
        print("The store is healthy.")
