"""`everwas retire-field`."""

import functools
from typing import Annotated

import typer

from everwas.cli import options as o
from everwas.cli.confirming import DryRun, Yes, confirm
from everwas.cli.output import print_result, working
from everwas.cli.waiting import writing


def retire_field(
    context: typer.Context,
    resource_name: o.TypeName,
    path: Annotated[str, typer.Argument(metavar="POINTER", help="The field, such as /title or '/tabs/*/title'.")],
    batch_size: o.BatchSize = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: o.AsJson = False,
) -> None:
    """Remove one field from a type's whole history, and from all that arrives later."""

    def described(verb: str, count: int) -> str:
        return f"{verb} {path} from {count} versions of {resource_name}, and from all that arrive later."

    with writing(context.obj) as store:
        run = functools.partial(store.retire_field, resource_name, path, batch_size=batch_size)
        if not (yes or dry_run):
            confirm(described("This would remove", run(dry_run=True)))
        with working("Retiring") as say:
            count = run(dry_run=dry_run, on_notice=say)
    print_result({"versionsChanged": count}, as_json, described("This would remove" if dry_run else "Removed", count))
