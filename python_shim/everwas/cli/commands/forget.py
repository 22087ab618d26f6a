"""`everwas forget`."""

import functools
import itertools
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

import typer

from everwas import Forgotten, Observation, Store
from everwas.activity.items import UNKNOWN_HOST
from everwas.cli import hints
from everwas.cli import options as o
from everwas.cli.confirming import SHOWN_MATCHES, DryRun, Yes, confirm
from everwas.cli.moving import tell_moves, with_moves
from everwas.cli.output import as_plain, complain, json_text, print_result, print_table, working
from everwas.cli.refreshing import refresh_reports
from everwas.cli.waiting import writing
from everwas.client import activity_types
from everwas.client.calls import Moment
from everwas.ui.clock import Clock
from everwas.ui.lookups import find_type

_INSTANT = timedelta(microseconds=1)


def forget(
    context: typer.Context,
    first: o.From,
    last: o.To = None,
    resource_name: o.OfType = None,
    containing: o.Containing = None,
    matching: o.Matching = None,
    referring_to: o.ReferringTo = None,
    observer: o.Observer = None,
    time_zone: o.TimeZone = None,
    batch_size: o.BatchSize = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: o.AsJson = False,
) -> None:
    """Delete the observations in a range of time, and the contents that nothing else refers to."""
    clock = Clock(time_zone)
    start, end = clock.range_to_delete(first, last)

    def described(verb: str, counts: Forgotten) -> str:
        return (
            f"{verb} {counts.observations_deleted} observations and {counts.contents_deleted} contents from "
            f"{clock.show_range(start, end)}, keeping {counts.contents_kept} contents that something else refers to."
        )

    with writing(context.obj) as store:
        filters = {"resource_name": resource_name, "containing": containing, "matching": matching}
        filters |= {"referring_to": referring_to, "observer_ids": hints.observers_named(store, observer)}
        run = functools.partial(store.forget, start, end, **filters, batch_size=batch_size)
        told = {}
        if store.activity_observers():
            told = with_moves(tell_moves(store, "forget", {"from_at": start, "to_at": end, **filters}, as_json))
        if (dry_run or not yes) and not as_json:
            _print_matches(store, clock, start, end, filters)
        if not (yes or dry_run):
            confirm(described("This would delete", run(dry_run=True)))
        with working("Forgetting") as say:
            counts = run(dry_run=dry_run, on_notice=say, on_warning=complain)
        if not dry_run:
            refresh_reports(store)
        if observer and not resource_name:
            _tell_of_remaining_tabs(store, start, end, filters)
    print_result(as_plain(counts) | told, as_json, described("This would delete" if dry_run else "Deleted", counts))


def _print_matches(store: Store, clock: Clock, start: Moment, end: Moment, filters: dict[str, Any]) -> None:
    """An observation goes whole, so this also tells how far those at the range's ends reach."""
    spared = _spared(store, start, end, filters)

    def going(since: Moment) -> Iterator[Observation]:
        found = store.list_observations(since, end, **filters, page_size=SHOWN_MATCHES)
        return (match for match in found if match.entity_id not in spared)

    if spared:
        print(f"Away records and assignments that reach outside the range stay: {len(spared)}.")
    matches = list(itertools.islice(going(start), SHOWN_MATCHES))
    if not matches:
        return
    print_table(
        ["START", "OBSERVED"], ((clock.show(m.fact_range.lower or start), json_text(m.observed)) for m in matches)
    )
    if isinstance(start, datetime) and (earliest := matches[0].fact_range.lower) and earliest < start:
        print(f"The first of them begins before the range, at {clock.show(earliest)}.")
    if isinstance(end, datetime):
        at_end = going(end - _INSTANT)
        if (latest := max((m.fact_range.upper or end for m in at_end), default=end)) > end:
            print(f"The last of them goes on after the range, until {clock.show(latest)}.")


def _spared(store: Store, start: Moment, end: Moment, filters: dict[str, Any]) -> set[UUID]:
    """What `forget` leaves at the range's ends, and the sample must not show."""
    if any(value is not None for name, value in filters.items() if name != "observer_ids"):
        return set()
    return {
        match.entity_id
        for name in (activity_types.AWAY, activity_types.ASSIGNMENTS, activity_types.SKIPPED_TABS)
        for edge in (start, end)
        if isinstance(edge, datetime) and find_type(store, name)
        for match in store.list_observations(
            edge, edge + _INSTANT, resource_name=name, observer_ids=filters["observer_ids"]
        )
        if (match.fact_range.lower or edge) < edge
    }


def _tell_of_remaining_tabs(store: Store, start: Moment, end: Moment, filters: dict[str, Any]) -> None:
    ids = [
        observer.observer_id
        for observer in store.activity_observers()
        if (observer.device, observer.resource_name) == (UNKNOWN_HOST, activity_types.TABS)
        and observer.observer_id not in filters["observer_ids"]
    ]
    theirs: dict[str, Any] = filters | {"observer_ids": ids}
    if ids and any(store.list_observations(start, end, **theirs, page_size=1)):
        complain(
            "The browser tabs of that time stay, because their host is unknown. "
            f"For those, use --observer {UNKNOWN_HOST} --type {activity_types.TABS}."
        )
