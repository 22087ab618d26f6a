"""`everwas assign`."""

from typing import Annotated, Any

import typer

from everwas.cli import hints
from everwas.cli import options as o
from everwas.cli.confirming import DryRun
from everwas.cli.glance import UNCATEGORISED
from everwas.cli.moving import tell_moves, with_moves
from everwas.cli.output import as_plain, print_json, print_lines
from everwas.cli.refreshing import refresh_reports
from everwas.cli.waiting import writing
from everwas.client.activity_results import MovedTime
from everwas.ui.clock import Clock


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
    given: dict[str, Any] = {"from_at": start, "to_at": end, "category": category, "device": device, "note": note}
    entry_id = None
    with writing(context.obj) as store:
        moves = tell_moves(store, "assign_category", given, as_json)
        hints.tell_if_new_category(store, category)
        if not dry_run:
            entry_id = store.assign_category(**given)
            refresh_reports(store)
        saved = [entry for entry in store.activity_entries(start, end) if entry.entry_id == entry_id]
    if as_json:
        moved = [as_plain(MovedTime(m.from_category or None, m.moved)) for m in moves if m.from_category is not None]
        print_json(with_moves(moves, entryId=entry_id, moved=moved))
        return
    if not moves:
        print("Nothing counts in that time under another category. To add time, use everwas add.")
    for entry in saved:
        print_lines([f"{clock.show_range(start, end)} now counts as {entry.category or UNCATEGORISED}."])
        print(f"To undo it: everwas entries remove {entry.short_id}")
