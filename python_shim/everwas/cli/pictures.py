"""The commands that draw where the time went. Every figure in them comes from `summarize`."""

import itertools
import math
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any
from uuid import UUID

import typer
from rich.cells import cell_len

from everwas import Gone, Invalid, NotFound, Store, SummaryRow, connect
from everwas.cli import hints
from everwas.cli import options as o
from everwas.cli.output import bar, fitted, print_json, terminal_width, visible
from everwas.client.calls import Moment
from everwas.clock import Clock, show_duration, step_starts

commands = typer.Typer()
_PANEL = "Reading"
_SHADES = "·░▒▓█"
_NARROWEST = 50
_INSTANT = timedelta(microseconds=1)

GroupBy = Annotated[str | None, typer.Option("--by", metavar="POINTER", help="Group by this field, such as /app.")]


@commands.command(rich_help_panel=_PANEL)
def summary(
    context: typer.Context,
    resource_name: o.TypeName,
    first: o.From = "today",
    last: o.To = None,
    group_by: GroupBy = None,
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


def _label(store: Store, key: str | None) -> str:
    """A key as people know it. One that is an entity with a name shows as that name."""
    if key is None:
        return "(none)"
    with suppress(ValueError, NotFound, Gone):
        name = store.get_entity(UUID(key)).content.get("name")
        return visible(name if isinstance(name, str) else key)
    return visible(key) or '""'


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
        lines += [(indent + _label(store, row.key) if is_grouped else when, row) for row in group[:top]]
        if len(group) > top:
            lines.append((f"{indent}and {len(group) - top} more; see --top", None))

    # Instants cover nothing, so where there are only those, the bars show their number.
    has_time = any(row.covered for row in rows)
    sizes = {row: row.covered.total_seconds() if has_time else row.observations for row in rows}
    largest, width = max(sizes.values()), max(terminal_width(), _NARROWEST)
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


@commands.command(rich_help_panel=_PANEL)
def timeline(
    context: typer.Context,
    day: Annotated[str, typer.Argument(metavar="DAY", help="today, yesterday or 2026-10-06.")] = "today",
    resource_name: o.OfType = None,
    group_by: GroupBy = None,
    day_start: o.DayStart = o.MIDNIGHT,
    time_zone: o.TimeZone = None,
    top: o.Top = 12,
    as_json: o.AsJson = False,
) -> None:
    """Draw a day, with one lane for each type, or with --by for each key."""
    clock = Clock(time_zone, day_start)
    start, end = clock.range(day, None)
    if isinstance(start, str) or isinstance(end, str) or (end.date() - start.date()).days != 1:
        raise Invalid(f"{day!r} is not a day; write today, yesterday or 2026-10-06.")
    with connect(context.obj) as store:
        types = (
            [resource_name]
            if resource_name
            else sorted(schema.content["resourceName"] for schema in store.list_entities("entity_schema"))
        )
        if as_json:
            for (name, key), cells in _lanes(store, start, end, types, group_by, timedelta(minutes=15)).items():
                for row in cells.values():
                    cell = {"start": row.bucket_start, "observations": row.observations}
                    print_json({"type": name, "key": key, **cell, "covered": row.covered.total_seconds()})
        else:
            print_timeline(store, clock, start, end, types, group_by, top)


def _lanes(
    store: Store, start: datetime, end: datetime, types: list[str], group_by: str | None, step: timedelta
) -> dict[tuple[str, str | None], dict[int, SummaryRow]]:
    lanes: dict[tuple[str, str | None], dict[int, SummaryRow]] = defaultdict(dict)
    for name in types:
        for row in store.summarize(start, end, name, group_by=group_by, step=step):
            lanes[name, row.key][(row.bucket_start - start) // step] = row
    return lanes


def print_timeline(
    store: Store, clock: Clock, start: datetime, end: datetime, types: list[str], group_by: str | None, top: int = 12
) -> None:
    width = max(terminal_width(), _NARROWEST)
    cells_per_hour = max(count for count in (1, 2, 3, 4, 6) if 25 * count + 20 <= width)
    step = timedelta(hours=1) / cells_per_hour
    starts = step_starts(start, end, step)
    lanes = _lanes(store, start, end, types, group_by, step)
    print(f"{clock.show(start, '%A %Y-%m-%d')} ({clock.name}), {60 // cells_per_hour} minutes a cell")
    if not lanes:
        print("Nothing found.")
        hints.tell_where_observations_are(store, clock, types[0] if len(types) == 1 else None)
        return

    def label_of(name: str, key: str | None) -> str:
        if group_by is None or (key is None and len(types) > 1):
            return name
        return _label(store, key)

    totals = {lane: sum((row.covered for row in cells.values()), timedelta()) for lane, cells in lanes.items()}
    labels = {lane: label_of(*lane) for lane in sorted(lanes, key=lambda lane: -totals[lane])[:top]}
    label_width = min(max(map(cell_len, labels.values())), width - len(starts) - 9)
    tick = 3 * cells_per_hour
    print(" " * (label_width + 1), "".join(clock.show(at, "%H").ljust(tick) for at in starts[::tick]).rstrip())
    for lane, label in labels.items():
        cells = lanes[lane]
        shades = (_SHADES[math.ceil(4 * cells[n].covered / step)] if n in cells else " " for n in range(len(starts)))
        print(f"{fitted(label, label_width)} │{''.join(shades)}│ {show_duration(totals[lane])[:-7]:>5}")
    if len(lanes) > top:
        print(f"and {len(lanes) - top} more; see --top")
