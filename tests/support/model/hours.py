"""Categories, presence rules and assignments."""

from tests.support.model.activity import (
    HOSTS,
    OWN_TYPES,
    current_of_own,
    ensure_rule,
    ensure_type,
    observers,
    require_pattern,
)
from tests.support.model.content import period
from tests.support.model.deleting import delete_entity
from tests.support.model.hiding import of_type
from tests.support.model.marks import extra_of
from tests.support.model.outcomes import Rejected
from tests.support.model.private_text import STOPWATCH
from tests.support.model.registry import routine
from tests.support.model.saving import new_version, save
from tests.support.model.shortcuts import observation

_NAMES, _PATTERNS = ["Work", "Work/Acme", "Work", "work/acme", "Work/"], ["a", "a", "b", "("]
_FIELDS = ["app", "title", "url", "tab", "domain", "package", "classname"]


def _require_name(name):
    if not all(part.strip() for part in name.split("/")):
        raise Rejected(400)


def known_spelling(model, name):
    names = [rule["content"]["name"] for rule in current_of_own(model, "categories")]
    for seen in (model.observed(model.head(entry))["content"] for entry in _entries(model)):
        names.append(seen.get("category") or extra_of(seen).get("everwasCategory") or "")
    known = {"/".join(each.split("/")[:depth]) for each in names for depth in (1, 2)}
    spelt = ""
    for level in [] if name in known else name.split("/"):
        spelt = f"{spelt}/{level}".lstrip("/")
        spelt = (
            spelt if spelt in known else min((each for each in known if each.lower() == spelt.lower()), default=spelt)
        )
    return spelt or name


def _remove_rules(model, kind, **members):
    wanted = {member: value for member, value in members.items() if value is not None}
    if not (rules := [rule for rule in current_of_own(model, kind) if wanted.items() <= rule["content"].items()]):
        raise Rejected(404)
    return len([delete_entity(model, rule["entityId"]) for rule in rules])


def some_category(writer):
    rule = {"name": writer.pick(_NAMES), "pattern": writer.pick(_PATTERNS), "ignore_case": writer.chance(0.8)}
    more = [{"priority": 5}, {"position": 0}, {"position": 2}, {"fields": ("tab", "app")}, {"fields": ("file",)}]
    return rule | (writer.random.choice(more) if writer.chance(0.4) else {})


@routine(some_category, is_unordered=True, activity=1)
def add_category(model, name, pattern, ignore_case=True, priority=None, position=None, fields=None):
    _require_name(name)
    return _add_rule(model, known_spelling(model, name), pattern, ignore_case, priority, position, fields)


def _add_rule(model, name, pattern, ignore_case, priority=None, position=None, fields=None):
    require_pattern(pattern)
    if set(fields or ()) - set(_FIELDS):
        raise Rejected(400)
    more = {"priority": priority, "position": position, "fields": [name for name in _FIELDS if name in (fields or ())]}
    content = {"name": name, "pattern": pattern, "ignoreCase": ignore_case}
    return ensure_rule(model, "categories", content | {member: value for member, value in more.items() if value})


def some_name(writer):
    stored = [rule["content"]["name"] for rule in current_of_own(writer.model, "categories")]
    return {"name": writer.pick(stored or _NAMES)} | ({"pattern": writer.pick(_PATTERNS)} if writer.chance(0.3) else {})


@routine(some_name, is_unordered=True, activity=0.7)
def remove_category(model, name, pattern=None):
    return _remove_rules(model, "categories", name=name, pattern=pattern)


def some_categories(writer):
    rules = [{"name": writer.pick(_NAMES[:3]), "pattern": writer.pick(_PATTERNS[:3])} for _ in range(2)]
    return {"rules": rules, "remove_others": writer.chance(0.3)}


@routine(some_categories, is_unordered=True, activity=0.5)
def set_categories(model, rules, remove_others=False):
    kept = [_add_rule(model, rule["name"], rule["pattern"], ignore_case=False) for rule in rules]
    for old in current_of_own(model, "categories"):
        is_replaced = remove_others or old["content"]["name"] in [rule["name"] for rule in rules]
        if is_replaced and old["entityId"] not in kept:
            delete_entity(model, old["entityId"])
    return [{"name": rule["name"], "entity_id": own, "problem": None} for rule, own in zip(rules, kept, strict=True)]


@routine(
    lambda writer: {"pattern": writer.pick(_PATTERNS), "ignore_case": writer.chance(0.8)},
    is_unordered=True,
    activity=0.7,
)
def add_presence_rule(model, pattern, ignore_case=True):
    require_pattern(pattern)
    return ensure_rule(model, "presence_rules", {"pattern": pattern, "ignoreCase": ignore_case})


def some_presence_rule(writer):
    stored = [rule["content"]["pattern"] for rule in current_of_own(writer.model, "presence_rules")]
    return {"pattern": writer.pick(stored or _PATTERNS)}


@routine(some_presence_rule, is_unordered=True, activity=0.7)
def remove_presence_rule(model, pattern):
    return _remove_rules(model, "presence_rules", pattern=pattern)


def some_assignment(writer):
    start = writer.random.randint(0, 4)
    times = {"from_at": writer.time(start), "to_at": writer.time(start + writer.random.randint(0, 5))}
    more = writer.random.choice([{}, {"device": writer.pick(HOSTS)}, {"note": "agreed"}])
    return times | {"category": writer.pick([*_NAMES, ""])} | more


@routine(some_assignment, is_unordered=True, activity=1)
def assign_category(model, from_at, to_at, category, device=None, note=None):
    if from_at >= to_at:
        raise Rejected(400)
    if device and all(observer.device != device for observer in observers(model)):
        raise Rejected(404)
    if category:
        _require_name(category)
    content = {"category": known_spelling(model, category)} | {
        name: value for name, value in [("device", device), ("note", note)] if value
    }
    times = period({"startAt": from_at, "endAt": to_at})
    heads = [model.head(entry) for entry in _assignments(model)]
    met = [head for head in heads if (other := period(head["content"]))[0] < times[1] and times[0] < other[1]]
    if latest := max(met, key=lambda head: list(model.versions).index(head["versionId"]), default=None):
        seen = model.observed(latest)
        devices = [each.get("device") for each in (model.head(seen["entityId"])["content"], content)]
        is_equal = all(seen["content"].get(name) == content.get(name) for name in ("category", "note"))
        if is_equal and devices[0] == devices[1] and period(latest["content"]) == times:
            return latest["entityId"]
    own = save(model, new_version("business", content, ensure_type(model, OWN_TYPES["assignments"])))["versionId"]
    return save(model, new_version("observation", observation(own, own, from_at, to_at)))["entityId"]


def _assignments(model):
    type_id = model.type_named(OWN_TYPES["assignments"]["resourceName"])
    return [
        head["entityId"]
        for head in model.current("observation")
        if (seen := model.observed(head))
        and model.type_of(seen) == type_id
        and not model.is_archived(seen["entityId"])
        and head["content"]["startAt"] != head["content"]["endAt"]
    ]


def _entries(model):
    by_hand = of_type(model, STOPWATCH) if model.type_named(STOPWATCH) else []
    return _assignments(model) + [head["entityId"] for head in by_hand if model.observed(head)]


def some_entry(writer):
    entry = writer.pick(_entries(writer.model) or [writer.entity()])
    return {"id": entry[-8:] if writer.chance(0.5) else entry}


@routine(some_entry, is_unordered=True, activity=1)
def remove_entry(model, id):
    if not (found := [entry for entry in _entries(model) if id in (entry, entry[-8:])]):
        raise Rejected(404)
    [entry] = found
    contents = {model.entity_of(version["content"]["contentVersionId"]) for version in model.chain(entry)}
    delete_entity(model, entry)
    for content in contents - {target for *_, target in model.references()}:
        delete_entity(model, content)
    return entry
