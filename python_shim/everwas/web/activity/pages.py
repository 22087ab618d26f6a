"""The pages of activity. The overview is only a frame, whose panels each ask their own question."""

from starlette.responses import RedirectResponse, Response

from everwas import Invalid
from everwas.ui.activity_csv import hours_and_seconds, totals_csv
from everwas.ui.periods import Period
from everwas.ui.spreadsheet import csv_lines
from everwas.web.activity import pictures
from everwas.web.activity.category_tree import category_tree, lines_of
from everwas.web.activity.rule_form import added_rule, exact_pattern
from everwas.web.activity.selection import Selection, devices
from everwas.web.site import Visit, csv_file

_PAGE_SIZE = 100


def home(visit: Visit) -> Response:
    if latest := Selection.of(visit).latest_day():
        week = Period.around(min(latest, visit.clock.today()), "week")
        return RedirectResponse(f"/activity?period={week.name}", 303)
    if any(visit.store.list_entities("entity_schema")) or visit.store.list_tables():
        return RedirectResponse("/types", 303)
    # An empty store stays at this address, so that reloading leads to whatever has come in since.
    return overview(visit)


def overview(visit: Visit) -> Response:
    selection = Selection.of(visit)
    if unit := visit.asked("unit"):
        return RedirectResponse(selection.link(period=_resized(selection, unit).name), 303)
    has_activity = bool(visit.store.activity_observers())
    return visit.page(
        "activity.html", selection=selection, has_activity=has_activity, devices=devices(visit), added=added_rule(visit)
    )


def _resized(selection: Selection, unit: str) -> Period:
    """The period of that length around the selection's last day with activity."""
    period, clock = selection.period, selection.visit.clock
    if unit not in pictures.BUCKETS:
        raise Invalid("The unit must be day, week, month or year.")
    if period.unit not in ("day", unit) and (days := selection.report(None, "day")):
        return Period.around(clock.day_of(days[-1].bucket_start), unit)
    return Period.around(clock.today() if period.first <= clock.today() < period.end else period.first, unit)


def whole_list(visit: Visit) -> Response:
    selection, key_name = Selection.of(visit), visit.asked("by") or "app"
    rows, first = selection.report(key_name), max(int(visit.asked("after") or 0), 0)
    page = {
        "rows": rows[first : first + _PAGE_SIZE],
        "next": first + _PAGE_SIZE if rows[first + _PAGE_SIZE :] else None,
    }
    return visit.page(
        "list.html", selection=selection, key_name=key_name, rows=rows, page=page, exact_pattern=exact_pattern
    )


def report_file(visit: Visit) -> Response:
    selection, key_name, bucket = Selection.of(visit), visit.asked("by"), visit.asked("bucket")
    lines = totals_csv(selection.report(key_name, bucket), key_name, visit.clock.zone)
    return csv_file(selection.file_name(key_name or "total", bucket and f"by {bucket}"), lines)


def tree_file(visit: Visit) -> Response:
    selection = Selection.of(visit)
    tree = category_tree(selection, selection.report("category"))
    rows = ([name, level, *hours_and_seconds(covered)] for name, level, covered in lines_of(tree))
    return csv_file(selection.file_name("category tree"), csv_lines(["category", "level", "hours", "seconds"], rows))
