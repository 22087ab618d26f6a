"""The panels of the overview of activity. Each is a function that gathers the values for its template."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from starlette.responses import Response

from everwas import NotFound
from everwas.ui.lookups import category_names
from everwas.ui.periods import Period
from everwas.web.activity import assignment_form, pictures
from everwas.web.activity.category_tree import category_tree
from everwas.web.activity.rule_form import exact_pattern
from everwas.web.activity.selection import Selection
from everwas.web.site import Visit

_COLOURS = 20


def _colours(visit: Visit) -> Callable[[str | None], str]:
    """By the age of its rules, so that a new category changes no other's colour. One without rules goes by its name."""
    places = {name: place for place, name in enumerate(category_names(visit.store))}

    def colour(name: str | None) -> str:
        if not name:
            return "none"
        # Counted from the end, which the fewest rules reach.
        by_name = -1 - zlib.crc32(name.encode()) % (_COLOURS // 2)
        return f"c{places.get(name, by_name) % _COLOURS}"

    return colour


def _total(selection: Selection) -> dict[str, Any]:
    store, clock, now = selection.visit.store, selection.visit.clock, selection.report()
    return {
        "now": now,
        "before": replace(selection, period=selection.period.previous).report(),
        "unwatched": store.activity_unwatched_days(
            *selection.span, time_zone=clock.name, day_start=clock.day_start, device=selection.device
        ),
        "latest": None if now else selection.latest_day(),
    }


def _chart(selection: Selection) -> dict[str, Any]:
    period, bucket, warnings = selection.period, pictures.BUCKETS[selection.period.unit], list[str]()
    rows, totals = selection.report("category", bucket, on_warning=warnings.append), selection.report(None, bucket)
    earlier = replace(selection, period=period.previous).report(None, bucket)
    columns, grid = pictures.columns(selection.visit.clock, period, rows, totals, earlier)
    return {
        "columns": columns,
        "grid": grid,
        "bucket": bucket,
        "legend": sorted({row.key for row in rows}, key=pictures.in_stacking_order),
        "shared": pictures.sum_of(rows) - pictures.sum_of(totals),
        "warnings": warnings,
    }


def _top(selection: Selection) -> dict[str, Any]:
    key_name = selection.visit.asked("by") or "app"
    return {"key_name": key_name, "rows": selection.report(key_name)}


def _categories(selection: Selection) -> dict[str, Any]:
    rows = selection.report("category")
    return {"rows": rows, "tree": category_tree(selection, rows)}


def _uncategorised(selection: Selection) -> dict[str, Any]:
    left = replace(selection, category="")
    return {"left": left, "found": {name: left.report(name) for name in ("app", "domain")}}


def _timeline(selection: Selection) -> dict[str, Any]:
    selection = replace(selection, period=Period("day", selection.period.first))
    visit, (start, end) = selection.visit, selection.span
    periods = visit.store.activity_periods(start, end, selection.device, category=selection.category)
    hit = visit.clock.optional_moment(visit.asked("hit"))
    at_hit = [each for each in periods if hit and each.start_at <= hit < each.end_at]
    lanes, left_out = pictures.lanes(start, end, periods, at_hit)
    hours = pictures.hour_starts(visit.clock, selection.period)
    return {
        "lanes": lanes,
        "left_out": left_out,
        "hours": [(pictures.offset_of(hour, start, end), hour) for hour in hours if hour >= start],
        "hit": hit,
        "hit_offset": hit and pictures.offset_of(hit, start, end),
        "at_hit": at_hit,
        "assignments": [
            entry
            for entry in visit.store.activity_entries(start, end)
            if entry.kind == "assignment" and (not selection.device or entry.device in (None, selection.device))
        ],
        "stops": assignment_form.dragging_stops(selection),
        **assignment_form.choices(selection),
    }


def _calendar(selection: Selection) -> dict[str, Any]:
    year = selection.in_year()
    return {"cells": pictures.calendar(selection.visit.clock, year.period, year.report(None, "day"))}


_PANELS = {
    "total": _total,
    "chart": _chart,
    "top": _top,
    "categories": _categories,
    "uncategorised": _uncategorised,
    "timeline": _timeline,
    "calendar": _calendar,
}


def panel(visit: Visit, name: str) -> Response:
    if name not in _PANELS:
        raise NotFound("There is no such panel.")
    selection = Selection.of(visit)
    values = _PANELS[name](selection)
    return visit.page(
        f"panels/{name}.html",
        selection=selection,
        period=selection.period,
        colour=_colours(visit),
        exact_pattern=exact_pattern,
        **values,
    )
