"""`everwas assign`."""

from datetime import timedelta
from typing import Annotated

import typer

from everwas.cli import options as o
from everwas.cli.confirming import DryRun
from everwas.cli.glance import UNCATEGORISED
from everwas.cli.output import as_plain, print_json, print_lines
from everwas.cli.refreshing import refresh_reports
from everwas.cli.waiting import writing
from everwas.ui.clock import Clock, show_hours


def assign(
    context: typer.Context,
    first: o.StretchFrom,
    last: o.StretchTo,
    category: Annotated[str, typer.Argument(metavar="CATEGORY", help="Such as Work/Acme, or '' for none.")],
    device: o.Device = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for everwas entries to show.")] = None,
    dry_run: DryRun = False,
    time_zone: o.TimeZone = None,
    as_json: o.AsJson = False,
) -> None:
    """Give a stretch of time a category, whatever the rules say. It adds no time."""
    clock = Clock(time_zone)
    start, end = clock.stretch(first, last)
    with writing(context.obj) as store:
        moved = store.preview_assignment(start, end, category, device)
        entry_id = None if dry_run else store.assign_category(start, end, category, device, note)
        saved = [entry for entry in store.activity_entries(start, end) if entry.entry_id == entry_id]
        if saved:
            refresh_reports(store)
    if as_json:
        print_json({"entryId": entry_id, "moved": [as_plain(row) for row in moved]})
        return
    total = show_hours(sum((row.moved for row in moved), timedelta()))
    verb = "would move" if dry_run else "moved"
    print_lines(
        [
            f"{clock.show_range(start, end)}: {total} hours {verb} to {category or UNCATEGORISED}.",
            *(f"{show_hours(row.moved):>7} from {row.category or UNCATEGORISED}" for row in moved),
            *([] if moved else ["Nothing counts in that time under another category. To add time, use everwas add."]),
            *(f"To undo it: everwas entries remove {entry.short_id}" for entry in saved),
        ]
    )
