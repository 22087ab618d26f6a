"""Adding and removing privacy rules."""

from tests.support.model.activity import OWN_TYPES, ensure_rule, require_pattern
from tests.support.model.content import period
from tests.support.model.deleting import delete_entity
from tests.support.model.hiding import hide_private_windows, is_hidden, meet, of_type, remove_private
from tests.support.model.marks import BLANK, call_mark
from tests.support.model.outcomes import Rejected
from tests.support.model.private_text import INCOGNITO, STOPWATCH, TABS, WINDOWS, is_private, patterns
from tests.support.model.redacting import redact
from tests.support.model.registry import routine
from tests.support.model.shortcuts import update_entity

_PATTERNS = ["BANK", "BANK", "^mail", INCOGNITO, "("]


def some_rule(writer):
    pattern = writer.random.choice(_PATTERNS)
    return {"pattern": pattern, "action": writer.random.choice(["hide", "hide", "skip"])} | writer.pace()


@routine(some_rule, is_unordered=True, activity=1.5)
def add_privacy_rule(model, pattern, action="hide", batch_size=None, dry_run=False):
    if pattern != INCOGNITO:
        require_pattern(pattern)
    if not dry_run:
        ensure_rule(model, "privacy_rules", {"pattern": pattern, "action": action})
    count = 0
    for name in [*sorted([WINDOWS, STOPWATCH], key=lambda name: model.type_named(name) or ""), TABS]:
        if not (type_id := model.type_named(name)):
            continue
        if not dry_run:
            model = yield
        entities = [head["entityId"] for head in model.current_of(type_id, include_archived=True)]
        matched = [e for e in entities if any(is_private(version["content"], [pattern]) for version in model.chain(e))]
        count += len(matched)
        if not dry_run:
            _apply(model, name, matched, pattern, action)
    return {"events_matched": count}


def _apply(model, type_name, matched, pattern, action):
    periods = [
        period(head["content"])
        for head in (of_type(model, TABS) if type_name == TABS else [])
        if (seen := model.observed(head)) and (is_hidden(model, head) or is_private(seen["content"], [pattern]))
    ]
    remove_private(model, matched, [pattern] if action == "skip" else [])
    hide_private_windows(model, lambda times: any(meet(times, other) for other in periods))


def some_stored_rule(writer):
    return {"pattern": writer.random.choice(patterns(writer.model) + _PATTERNS[:1])}


@routine(some_stored_rule, is_unordered=True, activity=0.7)
def remove_privacy_rule(model, pattern):
    rules = model.current_of(model.type_named(OWN_TYPES["privacy_rules"]["resourceName"]), include_archived=True)
    if not (doomed := [rule["entityId"] for rule in rules if rule["content"]["pattern"] == pattern]):
        raise Rejected(404)
    for entity in doomed:
        delete_entity(model, entity)
    return len(doomed)


@routine(lambda writer: {"pattern": writer.pick(["AGREED", "^b$", "("])}, is_unordered=True, activity=0.5)
def remove_private_mentions(model, pattern):
    require_pattern(pattern)

    def mentions(version, member):
        return is_private({member: version["content"].get(member)}, [pattern])

    count = 0
    for kind, member in [("categories", "pattern"), ("presence_rules", "pattern"), ("assignments", "note")]:
        for head in model.current_of(model.type_named(OWN_TYPES[kind]["resourceName"]), include_archived=True):
            if not any(mentions(version, member) for version in model.chain(head["entityId"])):
                continue
            clean = head["content"].get(member, "")
            if mentions(head, member):
                clean = {"categories": BLANK, "presence_rules": f"{BLANK}{call_mark(clean)}", "assignments": ""}[kind]
                if not model.is_archived(head["entityId"]):
                    update_entity(model, head["versionId"], head["content"] | {member: clean})
            redact(model, head["entityId"], {member: clean})
            count += 1
    return count
