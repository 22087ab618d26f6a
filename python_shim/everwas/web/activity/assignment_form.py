"""The form that gives a stretch of a day a category. It shows what would move, and then saves what it showed."""

from datetime import datetime, timedelta
from typing import Any

from starlette.responses import RedirectResponse, Response

from everwas import Invalid, NotFound
from everwas.ui.clock import step_starts
from everwas.ui.lookups import category_names
from everwas.web.activity.selection import Selection, devices
from everwas.web.site import Visit

_DRAGGING_STEP = timedelta(minutes=5)


def choices(selection: Selection) -> dict[str, Any]:
    """What the form offers."""
    return {"names": category_names(selection.visit.store), "devices": devices(selection.visit)}


def dragging_stops(selection: Selection) -> list[str]:
    """Evenly spaced times from the day's start to its end, written so that the form reads them back."""
    start, end = selection.span

    def written(moment: datetime) -> str:
        local = moment.astimezone(selection.visit.clock.zone)
        is_repeated = local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
        day = "" if local.date() == selection.period.first else f"{local.date()} "
        return f"{day}{local:%H:%M}{local.strftime('%z') if is_repeated else ''}"

    return [written(moment) for moment in [*step_starts(start, end, _DRAGGING_STEP), end]]


def _assignment(selection: Selection) -> dict[str, Any]:
    visit, day = selection.visit, selection.period.first
    first, last = visit.asked("from") or "", visit.asked("to") or ""
    start = visit.clock.moment_on(day, first)
    if start < selection.span[0]:
        # Where days start at 04:00, one o'clock is near the day's end.
        start = visit.clock.moment_on(day + timedelta(days=1), first)
    start, end = visit.clock.stretch(start.isoformat(), last)
    return {
        "from_at": start,
        "to_at": end,
        "category": (visit.asked("name") or "").strip(),
        "device": visit.asked("on"),
    }


def form(visit: Visit) -> Response:
    selection = Selection.of(visit)
    shown = {"selection": selection, **choices(selection)}
    try:
        assignment = _assignment(selection)
        moved = visit.store.preview_change("assign_category", assignment)
    except (Invalid, NotFound) as error:
        return visit.page("assignment.html", error.status, **shown, problem=error.detail)
    return visit.page("assignment.html", **shown, assignment=assignment, moved=moved)


def save(visit: Visit) -> Response:
    selection = Selection.of(visit)
    visit.store.assign_category(**_assignment(selection), note=visit.asked("note"))
    return RedirectResponse(selection.link(category=None), 303)


def undo(visit: Visit) -> Response:
    visit.store.remove_entry(visit.asked("id") or "")
    return RedirectResponse(Selection.of(visit).link(), 303)
