"""Hiding stored events, and the windows that could show a private tab. Every bucket of tabs here serves Firefox."""

import hashlib
from datetime import timedelta
from uuid import UUID

from tests.support.model.activity import OWN_TYPES, ensure_type, observers
from tests.support.model.content import period
from tests.support.model.deleting import remove
from tests.support.model.marks import extra_of, marks
from tests.support.model.private_text import INCOGNITO, TABS, WINDOWS, is_private, patterns
from tests.support.model.saving import new_version, save, save_unless_deleted, successor
from tests.support.model.shortcuts import observation

_SKIPPED = OWN_TYPES["skipped_tabs"]


def hidden(content, patterns, new_marks=()):
    flags = {name: value for name, value in content.items() if isinstance(value, bool) and INCOGNITO not in patterns}
    app = {name: value for name, value in content.items() if name == "app"}
    kept = {name: value for name, value in extra_of(content).items() if name == "everwasCategory"}
    if all_marks := sorted({*new_marks, *extra_of(content).get("countsAs", ())}):
        kept["countsAs"] = all_marks
    return flags | ({} if is_private(app, patterns) else app) | {"extra": {"hiddenByRule": True} | kept}


def remove_private(model, contents, skip=(), hides_all=False):
    doomed = []
    for head in model.current("observation"):
        if not (seen := model.observed(head)) or seen["entityId"] not in contents:
            continue
        content = seen["content"]
        if is_private(content, skip) and not model.restrainers(head["entityId"]):
            doomed.append(head["entityId"])
            if model.type_of(seen) == model.type_named(TABS) and period(head["content"]):
                keep_times(model, model.observer_of(head), head["content"]["startAt"], head["content"]["endAt"])
            continue
        if hides_all or is_private(content, patterns(model)):
            is_window = model.type_of(seen) == model.type_named(WINDOWS)
            content = hidden(content, patterns(model), marks(model, content, patterns(model), is_window))
        clean = save(model, new_version("business", content, model.open_schema(seen["schemaVersionId"])))
        save_unless_deleted(model, successor(head, head["content"] | {"contentVersionId": clean["versionId"]}))
    for entity in doomed + [entity for entity in contents if not model.restrainers(entity)]:
        remove(model, entity)


def id_start(start):
    """How the id of a recorded version begins, for an event that starts on a whole millisecond."""
    digits = f"{int(period({'startAt': start, 'endAt': start})[0].timestamp() * 1000):012x}"
    return f"{digits[:8]}-{digits[8:]}"


def keep_times(model, observer, start, end):
    own = str(UUID(f"{id_start(start)}-7000-8{hashlib.sha256(UUID(observer).bytes).hexdigest()[:15]}"))
    if own in model.chains and model.head(own)["content"]["endAt"] < end:
        save_unless_deleted(model, successor(model.head(own), model.head(own)["content"] | {"endAt": end}))
    elif own not in model.chains and not model.is_deleted(own) and observer in model.chains:
        blank = save(model, new_version("business", {}, ensure_type(model, _SKIPPED)))
        content = observation(model.head(observer)["versionId"], blank["versionId"], start, end)
        save(model, new_version("observation", content, None, own))


def of_type(model, name):
    type_id = model.type_named(name)
    heads = (head for head in model.current("observation") if model.observed_type[head["versionId"]] == type_id)
    return [head for head in heads if period(head["content"])]


def is_hidden(model, head):
    return bool(seen := model.observed(head)) and extra_of(seen["content"]).get("hiddenByRule") is True


def meet(one, other):
    """Whether two periods share a moment. Only an instant includes its end."""
    return one[0] == other[0] or (one[0] < other[1] and other[0] < one[1])


def shows_private_tab(model, device, content, times):
    if content.get("app") != "firefox" or not model.type_named(OWN_TYPES["privacy_rules"]["resourceName"]):
        return False
    devices = {observer.head["entityId"]: observer.device for observer in observers(model)}
    tabs, skipped = of_type(model, TABS), of_type(model, _SKIPPED["resourceName"])
    firsts = {}
    for head in sorted(tabs + skipped, key=lambda head: head["content"]["startAt"]):
        if model.observed(head):
            firsts.setdefault(model.observer_of(head), period(head["content"])[0])
    own_first = min((first for observer, first in firsts.items() if devices.get(observer) == device), default=None)

    def is_shown(head):
        (start, end), observer = period(head["content"]), model.observer_of(head)
        if observer not in firsts or devices.get(observer) not in (device, "unknown"):
            return False
        if devices[observer] != device and own_first:
            if own_first <= start:
                return False
            end = min(end, own_first)
        if start == end:
            return meet((start, end), times)
        return min(end, times[1]) - max(start, times[0]) > timedelta(seconds=2) or (
            times[0] == times[1] and start <= times[0] < end
        )

    return any(map(is_shown, [head for head in tabs if is_hidden(model, head)] + skipped))


def hide_private_windows(model, is_reached):
    """Among the windows whose period `is_reached`."""
    devices = {observer.head["entityId"]: observer.device for observer in observers(model)}

    def has_text(version):
        return version["content"] != hidden(version["content"], patterns(model))

    contents = [
        model.entity_of(version["content"]["contentVersionId"])
        for head in of_type(model, WINDOWS)
        if (seen := model.observed(head))
        and is_reached(times := period(head["content"]))
        and shows_private_tab(model, devices.get(model.observer_of(head), "unknown"), seen["content"], times)
        for version in model.chain(head["entityId"])
    ]
    live = [entity for entity in dict.fromkeys(contents) if entity in model.chains]
    remove_private(model, [entity for entity in live if any(map(has_text, model.chain(entity)))], hides_all=True)
