"""`everwas add`."""

from typing import Annotated

import typer

from everwas import Invalid
from everwas.activity import add_entry
from everwas.cli import options as o
from everwas.cli.output import print_result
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
    first: Annotated[str, typer.Argument(metavar="FROM", help="A local time: 14:00 today, or '2026-10-06 14:00'.")],
    last: Annotated[str, typer.Argument(metavar="TO", help="A time alone is on the day of FROM.")],
    label: Annotated[str, typer.Argument(metavar="LABEL")],
    device: Annotated[str | None, typer.Option(help="The device that it counts for.")] = None,
    time_zone: o.TimeZone = None,
    as_json: o.AsJson = False,
) -> None:
    """Add an entry by hand. The same start and label again corrects its end."""
    clock = Clock(time_zone)
    start = clock.moment_on(clock.today(), first)
    end = clock.moment_on(clock.day_of(start), last)
    if end <= start:
        raise Invalid(f"The end, {clock.show(end)}, is not after the start, {clock.show(start)}.")
    with writing(context.obj) as store:
        outcome = add_entry(store, start, end, label, device)
    length = show_hours(end - start)
    sentence = f"{_OUTCOMES[outcome]} {label}, {length} hours from {clock.show(start, '%Y-%m-%d %H:%M')}."
    print_result({"outcome": outcome}, as_json, sentence)
