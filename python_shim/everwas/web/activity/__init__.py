"""The pages of activity, and their addresses."""

from collections.abc import Callable

from starlette.responses import Response

from everwas.web.activity import pages, panels, search

VIEWS: dict[str, Callable[..., Response]] = {
    "/": pages.home,
    "/activity": pages.overview,
    "/activity/list": pages.whole_list,
    "/activity/{name}": panels.panel,
    "/activity.csv": pages.report_file,
    "/search": search.search,
    "/search.csv": search.search_file,
}
