"""The list of rules, and the form that removes one. That shows first what would move."""

from starlette.responses import RedirectResponse, Response

from everwas.client import activity_types
from everwas.ui.lookups import entities_of
from everwas.web.activity.selection import Selection
from everwas.web.site import Visit


def _chosen(visit: Visit) -> dict[str, str]:
    return {member: visit.asked(member) or "" for member in ("name", "pattern")}


def rules(visit: Visit) -> Response:
    calls = [rule.content.get("pattern") for rule in entities_of(visit.store, activity_types.PRESENCE_RULES)]
    return visit.page("rules.html", selection=Selection.of(visit), rules=visit.store.activity_rules(), calls=calls)


def removal_form(visit: Visit) -> Response:
    selection, rule = Selection.of(visit), _chosen(visit)
    tried = selection.in_year() if visit.asked("whole_year") else selection
    moved = visit.store.preview_change("remove_category", rule, *tried.span)
    return visit.page("rule_removal.html", selection=selection, rule=rule, tried=tried.period, moved=moved)


def remove(visit: Visit) -> Response:
    visit.store.remove_category(**_chosen(visit))
    return RedirectResponse(Selection.of(visit).link("/activity/rules"), 303)
