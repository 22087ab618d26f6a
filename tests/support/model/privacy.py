"""Privacy rules, for events whose content is plain text."""

from tests.support.model.activity import WINDOWS, ensure_rule, require_pattern
from tests.support.model.deleting import remove
from tests.support.model.private_text import is_private, patterns
from tests.support.model.registry import routine
from tests.support.model.saving import new_version, save, save_unless_deleted, successor


def hidden(content, patterns):
    app = {name: value for name, value in content.items() if name == "app"}
    return ({} if is_private(app, patterns) else app) | {"extra": {"hiddenByRule": True}}


def some_rule(writer):
    pattern = writer.random.choice(["BANK", "BANK", "^mail", "("])
    return {"pattern": pattern, "action": writer.random.choice(["hide", "hide", "skip"])} | writer.pace()


@routine(some_rule, is_unordered=True, activity=1)
def add_privacy_rule(model, pattern, action="hide", batch_size=None, dry_run=False):
    require_pattern(pattern)
    type_id = model.type_named(WINDOWS)
    if not dry_run:
        ensure_rule(model, "privacy_rules", {"pattern": pattern, "action": action})
        model = yield
    entities = [head["entityId"] for head in model.current_of(type_id, include_archived=True)]
    matched = [e for e in entities if any(is_private(version["content"], [pattern]) for version in model.chain(e))]
    if not dry_run:
        _remove_private(model, matched, pattern, action)
    return {"events_matched": len(matched)}


def _remove_private(model, contents, pattern, action):
    doomed = []
    for head in model.current("observation"):
        if not (seen := model.observed(head)) or seen["entityId"] not in contents:
            continue
        content = seen["content"]
        if action == "skip" and is_private(content, [pattern]) and not model.restrainers(head["entityId"]):
            doomed.append(head["entityId"])
            continue
        if is_private(content, patterns(model)):
            content = hidden(content, patterns(model))
        clean = save(model, new_version("business", content, model.open_schema(seen["schemaVersionId"])))
        save_unless_deleted(model, successor(head, head["content"] | {"contentVersionId": clean["versionId"]}))
    for entity in doomed + [entity for entity in contents if not model.restrainers(entity)]:
        remove(model, entity)
