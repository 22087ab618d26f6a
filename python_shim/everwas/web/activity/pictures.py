"""Where the marks of each picture go, in per cent. The figures that they show come from SQL as they are."""

import math
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from everwas.client.activity_results import ActivityPeriod, ActivityTotal
from everwas.ui.clock import Clock, step_starts
from everwas.ui.periods import Period

BUCKETS = {"day": "hour", "week": "day", "month": "day", "year": "month"}
_LABELS = {"day": "%H", "week": "%a %d", "month": "%d", "year": "%b"}
_GRID_STEPS = [timedelta(minutes=minutes) for minutes in (15, 30, 60, 120, 240, 600, 1200, 3000, 6000, 12000)]
_QUARTER = timedelta(minutes=15)
_MOST_MARKS, _MOST_SEGMENTS, _SHADES = 2000, 40, 4


class Mark(NamedTuple):
    offset: float
    size: float
    row: ActivityTotal | ActivityPeriod


class Column(NamedTuple):
    label: str
    inner: Period | None
    marks: list[Mark]
    whole: Mark | None
    before: Mark | None


class Cell(NamedTuple):
    week: int
    day: date
    covered: timedelta
    shade: int


def hour_starts(clock: Clock, day: Period) -> list[datetime]:
    """Each hour of the clock that the day touches, as reports divide it. Clocks jump on quarter hours."""
    quarters = step_starts(clock.start_of(day.first).replace(minute=0, second=0), clock.start_of(day.end), _QUARTER)
    local = [quarter.astimezone(clock.zone) for quarter in quarters]
    return [
        quarter
        for quarter, now, before in zip(quarters, local, [local[0], *local], strict=False)
        if now.minute == 0 or now.hour != before.hour
    ]


def _slots(clock: Clock, period: Period) -> list[tuple[datetime, Period | None]]:
    if period.unit == "day":
        return [(hour, None) for hour in hour_starts(clock, period)]
    days = (period.first + timedelta(n) for n in range((period.end - period.first).days))
    inner = dict.fromkeys(Period.around(day, BUCKETS[period.unit]) for day in days)
    return [(clock.start_of(each.first), each) for each in inner]


def _by_slot(clock: Clock, period: Period, rows: list[ActivityTotal]) -> dict[int, list[ActivityTotal]]:
    starts, found = [start for start, _ in _slots(clock, period)], defaultdict(list)
    for row in rows:
        found[sum(start <= row.bucket_start for start in starts[1:])].append(row)
    return found


def sum_of(rows: list[ActivityTotal]) -> timedelta:
    return sum((row.covered for row in rows), timedelta())


def in_stacking_order(category: str | None) -> tuple[bool, str | None]:
    return category is None, category


def stacked(rows: list[ActivityTotal], length: float) -> list[Mark]:
    """The longest rows end to end. All rows share the length, so time that is in two of them makes it no longer."""
    marks, offset, whole = [], 0.0, sum_of(rows)
    for row in sorted(rows[:_MOST_SEGMENTS], key=lambda row: in_stacking_order(row.key)):
        marks.append(Mark(offset, length * (row.covered / whole), row))
        offset += marks[-1].size
    return marks


def columns(
    clock: Clock, period: Period, rows: list[ActivityTotal], totals: list[ActivityTotal], earlier: list[ActivityTotal]
) -> tuple[list[Column], list[tuple[float, timedelta]]]:
    """The stacked bars and the lines of the grid, measured from the bottom."""
    parts, now = _by_slot(clock, period, rows), _by_slot(clock, period, totals)
    before = _by_slot(clock, period.previous, earlier)
    tallest = max(map(sum_of, [*now.values(), *before.values(), []]))
    step = next((step for step in _GRID_STEPS if tallest <= 5 * step), tallest)
    steps = max(math.ceil(tallest / step), 1)

    def bar(found: list[ActivityTotal]) -> Mark | None:
        return Mark(0, 100 * (found[0].covered / step) / steps, found[0]) if found else None

    drawn = []
    for number, (start, inner) in enumerate(_slots(clock, period)):
        whole = bar(now[number])
        marks = stacked(parts[number], whole.size) if whole else []
        drawn.append(Column(clock.show(start, _LABELS[period.unit]), inner, marks, whole, bar(before[number])))
    return drawn, [(100 * n / steps, n * step) for n in range(steps + 1)]


def offset_of(moment: datetime, start: datetime, end: datetime) -> float:
    # In UTC, because Python subtracts two times of one zone as if its clocks never changed.
    start = start.astimezone(UTC)
    return 100 * ((moment - start) / (end - start))


def lanes(
    start: datetime, end: datetime, periods: list[ActivityPeriod], always: list[ActivityPeriod]
) -> tuple[dict[str, list[Mark]], int]:
    """Each device's marks, and how many of the shortest are left out. Those of `always` are not."""
    found = defaultdict(list)
    longest = sorted(periods, key=lambda each: (each not in always, each.start_at - each.end_at))[:_MOST_MARKS]
    for each in sorted(longest, key=lambda each: (each.device, each.start_at)):
        offset = offset_of(each.start_at, start, end)
        found[each.device].append(Mark(offset, offset_of(each.end_at, start, end) - offset, each))
    return found, len(periods) - len(longest)


def calendar(clock: Clock, year: Period, rows: list[ActivityTotal]) -> list[Cell]:
    covered = {clock.day_of(row.bucket_start): row.covered for row in rows}
    most, monday = max(covered.values(), default=timedelta.resolution), Period.around(year.first, "week").first
    days = (year.first + timedelta(n) for n in range((year.end - year.first).days))
    lengths = {day: covered.get(day, timedelta()) for day in days}
    return [
        Cell((day - monday).days // 7, day, length, math.ceil(_SHADES * (length / most)))
        for day, length in lengths.items()
    ]
