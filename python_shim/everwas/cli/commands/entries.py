"""`everwas entries`."""

from typing import Annotated, Any

import typer

from everwas import connect
from everwas.cli import options as o
from everwas.cli.confirming import DryRun
from everwas.cli.glance import UNCATEGORISED
from everwas.cli.moving import moving, with_moves
from everwas.cli.output import print_result, print_results
from everwas.client.activity_results import ActivityEntry
from everwas.ui.clock import Clock, show_hours


class _ListsByDefault(o.Group):
    """`entries last-week` is `entries list last-week`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_named = args and args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if is_named else ["list", *args])


entries = typer.Typer(cls=_ListsByDefault, help="List entries by hand and assignments, or remove one.")


@entries.command("list", cls=o.CommandWithoutRepeats)
def list_entries(
    context: typer.Context,
    first: o.From = "all",
    last: o.To = None,
    time_zone: o.TimeZone = None,
    as_json: o.AsJson = False,
) -> None:
    """List those in a range. The word list can be left out."""
    clock = Clock(time_zone)

    def row_of(entry: ActivityEntry) -> list[str | None]:
        is_entry = entry.kind == "entry"
        what, more = (entry.label, entry.category) if is_entry else (entry.category or UNCATEGORISED, entry.note)
        return [
            entry.short_id,
            clock.show(entry.start_at or "-infinity", "%Y-%m-%d %H:%M"),
            show_hours(entry.end_at - entry.start_at) if entry.start_at and entry.end_at else None,
            entry.kind,
            entry.device or "(all)",
            f"{what or ''} ({more})" if more else what,
        ]

    with connect(context.obj) as store:
        found = store.activity_entries(*clock.range(first, last))
    print_results(found, as_json, ["ID", "START", "HOURS", "KIND", "DEVICE", "LABEL OR CATEGORY"], row_of)


@entries.command("remove", cls=o.CommandWithoutRepeats)
def remove_entry(
    context: typer.Context,
    any_id: Annotated[str, typer.Argument(metavar="ID", help="As everwas entries shows it.")],
    as_json: o.AsJson = False,
    dry_run: DryRun = False,
) -> None:
    """Remove one, with its label or note."""
    with moving(context.obj, "remove_entry", {"id": any_id}, dry_run, as_json) as (store, moves):
        entry_id = store.remove_entry(any_id)
    print_result(with_moves(moves, entryId=entry_id), as_json, f"Removed {any_id}.")
