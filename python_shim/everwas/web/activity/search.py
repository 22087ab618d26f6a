"""Searching the text of activity."""

from starlette.responses import Response

from everwas import Invalid, NotFound
from everwas.client.activity_results import FoundActivity
from everwas.client.synchronous.listing import Listing
from everwas.ui.activity_csv import found_csv
from everwas.web.activity.selection import Selection, devices
from everwas.web.site import Visit, csv_file

_PAGE_SIZE, _FILE_PAGE_SIZE = 50, 1000


def _hits(visit: Visit, page_size: int, after: str | None = None) -> Listing[FoundActivity] | None:
    text, exactly_in = visit.asked("q") or "", visit.asked("exactly_in")
    # A phone's keyboard puts a space after each word. A whole name comes from a link, and is as it was stored.
    if not (text := text if exactly_in else text.strip()):
        return None
    start, end = Selection.of(visit).span if (visit.asked("period") or "").strip() else (None, None)
    device, category = visit.asked("device"), visit.request.query_params.get("category")
    return visit.store.search_activity(
        text, start, end, device=device, category=category, exactly_in=exactly_in, page_size=page_size, after=after
    )


def search(visit: Visit) -> Response:
    shown = {"devices": devices(visit), "category": visit.request.query_params.get("category")}
    try:
        hits = _hits(visit, _PAGE_SIZE, visit.asked("after"))
        found = None if hits is None else hits.page()
    except (Invalid, NotFound) as error:
        return visit.page("search.html", error.status, **shown, found=None, problem=error.detail)
    return visit.page("search.html", **shown, found=found, problem=None)


def search_file(visit: Visit) -> Response:
    hits = _hits(visit, _FILE_PAGE_SIZE)
    return csv_file("search", found_csv([] if hits is None else hits, visit.clock.zone))
