"""`everwas verify`."""

import typer

from everwas import connect
from everwas.cli import options as o
from everwas.cli.output import complain, print_results, working


def verify(context: typer.Context, as_json: o.AsJson = False) -> None:
    """Check every version and every derived row. The exit status is 1 if there is a fault."""
    with connect(context.obj, any_format=True) as store, working("Verifying"):
        faults = store.verify()
    if faults:
        headers = ["CHECK", "ENTITY", "VERSION", "DETAIL"]
        print_results(faults, as_json, headers, lambda f: (f.check_name, f.entity_id, f.version_id, f.detail))
        complain(f"The store is not sound; faults found: {len(faults)}.")
        raise typer.Exit(1)
    if not as_json:
        print("The store is sound.")
