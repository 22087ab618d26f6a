"""The views of activity. A page is only a frame, whose panels each ask their own question."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from starlette.responses import RedirectResponse, Response

from everwas import Invalid, NotFound
from everwas.client import activity_types
from everwas.client.activity_results import ActivityTotal, FoundActivity
from everwas.client.results import Page
from everwas.ui.activity_csv import found_csv, totals_csv
from everwas.ui.clock import step_starts
from everwas.ui.lookups import category_names
from everwas.ui.periods import Period
from everwas.web import pictures
from everwas.web.site import Visit, csv_file

_COLOURS, _PAGE_SIZE = 20, 50


def _period(visit: Visit) -> Period:
    if period := visit.clock.period(visit.asked("period") or "this-week"):
        return period
    raise Invalid("That is not a period; write one like 2026, 2026-10, 2026-W41 or 2026-10-06.")


def _span(visit: Visit, period: Period) -> tuple[datetime, datetime]:
    return visit.clock.start_of(period.first), visit.clock.start_of(period.end)


def _report(
    visit: Visit, period: Period, key_name: str | None = None, bucket: str | None = None, **more: Any
) -> list[ActivityTotal]:
    start, end = _span(visit, period)
    chosen: dict[str, Any] = {"device": visit.asked("device"), "category": visit.asked("category")} | more
    days: dict[str, Any] = {"bucket": bucket, "time_zone": visit.clock.name, "day_start": visit.clock.day_start}
    return visit.store.activity_report(start, end, key_name, **days, **chosen)


def _colours(visit: Visit) -> Callable[[str | None], str]:
    """By the age of its rules, so that a new category changes no other's colour."""
    names = category_names(visit.store)
    classes: dict[str | None, str] = {name: f"c{number % _COLOURS}" for number, name in enumerate(names)}
    return lambda name: classes.get(name, "none")


def home(visit: Visit) -> Response:
    latest = max((each.last_at for each in visit.store.activity_observers() if each.last_at), default=None)
    if latest is None:
        return RedirectResponse("/types", 303)
    week = Period.around(min(visit.clock.day_of(latest), visit.clock.today()), "week")
    return RedirectResponse(f"/activity?period={week.name}", 303)


def overview(visit: Visit) -> Response:
    period, today = _period(visit), visit.clock.today()
    observers = visit.store.activity_observers()
    inside = today if period.first <= today < period.end else period.first
    return visit.page(
        "activity.html",
        period=period,
        units=[Period.around(inside, unit) for unit in pictures.BUCKETS],
        has_activity=bool(observers),
        devices=sorted(
            {
                each.device
                for each in observers
                if each.resource_name in (activity_types.WINDOWS, activity_types.STOPWATCH)
            }
        ),
    )


def _total(visit: Visit, period: Period) -> dict[str, Any]:
    days: dict[str, Any] = {"time_zone": visit.clock.name, "day_start": visit.clock.day_start}
    now = _report(visit, period)
    return {
        "now": now,
        "before": _report(visit, period.previous),
        "unwatched": visit.store.activity_unwatched_days(*_span(visit, period), **days, device=visit.asked("device")),
        "lasts": []
        if now
        else [visit.clock.day_of(each.last_at) for each in visit.store.activity_observers() if each.last_at],
    }


def _chart(visit: Visit, period: Period) -> dict[str, Any]:
    bucket, warnings = pictures.BUCKETS[period.unit], list[str]()
    rows = _report(visit, period, "category", bucket, on_warning=warnings.append)
    columns, grid = pictures.columns(visit.clock, period, rows, _report(visit, period.previous, None, bucket))
    return {"columns": columns, "grid": grid, "bucket": bucket, "warnings": warnings}


def _top(visit: Visit, period: Period) -> dict[str, Any]:
    key_name = visit.asked("by") or "category"
    rows = [row for row in _report(visit, period, key_name) if row.key is not None or key_name == "category"]
    return {"key_name": key_name, "rows": rows}


def _uncategorised(visit: Visit, period: Period) -> dict[str, Any]:
    return {
        "found": {
            name: [row for row in _report(visit, period, name, category="") if row.key] for name in ("app", "domain")
        }
    }


def _timeline(visit: Visit, period: Period) -> dict[str, Any]:
    start, end = _span(visit, Period("day", period.first))
    lanes, left_out = pictures.lanes(start, end, visit.store.activity_periods(start, end, visit.asked("device")))
    return {"lanes": lanes, "left_out": left_out, "hours": step_starts(start, end)}


def _calendar(visit: Visit, period: Period) -> dict[str, Any]:
    year = Period.around(period.first, "year")
    return {"cells": pictures.calendar(visit.clock, year, _report(visit, year, None, "day"))}


_PANELS = {
    "total": _total,
    "chart": _chart,
    "top": _top,
    "uncategorised": _uncategorised,
    "timeline": _timeline,
    "calendar": _calendar,
}


def panel(visit: Visit, name: str) -> Response:
    if name not in _PANELS:
        raise NotFound("There is no such panel.")
    period = _period(visit)
    return visit.page(f"panels/{name}.html", period=period, colour=_colours(visit), **_PANELS[name](visit, period))


def report_file(visit: Visit) -> Response:
    period, key_name = _period(visit), visit.asked("by") or "category"
    rows = _report(visit, period, key_name, visit.asked("bucket"))
    return csv_file(f"{key_name}-{period.name}", totals_csv(rows, key_name, visit.clock.zone))


def _found(visit: Visit) -> Page[FoundActivity] | None:
    if (text := visit.asked("q")) is None:
        return None
    start, end = _span(visit, _period(visit)) if visit.asked("period") else (None, None)
    return visit.store.search_activity(text, start, end, page_size=_PAGE_SIZE, after=visit.asked("after")).page()


def search(visit: Visit) -> Response:
    return visit.page("search.html", found=_found(visit))


def search_file(visit: Visit) -> Response:
    found = _found(visit)
    return csv_file("search", found_csv(found.rows if found else [], visit.clock.zone))


VIEWS: dict[str, Callable[..., Response]] = {
    "/": home,
    "/activity": overview,
    "/activity/{name}": panel,
    "/activity.csv": report_file,
    "/search": search,
    "/search.csv": search_file,
}
