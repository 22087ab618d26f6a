"""`everwas search`."""

import itertools
from collections.abc import Iterable
from typing import Annotated

import typer

from everwas import connect
from everwas.cli import hints
from everwas.cli import options as o
from everwas.cli.output import json_text, print_csv, print_results
from everwas.client.activity_results import FoundActivity
from everwas.ui.activity_csv import found_csv, text_of
from everwas.ui.clock import Clock, show_duration

_FIRST_SCREEN = 20


def print_found(clock: Clock, found: Iterable[FoundActivity], as_json: bool = False) -> None:
    def cells(row: FoundActivity) -> tuple[object, ...]:
        parts = [row.content.get("app"), text_of(row), row.content.get("url")]
        what = " · ".join(part for part in parts if isinstance(part, str) and part) or json_text(row.content)
        return clock.show(row.start_at), show_duration(row.duration)[:-4], row.device, what

    print_results(found, as_json, ["START", "LASTED", "DEVICE", "WHAT"], cells, rows_for_widths=_FIRST_SCREEN)


def search(
    context: typer.Context,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="Plain text, in any case.")],
    first: o.From = "all",
    last: o.To = None,
    limit: o.Limit = None,
    time_zone: o.TimeZone = None,
    as_json: o.AsJson = False,
    as_csv: o.AsCsv = False,
) -> None:
    """Find text in titles, addresses and labels, newest first."""
    o.refuse_both(as_json, as_csv)
    clock = Clock(time_zone)
    with connect(context.obj) as store:
        listing = store.search_activity(text, *clock.range(first, last), page_size=min(o.page_size(limit), 100))
        found = itertools.islice(listing, limit)
        head = list(itertools.islice(found, 1))
        if as_csv:
            print_csv(found_csv(itertools.chain(head, found), clock.zone))
        else:
            print_found(clock, itertools.chain(head, found), as_json)
        if not head:
            hints.tell_where_activity_is(store, clock)
