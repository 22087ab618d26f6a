"""The pages of activity, and their addresses."""

from collections.abc import Callable

from starlette.responses import Response

from everwas.web.activity import assignment_form, pages, panels, rule_form, rule_list, search

VIEWS: dict[str, Callable[..., Response]] = {
    "/": pages.home,
    "/activity": pages.overview,
    "/activity/list": pages.whole_list,
    "/activity/rules": rule_list.rules,
    "/activity/{name}": panels.panel,
    "/activity.csv": pages.report_file,
    "/categories.csv": pages.tree_file,
    "/search": search.search,
    "/search.csv": search.search_file,
}
FORMS: dict[str, Callable[..., Response]] = {
    "/activity/rule": rule_form.form,
    "/activity/rule/removal": rule_list.removal_form,
    "/activity/assignment": assignment_form.form,
}
WRITES: dict[str, Callable[..., Response]] = {
    "/activity/rule": rule_form.save,
    "/activity/rule/undo": rule_form.undo,
    "/activity/rule/removal": rule_list.remove,
    "/activity/assignment": assignment_form.save,
    "/activity/assignment/undo": assignment_form.undo,
}
