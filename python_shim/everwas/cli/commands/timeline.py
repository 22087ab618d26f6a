"""`everwas timeline`. Every figure comes from `summarize`."""

import math
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Annotated

import typer
from rich.cells import cell_len

from everwas import Invalid, Store, SummaryRow, connect
from everwas.cli import hints
from everwas.cli import options as o
from everwas.cli.drawing import NARROWEST, key_label
from everwas.cli.output import fitted, print_json, terminal_width
from everwas.ui.clock import Clock, show_duration, step_starts

_SHADES = "·░▒▓█"


def timeline(
    context: typer.Context,
    day: Annotated[str, typer.Argument(metavar="DAY", help="today, yesterday or 2026-10-06.")] = "today",
    resource_name: o.OfType = None,
    group_by: o.GroupBy = None,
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
    width = max(terminal_width(), NARROWEST)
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
        return key_label(store, key)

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
