"""Drawing reports of activity. Every figure comes from `activity_report` or `activity_timesheet`."""

import itertools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import NamedTuple

from rich.cells import cell_len

from everwas.cli.output import bar, fitted, terminal_width, visible
from everwas.client.activity_results import ActivityTotal
from everwas.ui.clock import Clock, show_hours

# Takes a key and a bucket.
Ask = Callable[[str | None, str | None], list[ActivityTotal]]

_WIDEST, _NARROWEST, _TOP = 100, 50, 5
UNCATEGORISED = "(uncategorised)"
_NO_KEY = {"category": UNCATEGORISED, "domain": "(no site)"}
_BUCKET_NAMES = {"hour": "%a %d %b %H:%M", "day": "%a %d %b", "week": "%G-W%V", "month": "%b %Y"}


class Line(NamedTuple):
    label: str
    covered: timedelta
    before: timedelta | None = None


def _width() -> int:
    return min(max(terminal_width(), _NARROWEST), _WIDEST)


def _drawn(heading: str, lines: Sequence[Line], width: int) -> list[str]:
    def change(line: Line) -> str:
        if line.before is None:
            return ""
        sign = "+" if line.covered >= line.before else "-"
        return f" {show_hours(line.before):>6} {sign}{show_hours(abs(line.covered - line.before)):<6}"

    if not lines:
        return []
    largest = max(line.covered for line in lines) or timedelta.resolution
    label_width = min(max(cell_len(heading), *(cell_len(line.label) for line in lines)), width // 2)
    room = width - label_width - 9 - len(change(lines[0]))
    before = "" if lines[0].before is None else f"{'now':>7} before"
    return [f"{fitted(heading, label_width)}{before}".rstrip()] + [
        f"{fitted(line.label, label_width)} {show_hours(line.covered):>6}{change(line)}  "
        f"{bar(line.covered / largest, room)}".rstrip()
        for line in lines
    ]


def _by_key(rows: list[ActivityTotal], earlier: list[ActivityTotal] | None, key_name: str) -> list[Line]:
    before = {row.key: row.covered for row in earlier or []}
    now = {row.key: row.covered for row in rows}
    now |= {key: timedelta() for key in before if key not in now}
    return [
        Line(
            _NO_KEY.get(key_name, "(none)") if key is None else visible(key) or '""',
            covered,
            None if earlier is None else before.get(key, timedelta()),
        )
        for key, covered in now.items()
    ]


def _by_bucket(clock: Clock, rows: list[ActivityTotal], bucket: str) -> list[Line]:
    return [Line(clock.show(row.bucket_start, _BUCKET_NAMES[bucket]), row.covered) for row in rows]


def _print(lines: list[str]) -> None:
    if lines:
        print("", *lines, sep="\n")


def print_total(title: str, ask: Ask, ask_before: Ask | None, key_name: str | None, bucket: str | None) -> bool:
    """Print the first line, which adds up those rows, and return whether there is anything more to show."""
    now, before = (asked(key_name, bucket) if asked else [] for asked in (ask, ask_before))
    comparison = f", after {show_hours(total_of(before))} in the period before"
    total = f"{show_hours(total_of(now))} hours" if now else "nothing"
    print(f"{visible(title)}: {total}{comparison if ask_before else ''}")
    return bool(now or before)


def total_of(rows: list[ActivityTotal]) -> timedelta:
    return sum((row.covered for row in rows), timedelta())


def in_two_rows(ask: Ask, key_name: str | None, bucket: str | None) -> list[str]:
    """A sentence, if the rows add up to at least half a minute more than the time that they cover."""
    twice = total_of(ask(key_name, bucket)) - total_of(ask(None, None)) if key_name else timedelta()
    if twice < timedelta(seconds=30):
        return []
    return [f"By {key_name}, {show_hours(twice)} hours are in two rows, because two things went on at once."]


def print_glance(clock: Clock, ask: Ask, ask_before: Ask | None, bucket: str) -> None:
    _print(_drawn(bucket.upper() + "S", _by_bucket(clock, ask(None, bucket), bucket), _width()))

    def panel(heading: str, key_name: str, width: int) -> list[str]:
        lines = _by_key(ask(key_name, None), ask_before(key_name, None) if ask_before else None, key_name)
        return _drawn(heading, [line for line in lines if line.label != _NO_KEY["domain"]][:_TOP], width)

    _print(panel("CATEGORIES", "category", _width()))
    half = _width() // 2 - 2
    if ask_before or half < 36:
        _print(panel("APPLICATIONS", "app", _width()))
        _print(panel("SITES", "domain", _width()))
    else:
        columns = itertools.zip_longest(
            panel("APPLICATIONS", "app", half), panel("SITES", "domain", half), fillvalue=""
        )
        _print([f"{fitted(left, half)}    {right}".rstrip() for left, right in columns])


def print_breakdown(
    clock: Clock, ask: Ask, ask_before: Ask | None, key_name: str | None, bucket: str | None, top: int
) -> None:
    rows = ask(key_name, bucket)
    if key_name is None:
        assert bucket
        _print(_drawn(bucket.upper() + "S", _by_bucket(clock, rows, bucket), _width()))
        return
    groups = [(start, list(group)) for start, group in itertools.groupby(rows, lambda row: row.bucket_start)]
    for start, group in groups if bucket else [(None, rows)]:
        heading = clock.show(start, _BUCKET_NAMES[bucket]) if start and bucket else key_name.upper()
        lines = _by_key(group, ask_before(key_name, None) if ask_before and not bucket else None, key_name)
        _print(_drawn(heading, lines[:top], _width()))
        if len(lines) > top:
            print(f"and {len(lines) - top} more; see --top")
