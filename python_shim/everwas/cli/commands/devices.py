"""`everwas devices`."""

import sys
from typing import Annotated, Any

import typer

from everwas import connect
from everwas.cli import options as o
from everwas.cli.confirming import DryRun, Yes, confirm_change
from everwas.cli.moving import moving, with_moves
from everwas.cli.output import print_result, print_results
from everwas.ui.clock import Clock

devices = o.group("List each device's watchers and their days, or rename one.", runs_bare=True)


@devices.callback(invoke_without_command=True)
def list_devices(context: typer.Context, time_zone: o.TimeZone = None, as_json: o.AsJson = False) -> None:
    if context.invoked_subcommand is None:
        o.require_store(context.obj)
        clock = Clock(time_zone)
        with connect(context.obj) as store:
            print_results(
                store.activity_observers(),
                as_json,
                ["DEVICE", "FIRST", "LAST", "TYPE", "BUCKET"],
                lambda w: (
                    w.device,
                    *(at and clock.show_day(at) for at in (w.first_at, w.last_at)),
                    w.resource_name,
                    w.bucket,
                ),
            )


@devices.command(cls=o.CommandWithoutRepeats)
def rename(
    context: typer.Context,
    old: Annotated[str, typer.Argument(metavar="OLD")],
    new: Annotated[str, typer.Argument(metavar="NEW")],
    bucket: Annotated[str | None, typer.Option(help="Only the watcher of this bucket.")] = None,
    as_json: o.AsJson = False,
    host: Annotated[str | None, typer.Option(help="Only the watchers that came with this host.")] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Rename a device, or join its history to another's. Later imports follow."""
    renaming: dict[str, Any] = {"old_name": old, "new_name": new, "bucket": bucket, "host": host}
    with moving(context.obj, "rename_device", renaming, dry_run, as_json) as (store, moves):
        if moves and not yes and sys.stdin.isatty():
            confirm_change([], is_final=False)
        moved = store.rename_device(**renaming)
    print_result(with_moves(moves, watchersMoved=moved), as_json, f"Watchers moved from {old} to {new}: {moved}.")
