"""`everwas report`."""

import functools
from datetime import datetime, timedelta
from typing import Annotated

import typer

from everwas import Invalid, Store, connect
from everwas.cli import glance, hints
from everwas.cli import options as o
from everwas.cli.output import complain, print_csv, print_json
from everwas.client.activity_results import ActivityTotal
from everwas.client.calls import Moment
from everwas.ui.activity_csv import totals_csv
from everwas.ui.clock import Clock

_MOST_DAYS_BY_BUCKET = {"hour": 1.1, "day": 32, "week": 120}


def report(
    context: typer.Context,
    first: o.From = "this-week",
    last: o.To = None,
    key_name: Annotated[
        str | None, typer.Option("--by", metavar="KEY", help="app, title, domain, category or device.")
    ] = None,
    bucket: Annotated[str | None, typer.Option(help="hour, day, week or month.")] = None,
    device: o.Device = None,
    category: Annotated[str | None, typer.Option(help="Only this category, and those below it.")] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Set the period before beside it.")] = False,
    day_start: o.DayStart = o.MIDNIGHT,
    time_zone: o.TimeZone = None,
    top: o.Top = 20,
    as_json: o.AsJson = False,
    as_csv: o.AsCsv = False,
) -> None:
    """Show where the time went: by default this week at a glance."""
    o.refuse_both(as_json, as_csv)
    clock = Clock(time_zone, day_start)
    span = clock.range(first, last)
    with connect(context.obj) as store:
        start, end = _closed(store, clock, *span)
        spans = [_span_before(clock, first, last, *span), (start, end)] if compare else [(start, end)]
        asks = [asker(store, clock, *each, device, category) for each in spans]
        if as_json or as_csv:
            key_name = key_name or (None if bucket else "category")
            rows = [row for ask in asks for row in ask(key_name, bucket)]
            has_rows = bool(rows)
            if as_csv:
                print_csv(totals_csv(rows, key_name, clock.zone))
            for row in rows if as_json else []:
                print_json(row)
        else:
            title = ", ".join(filter(None, [clock.show_days(start, end), device, category]))
            has_rows = print_report(
                clock, title, start, end, asks[-1], asks[0] if compare else None, key_name, bucket, top
            )
        hints.tell_unwatched_days(store, clock, start, end, device)
        if not has_rows and category:
            hints.tell_categories(store, category)
        if not has_rows:
            hints.tell_where_activity_is(store, clock)


def asker(
    store: Store, clock: Clock, start: datetime, end: datetime, device: str | None = None, category: str | None = None
) -> glance.Ask:
    warn_once = functools.cache(complain)

    @functools.cache
    def ask(key_name: str | None, bucket: str | None) -> list[ActivityTotal]:
        return store.activity_report(
            start,
            end,
            key_name,
            bucket=bucket,
            time_zone=clock.name,
            day_start=clock.day_start,
            device=device,
            category=category,
            on_warning=warn_once,
        )

    return ask


def print_report(
    clock: Clock,
    title: str,
    start: datetime,
    end: datetime,
    ask: glance.Ask,
    ask_before: glance.Ask | None = None,
    key_name: str | None = None,
    bucket: str | None = None,
    top: int = 20,
) -> bool:
    if key_name or bucket:
        # The store judges these two before anything is printed.
        ask(key_name, bucket)
    if not glance.print_total(title, ask, ask_before):
        return False
    if key_name or bucket:
        glance.print_breakdown(clock, ask, ask_before, key_name, bucket, top)
    else:
        fitting = (name for name, days in _MOST_DAYS_BY_BUCKET.items() if end - start <= timedelta(days))
        glance.print_glance(clock, ask, ask_before, next(fitting, "month"))
    return True


def _closed(store: Store, clock: Clock, start: Moment, end: Moment) -> tuple[datetime, datetime]:
    """An open range would hold endless buckets, so it is closed around the activity that there is."""
    if isinstance(start, datetime) and isinstance(end, datetime):
        return start, end
    observers = store.activity_observers()
    extents = [store.observed_range(start, end, name) for name in {each.resource_name for each in observers} if name]
    moments = [at for extent in extents if extent for at in (extent.lower, extent.upper) if at]
    moments = moments or [at for at in (start, end) if isinstance(at, datetime)] or [clock.moment("today")]
    first_day, last_day = clock.day_of(min(moments)), clock.day_of(max(moments))
    if isinstance(end, datetime):
        return min(clock.start_of(first_day), end - timedelta(days=1)), end
    return start if isinstance(start, datetime) else clock.start_of(first_day), clock.start_of(
        last_day + timedelta(days=1)
    )


def _span_before(clock: Clock, first: str, last: str | None, start: Moment, end: Moment) -> tuple[datetime, datetime]:
    if isinstance(start, str) or isinstance(end, str):
        raise Invalid("--compare needs a range with both ends, such as last-week.")
    period = clock.period(first) if last is None else None
    return clock.start_of(period.previous.first) if period else start - (end - start), start
