"""`everwas add`."""

from datetime import timedelta
from typing import Annotated, Any

import typer

from everwas.cli import hints
from everwas.cli import options as o
from everwas.cli.confirming import DryRun, Yes, confirm_change
from everwas.cli.moving import moving, with_moves
from everwas.cli.output import complain, print_result
from everwas.ui.clock import Clock, show_hours

_OUTCOMES = {
    "added": "Added",
    "grown": "Lengthened",
    "shrunk": "Shortened",
    "moved": "Moved",
    "already_there": "Already there:",
    "hidden": "Added, with its label hidden by a privacy rule:",
    "skipped": "Left out by a privacy rule:",
}


def add(
    context: typer.Context,
    first: o.StretchFrom,
    last: o.StretchTo,
    label: Annotated[str, typer.Argument(metavar="LABEL")],
    device: Annotated[str | None, typer.Option(help="The device that it counts for.")] = None,
    time_zone: o.TimeZone = None,
    as_json: o.AsJson = False,
    yes: Yes = False,
    category: Annotated[str | None, typer.Option(help="Its category, whatever the rules say.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Add an entry by hand. The same start and label again correct its end or its category."""
    clock = Clock(time_zone)
    start, end = clock.stretch(first, last)
    length = show_hours(end - start)
    if end - start > timedelta(hours=24) and not (yes or dry_run):
        confirm_change([f"{clock.show_range(start, end)} is {length} hours."], is_final=False)
    given: dict[str, Any] = {"from_at": start, "to_at": end, "label": label, "device": device, "category": category}
    with moving(context.obj, "add_entry", given, dry_run, as_json) as (store, moves):
        hints.tell_if_new_category(store, category)
        outcome = store.add_entry(**given)
        overlaps = [
            entry.overlap
            for entry in store.activity_entries(start, end, with_overlap=True)
            if (entry.kind, entry.start_at, entry.end_at) == ("entry", start, end) and entry.overlap
        ]
    sentence = f"{_OUTCOMES[outcome]} {label}, {length} hours from {clock.show(start, '%Y-%m-%d %H:%M')}."
    print_result(with_moves(moves, outcome=outcome), as_json, sentence)
    if overlaps and outcome != "skipped":
        complain(
            f"Other activity already covers {show_hours(overlaps[0])} hours of that time, which may now be in two rows "
            "of a report. To move time to another category, use everwas assign."
        )
