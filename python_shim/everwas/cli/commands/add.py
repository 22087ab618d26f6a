"""`everwas add`."""

from datetime import timedelta
from typing import Annotated

import typer

from everwas.activity import add_entry
from everwas.cli import options as o
from everwas.cli.confirming import Yes, confirm_change
from everwas.cli.output import complain, print_result
from everwas.cli.refreshing import refresh_reports
from everwas.cli.waiting import writing
from everwas.ui.clock import Clock, show_hours

_OUTCOMES = {
    "added": "Added",
    "grown": "Lengthened",
    "shrunk": "Shortened",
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
) -> None:
    """Add an entry by hand. The same start and label again corrects its end."""
    clock = Clock(time_zone)
    start, end = clock.stretch(first, last)
    length = show_hours(end - start)
    if end - start > timedelta(hours=24) and not yes:
        confirm_change([f"{clock.show_range(start, end)} is {length} hours."], is_final=False)
    with writing(context.obj) as store:
        outcome = add_entry(store, start, end, label, device)
        overlaps = [
            entry.overlap
            for entry in store.activity_entries(start, end, with_overlap=True)
            if (entry.kind, entry.start_at, entry.end_at) == ("entry", start, end) and entry.overlap
        ]
        refresh_reports(store)
    sentence = f"{_OUTCOMES[outcome]} {label}, {length} hours from {clock.show(start, '%Y-%m-%d %H:%M')}."
    print_result({"outcome": outcome}, as_json, sentence)
    if overlaps and outcome != "skipped":
        complain(
            f"Other activity already covers {show_hours(overlaps[0])} hours of that time, which may now be in two rows "
            "of a report. To move time to another category, use everwas assign."
        )
