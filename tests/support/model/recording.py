"""Recording a bucket's events."""

import hashlib
import json

from tests.support.data import field
from tests.support.model.activity import (
    BUCKETS,
    HOSTS,
    WINDOWS,
    device_of,
    ensure_observer,
    ensure_type,
    observers,
    own_observer,
)
from tests.support.model.content import period
from tests.support.model.hiding import (
    hidden,
    hide_private_windows,
    id_start,
    keep_times,
    meet,
    of_type,
    shows_private_tab,
)
from tests.support.model.marks import marks, without_marks
from tests.support.model.private_text import TABS, is_private, patterns
from tests.support.model.registry import routine
from tests.support.model.saving import new_version, save, save_unless_deleted, successor
from tests.support.model.shortcuts import observation

_FIELDS = {"app": field("string"), "title": field("string"), "extra": field("json")}
WINDOW_TYPE = {"resourceName": WINDOWS, "displayName": "Windows", "description": "Windows", "fields": _FIELDS}
_TAB_FIELDS = {"title": field("string"), "incognito": field("boolean"), "extra": field("json")}
TAB_TYPE = WINDOW_TYPE | {"resourceName": TABS, "fields": _TAB_FIELDS}


def _derived_id(start, *seed):
    digits = hashlib.sha256(repr(seed).encode()).hexdigest()
    return f"{id_start(start)}-7{digits[12:15]}-8{digits[15:18]}-{digits[18:30]}"


def _event_ids(start, end, *seed):
    return [_derived_id(start, *seed, part) for part in (0, 1, 2, ("end", end))]


def _generation(writer):
    """Deleted ids stay deleted, so a long run needs new ones."""
    return len(writer.model.tombstones) // 40


def some_events(writer):
    are_tabs = writer.chance(0.3)
    buckets = ["tabs"] if are_tabs else BUCKETS
    bucket, host, events = writer.pick(buckets), writer.pick(HOSTS), []
    for _ in range(writer.random.randint(1, 3)):
        start, title = writer.pick(range(4)), writer.pick(["bank", "news"])
        title = writer.random.choice(["bank", "news"]) if writer.chance(0.2) else title
        content = {"incognito": start == 2} if are_tabs else {"app": "mail" if start == 3 else "firefox"}
        end, start_at = start + writer.random.randint(1, 4), writer.time(start)
        events.append({"startAt": start_at, "endAt": writer.time(end), "content": content | {"title": title}})
        if writer.chance(0.6):
            seed = (start, title, _generation(writer))
            ids = _event_ids(start_at, end, bucket, host, seed)
            other = _derived_id(start_at, writer.pick(buckets), writer.pick(HOSTS), seed, 2)
            events[-1] |= {"ids": ids, "otherIds": [other] if writer.chance(0.3) else []}
    source = {"bucket": bucket, "host": host, "type": TAB_TYPE if are_tabs else WINDOW_TYPE}
    return {"source": source, "events": events, "correct_ends": writer.chance(0.2), "follow_edits": writer.chance(0.4)}


def some_edit(writer):
    """Always of one event, since `some_events` seldom meets a stored one with other text and the right arguments."""
    start_at, end, title = writer.time(2), writer.random.randint(3, 6), writer.random.choice(["bank", "news", "sport"])
    ids = _event_ids(start_at, end, "edited", (title, _generation(writer)))
    event = {"startAt": start_at, "endAt": writer.time(end), "content": {"app": "mail", "title": title}, "ids": ids}
    source = {"bucket": "edited", "host": HOSTS[0], "type": WINDOW_TYPE}
    return {"source": source, "events": [event | {"otherIds": []}], "follow_edits": True}


@routine(some_events, is_unordered=True, activity=12)
def record_events(model, source, events, correct_ends=False, follow_edits=False):
    rules, device = patterns(model), device_of(model, source["bucket"], source["host"])
    screened, copies = [], {}
    for index, event in enumerate(events):
        content = event["content"]
        is_skipped = is_private(content, patterns(model, "skip"))
        is_hidden = not is_skipped and (
            is_private(content, rules) or shows_private_tab(model, device, content, period(event))
        )
        row = {"index": index, "outcome": "skipped" if is_skipped else None, "is_hidden": is_hidden}
        counted = marks(model, content, rules, source["type"]["resourceName"] == WINDOWS)
        screened.append(event | {"row": row, "kept": hidden(content, rules, counted) if is_hidden else content})

    for event in screened:
        is_alone = [other["startAt"] for other in events].count(event["startAt"]) == 1
        if follow_edits and is_alone and "ids" in event and not event["row"]["outcome"]:
            event["row"]["outcome"] = _follow_edit(model, source, event)
    for event in screened:
        if not event["row"]["outcome"]:
            same = _same_event(model, source, event)
            copies.setdefault((event["startAt"], same, same or json.dumps(event["content"])), []).append(event)

    judged = [
        (same, *_judge(model, same, alike, correct_ends))
        for (_, same, _), alike in sorted(copies.items(), key=lambda c: c[0][0])
    ]
    for same, event, outcome in judged:
        if outcome == "added":
            is_saved = _add(model, source, event)
        elif outcome in ("grown", "shrunk"):
            content = model.head(same)["content"] | {"endAt": event["endAt"]}
            version_id = None if correct_ends else _ids(event)[3]
            is_saved = save_unless_deleted(model, successor(model.head(same), content, version_id))
        else:
            is_saved = True
        event["row"]["outcome"] = outcome if is_saved else "deleted"
    _follow_private_tabs(model, source, screened)
    return [event["row"] for event in screened]


def _follow_private_tabs(model, source, events):
    are_tabs = source["type"]["resourceName"] == TABS
    skipped = [event for event in events if are_tabs and event["row"]["outcome"] == "skipped"]
    for start in sorted({event["startAt"] for event in skipped}):
        observer = ensure_observer(model, source["bucket"], source["host"])["entityId"]
        keep_times(model, observer, start, max(event["endAt"] for event in skipped if event["startAt"] == start))
    periods = [
        period(event)
        for event in events
        if event["row"]["outcome"] in ("grown", "shrunk", "relabelled")
        or (are_tabs and (event in skipped or event["row"]["is_hidden"]))
    ]
    hide_private_windows(model, lambda times: any(meet(times, other) or times[0] == other[1] for other in periods))


def _follow_edit(model, source, event):
    """The outcome, if the bucket has an event with this start."""
    namesakes = [o.head["entityId"] for o in observers_like(model, source) if o.bucket == source["bucket"]]
    ids, other_ids = list(event["ids"]), event["otherIds"]
    rivals = [
        head
        for head in of_type(model, source["type"]["resourceName"])
        if model.observer_of(head) in namesakes and head["content"]["startAt"] == event["startAt"]
    ]
    rivals.sort(key=lambda head: (head["entityId"] != ids[2], head["entityId"]))
    fitting = (head for head in rivals if len(rivals) == 1 or head["entityId"] in [ids[2], *other_ids])
    if not (head := next(filter(model.observed, fitting), None)):
        return None
    seen, (first, *later) = model.observed(head), model.chain(head["entityId"])
    if head["entityId"] in other_ids:
        ids[1] = first["content"]["contentVersionId"]
    recorded = [first, *(v for v in later if v["versionId"].startswith(id_start(event["startAt"])))][-1]
    last = model.observed(recorded) or seen
    is_new = last["content"] != model.without_retired(model.type_of(seen), event["kept"])
    wanted = ids[1] if is_new and ids[1] not in model.tombstones else last["versionId"]
    end = event["endAt"]
    if (wanted, end) in [
        (last["versionId"], recorded["content"]["endAt"]),
        (seen["versionId"], head["content"]["endAt"]),
    ]:
        return "already_there"
    if wanted not in model.versions:
        save(model, new_version("business", event["kept"], ensure_type(model, source["type"]), *ids[:2]))
    save_unless_deleted(model, successor(head, head["content"] | {"contentVersionId": wanted, "endAt": end}))
    return "relabelled" if wanted != seen["versionId"] else "grown" if end > head["content"]["endAt"] else "shrunk"


def _ids(event):
    return event.get("ids") or [None] * 4


def observers_like(model, source):
    host, device = source["host"], device_of(model, source["bucket"], source["host"])
    return [
        o
        for o in observers(model)
        if device in (o.device, "unknown")
        or o.device == "unknown"
        or host in [version["content"]["host"] for version in model.chain(o.head["entityId"])]
    ]


def _same_event(model, source, event):
    """The observation that is this event: by an id, or else by its start and data, on a device that may be its own."""
    type_id, own_id = model.type_named(source["type"]["resourceName"]), _ids(event)[2]
    ids = list(dict.fromkeys(filter(None, [own_id, *event.get("otherIds", [])])))
    live = [
        i for i in ids if i in model.chains and (i == own_id or model.observed_type[model.chains[i][-1]] == type_id)
    ]
    if known := live or list(filter(model.is_deleted, ids)):
        return model.either(known)

    own = own_observer(model, source["bucket"], source["host"])
    alike = [o.head for o in observers_like(model, source)]

    def is_same(head):
        observer = model.chains.get(model.observer_of(head)) and model.head(model.observer_of(head))
        if (
            not (seen := model.observed(head))
            or observer not in alike
            or head["content"]["startAt"] != event["startAt"]
        ):
            return False
        # Ids tell an observer's own events apart, also where they look the same once their text is gone.
        may_have_lost_text = observer != own or not own_id
        return model.type_of(seen) == type_id and (
            seen["content"] == event["content"]
            or (
                may_have_lost_text
                and without_marks(seen["content"]) == without_marks(model.without_retired(type_id, event["kept"]))
            )
        )

    return model.either([head["entityId"] for head in model.current("observation") if is_same(head)] or [None])


def _judge(model, same, copies, correct_ends):
    """Settles all copies but the longest, and returns that one with its outcome."""
    longest = max(copies, key=lambda event: event["endAt"])
    if same and (same not in model.chains or not model.observed(model.head(same))):
        for event in copies:
            event["row"]["outcome"] = "deleted"
        return longest, "deleted"
    end = longest["endAt"]
    stored = max(v["content"]["endAt"] for v in model.chain(same)[-1 if correct_ends else 0 :]) if same else end
    for event in copies:
        event["row"]["outcome"] = "shorter" if event["endAt"] < max(end, stored) else "already_there"
    if not same:
        return longest, "added"
    if end < stored:
        return longest, "shrunk" if correct_ends else "shorter"
    return longest, "grown" if end > stored else "already_there"


def _add(model, source, event):
    schema, ids = ensure_type(model, source["type"]), _ids(event)
    observer = ensure_observer(model, source["bucket"], source["host"])
    if seen := save_unless_deleted(model, new_version("business", event["kept"], schema, *ids[:2])):
        content = observation(observer["versionId"], seen["versionId"], event["startAt"], event["endAt"])
        return save_unless_deleted(model, new_version("observation", content, None, *ids[2:]))
    return None
