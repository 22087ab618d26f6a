"""`everwas observations`."""

import itertools

import typer

from everwas import Observation, connect
from everwas.cli import hints
from everwas.cli import options as o
from everwas.cli.output import json_text, print_results
from everwas.ui.clock import Clock, show_duration


def observations(
    context: typer.Context,
    first: o.From = "today",
    last: o.To = None,
    resource_name: o.OfType = None,
    containing: o.Containing = None,
    matching: o.Matching = None,
    referring_to: o.ReferringTo = None,
    observer: o.Observer = None,
    as_of: o.AsOf = None,
    time_zone: o.TimeZone = None,
    descending: o.Descending = False,
    limit: o.Limit = None,
    as_json: o.AsJson = False,
) -> None:
    """List what was observed in a range of time."""
    clock = Clock(time_zone)
    start, end = clock.range(first, last)

    def row(observation: Observation) -> tuple[object, ...]:
        began, ended = observation.fact_range.lower, observation.fact_range.upper
        assert began and ended
        seen = "(deleted)" if observation.observed is None else json_text(observation.observed)
        return clock.show(began), show_duration(ended - began), observation.content["contentVersionId"], seen

    with connect(context.obj) as store:
        found = store.list_observations(
            start,
            end,
            resource_name,
            as_of=clock.optional_moment(as_of),
            containing=containing,
            matching=matching,
            referring_to=referring_to,
            observer_ids=hints.observers_named(store, observer),
            descending=descending,
            page_size=o.page_size(limit),
        )
        headers = [f"START ({clock.name})", "LASTED", "CONTENT VERSION", "OBSERVED"]
        rows = itertools.islice(found, limit)
        head = list(itertools.islice(rows, 1))
        print_results(itertools.chain(head, rows), as_json, headers, row)
        if not head:
            hints.tell_where_observations_are(store, clock, resource_name)
