"""The form that makes a rule for a category. It shows what would move, and then saves what it showed."""

import re
from typing import Any
from uuid import UUID, uuid4

from starlette.responses import RedirectResponse, Response

from everwas import Invalid, NotFound
from everwas.client import activity_types
from everwas.ui.lookups import category_names, entities_of
from everwas.web.activity.selection import Selection
from everwas.web.site import Visit

_LONGEST_LITERAL = 200


def exact_pattern(text: str) -> str:
    """Matches only this text, or the start of a long one. What a form would hide or change is spelt out."""
    literal = re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text[:_LONGEST_LITERAL])
    spelt = re.sub(r"[\x00-\x1f\x7f]|[^\S ]", lambda found: f"\\u{ord(found[0]):04x}", literal)
    return f"^{spelt}{'$' * (len(text) <= _LONGEST_LITERAL)}"


def _rule(visit: Visit) -> dict[str, Any]:
    name, pattern = (visit.asked("name") or "").strip(), visit.asked("pattern") or ""
    return {"name": name, "pattern": pattern, "fields": [visit.asked("field") or "app"]}


def _priority(visit: Visit, wins: bool) -> int:
    """One that wins against every rule, or only where no other matches."""
    taken = [int(rule.priority) for rule in visit.store.activity_rules()]
    return max([0, *taken]) + 1 if wins else min([0, *taken]) - 1


def _holders(tried: Selection, rule: dict[str, Any]) -> list[str]:
    """The categories whose rules have the time that a pattern matches."""
    rival = rule | {"name": str(uuid4()), "priority": _priority(tried.visit, wins=True)}
    moves = tried.visit.store.preview_change("add_category", rival, *tried.span)
    return [move.from_category for move in moves if move.from_category]


def form(visit: Visit) -> Response:
    selection, rule = Selection.of(visit), _rule(visit)
    priority = _priority(visit, wins=bool(visit.asked("competes")))
    shown = {"selection": selection, "rule": rule, "priority": priority, "names": category_names(visit.store)}
    tried = selection.in_year() if visit.asked("whole_year") else selection
    try:
        change = rule | {"priority": priority}
        moved = visit.store.preview_change("add_category", change, *tried.span) if visit.asked("name") else None
    except Invalid as error:
        return visit.page("rule.html", error.status, **shown, problem=error.detail)
    holders = _holders(tried, rule) if moved == [] else []
    return visit.page("rule.html", **shown, tried=tried.period, moved=moved, holders=holders)


def save(visit: Visit) -> Response:
    selection, priority = Selection.of(visit), visit.asked("priority")
    earlier = {rule.entity_id for rule in entities_of(visit.store, activity_types.CATEGORIES)}
    rule_id = visit.store.add_category(**_rule(visit), priority=int(priority) if priority else None)
    return RedirectResponse(selection.link(category=None, added=None if rule_id in earlier else rule_id), 303)


def added_rule(visit: Visit) -> dict[str, Any] | None:
    """The content of the rule that the address names as just added, while that rule exists."""
    rules = entities_of(visit.store, activity_types.CATEGORIES) if visit.asked("added") else []
    return next((rule.content for rule in rules if str(rule.entity_id) == visit.asked("added")), None)


def undo(visit: Visit) -> Response:
    if added_rule(visit) is None:
        raise NotFound("There is no such rule. It may have been removed already.")
    visit.store.delete_entity(UUID(visit.asked("added")))
    return RedirectResponse(Selection.of(visit).link(), 303)
