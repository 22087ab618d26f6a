"""`everwas summary`. Every figure comes from `summarize`."""

import itertools
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer
from rich.cells import cell_len

from everwas import Store, SummaryRow, connect
from everwas.cli import hints
from everwas.cli import options as o
from everwas.cli.drawing import NARROWEST, key_label
from everwas.cli.output import bar, fitted, print_json, terminal_width
from everwas.client.calls import Moment
from everwas.ui.clock import Clock, show_duration

_INSTANT = timedelta(microseconds=1)


def summary(
    context: typer.Context,
    resource_name: o.TypeName,
    first: o.From = "today",
    last: o.To = None,
    group_by: o.GroupBy = None,
    bucket: Annotated[str | None, typer.Option(help="hour, day, week or month.")] = None,
    during: Annotated[str | None, typer.Option(metavar="TYPE", help="Only the time that this type covers.")] = None,
    during_containing: Annotated[Any, o.json_option("Of that type, only content that contains this.")] = None,
    during_observer: Annotated[
        str | None, typer.Option(metavar="ID|DEVICE", help="Of that type, only what this entity or device observed.")
    ] = None,
    containing: o.Containing = None,
    matching: o.Matching = None,
    referring_to: o.ReferringTo = None,
    observer: o.Observer = None,
    day_start: o.DayStart = o.MIDNIGHT,
    time_zone: o.TimeZone = None,
    top: o.Top = 20,
    as_json: o.AsJson = False,
) -> None:
    """Draw how much time a type's observations cover."""
    clock = Clock(time_zone, day_start)
    start, end = clock.range(first, last)
    with connect(context.obj) as store:
        span = _closed(store, resource_name, start, end) if bucket else (start, end)
        rows = store.summarize(
            *span,
            resource_name,
            group_by=group_by,
            bucket=bucket,
            time_zone=clock.name,
            day_start=day_start,
            containing=containing,
            matching=matching,
            referring_to=referring_to,
            observer_ids=hints.observers_named(store, observer),
            during=during,
            during_containing=during_containing,
            during_observer_ids=hints.observers_named(store, during_observer),
        )
        if as_json:
            for row in rows:
                print_json(row)
        else:
            title = f"{resource_name} during {during}" if during else resource_name
            shown = span if rows else (start, end)
            print_summary(store, clock, title, *shown, rows, bucket, top, is_grouped=group_by is not None)
        if not rows:
            hints.tell_where_observations_are(store, clock, resource_name)
        elif group_by and all(row.key is None for row in rows):
            hints.tell_fields(store, resource_name, group_by)


def _closed(store: Store, resource_name: str, start: Moment, end: Moment) -> tuple[Moment, Moment]:
    """An open range would hold endless buckets, so it is closed around the type's observations."""
    if isinstance(start, datetime) and isinstance(end, datetime):
        return start, end
    extent = store.observed_range(start, end, resource_name)
    if not (extent and extent.lower and extent.upper):
        # Any instant of the range is as empty as the rest, and the store still judges the other arguments.
        if isinstance(end, datetime):
            return end - _INSTANT, end
        at = start if isinstance(start, datetime) else datetime.now(UTC)
        return at, at + _INSTANT
    return extent.lower if start == "-infinity" else start, extent.upper + _INSTANT if end == "infinity" else end


def print_summary(
    store: Store,
    clock: Clock,
    title: str,
    start: Moment,
    end: Moment,
    rows: list[SummaryRow],
    bucket: str | None = None,
    top: int = 20,
    is_grouped: bool = True,
) -> None:
    print(f"{title}, {clock.show_range(start, end)}")
    if not rows:
        print("Nothing found.")
        return
    # A line is a heading or a note, or the label of a row.
    lines: list[tuple[str, SummaryRow | None]] = []
    for bucket_start, members in itertools.groupby(rows, lambda row: row.bucket_start):
        group = list(members)
        when = clock.show(bucket_start, "%Y-%m-%d %H:%M%z" if bucket == "hour" else "%Y-%m-%d") if bucket else "all"
        if bucket and is_grouped:
            lines.append((when, None))
        indent = "  " if bucket and is_grouped else ""
        lines += [(indent + key_label(store, row.key) if is_grouped else when, row) for row in group[:top]]
        if len(group) > top:
            lines.append((f"{indent}and {len(group) - top} more; see --top", None))

    # Instants cover nothing, so where there are only those, the bars show their number.
    has_time = any(row.covered for row in rows)
    sizes = {row: row.covered.total_seconds() if has_time else row.observations for row in rows}
    largest, width = max(sizes.values()), max(terminal_width(), NARROWEST)
    label_width = min(max(cell_len(label) for label, row in lines if row), width * 2 // 5)
    time_width = len(show_duration(max(row.covered for row in rows)))
    count_width = len(f"{max(row.observations for row in rows):,}")
    room = width - label_width - time_width - count_width - 7
    for label, row in lines:
        if row is None:
            print(label)
            continue
        figures = f"{show_duration(row.covered):>{time_width}}  {row.observations:>{count_width},}×"
        print(f"{fitted(label, label_width)}  {figures}  {bar(sizes[row] / largest, room)}".rstrip())
