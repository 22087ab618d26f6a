"""`everwas report`."""

import functools
import re
from datetime import datetime, timedelta
from fractions import Fraction
from typing import Annotated, Any, NamedTuple

import typer

from everwas import Invalid, Store, connect
from everwas.cli import glance, hints
from everwas.cli import options as o
from everwas.cli.output import as_plain, complain, print_csv, print_json, print_lines
from everwas.client.activity_results import ActivityTotal
from everwas.client.calls import Moment
from everwas.ui.activity_csv import Notes, totals_csv
from everwas.ui.clock import Clock, show_hours

_MOST_DAYS_BY_BUCKET = {"hour": 1.1, "day": 32, "week": 120}
_warn_once = functools.cache(complain)


class Rounding(NamedTuple):
    step: timedelta
    is_up: bool

    def __str__(self) -> str:
        return f"each row rounded {'up ' if self.is_up else ''}to {show_hours(self.step)}"


def _step(text: str) -> timedelta:
    typed = re.fullmatch(r"(\d{1,4}(?:\.\d{1,4})?) ?(m|min|h|)", text.strip().lower())
    minutes = Fraction(typed[1]) * (60 if typed[2] == "h" else 1) if typed else Fraction()
    if minutes.denominator > 1 or not 1 <= minutes <= 24 * 60:
        raise typer.BadParameter("it must be whole minutes, up to a day, such as 15m, 0.1h or 1h")
    return timedelta(minutes=int(minutes))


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
    step: Annotated[
        timedelta | None,
        typer.Option("--round", parser=_step, metavar="15m", help="Round each row, and total the rounded rows."),
    ] = None,
    up: Annotated[bool, typer.Option("--up", help="Round up, and not to the nearest.")] = False,
) -> None:
    """Show where the time went: by default this week at a glance."""
    o.refuse_both(as_json, as_csv)
    if up and not step:
        raise Invalid("--up needs --round, such as --round 15m.")
    rounding = Rounding(step, up) if step else None
    if (as_json or as_csv or rounding) and not bucket:
        key_name = key_name or "category"
    clock = Clock(time_zone, day_start)
    span = clock.range(first, last)
    with connect(context.obj) as store:
        start, end = _closed(store, clock, *span)
        spans = [_span_before(clock, first, last, *span), (start, end)] if compare else [(start, end)]
        asks = [asker(store, clock, *each, device, category, rounding) for each in spans]
        exact = asker(store, clock, start, end, device, category) if rounding else asks[-1]
        title = ", ".join(map(str, filter(None, [clock.show_days(start, end), device, category, rounding])))
        if as_json or as_csv:
            rows = [row for ask in asks for row in ask(key_name, bucket)]
            has_rows = bool(rows)
            notes = _notes(store, clock, spans, key_name, bucket, device, category) if rounding else None
            if as_csv:
                print_csv(totals_csv(rows, key_name, clock.zone, notes))
            for row in rows if as_json else []:
                print_json(
                    row if notes is None else as_plain(row) | {"notes": notes.get((row.bucket_start, row.key), [])}
                )
            if rounding:
                complain(f"{title}: {show_hours(glance.total_of(asks[-1](key_name, bucket)))} hours.")
            for sentence in glance.in_two_rows(exact, key_name, bucket):
                complain(sentence)
        else:
            before = asks[0] if compare else None
            has_rows = print_report(clock, title, start, end, asks[-1], before, key_name, bucket, top, bool(rounding))
            keys = [key_name] if key_name or bucket else ["category", "app"]
            twice = [sentence for key in keys for sentence in glance.in_two_rows(exact, key, bucket)]
            print_lines(["", *twice] if twice else [])
        if rounding or category:
            hints.tell_overlaps(store, clock, start, end, device, category)
        hints.tell_unwatched_days(store, clock, start, end, device)
        hints.tell_stray_buckets(store)
        if not has_rows and category:
            hints.tell_categories(store, category)
        if not has_rows:
            hints.tell_where_activity_is(store, clock)


def _notes(
    store: Store,
    clock: Clock,
    spans: list[tuple[datetime, datetime]],
    key_name: str | None,
    bucket: str | None,
    device: str | None,
    category: str | None,
) -> Notes:
    options: dict[str, Any] = {"time_zone": clock.name, "day_start": clock.day_start}
    return {
        (row.bucket_start, row.key): row.notes
        for span in spans
        for row in store.activity_notes(*span, key_name, bucket=bucket, device=device, category=category, **options)
    }


def asker(
    store: Store,
    clock: Clock,
    start: datetime,
    end: datetime,
    device: str | None = None,
    category: str | None = None,
    rounding: Rounding | None = None,
) -> glance.Ask:
    options: dict[str, Any] = {"time_zone": clock.name, "day_start": clock.day_start, "on_warning": _warn_once}
    options |= {"device": device, "category": category}

    @functools.cache
    def ask(key_name: str | None, bucket: str | None) -> list[ActivityTotal]:
        if rounding is None:
            return store.activity_report(start, end, key_name, bucket=bucket, **options)
        return store.activity_timesheet(
            start, end, rounding.step, round_up=rounding.is_up, group_by=key_name, bucket=bucket, **options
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
    totals_rows: bool = False,
) -> bool:
    if key_name or bucket:
        # The store judges these two before anything is printed.
        ask(key_name, bucket)
    if not glance.print_total(title, ask, ask_before, *((key_name, bucket) if totals_rows else (None, None))):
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
