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
from tests.support.model.privacy import hidden
from tests.support.model.private_text import is_private, patterns
from tests.support.model.registry import routine
from tests.support.model.saving import new_version, save_unless_deleted, successor
from tests.support.model.shortcuts import observation

_FIELDS = {"app": field("string"), "title": field("string"), "extra": field("json")}
WINDOW_TYPE = {"resourceName": WINDOWS, "displayName": "Windows", "description": "Windows", "fields": _FIELDS}


def _derived_id(*seed):
    digits = hashlib.sha256(repr(seed).encode()).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-7{digits[12:15]}-8{digits[15:18]}-{digits[18:30]}"


def some_events(writer):
    bucket, host, events = writer.pick(BUCKETS), writer.pick(HOSTS), []
    for _ in range(writer.random.randint(1, 3)):
        start, title = writer.pick([(start, title) for start in range(4) for title in ("bank", "news")])
        content = {"app": "mail" if start == 3 else "browser", "title": title}
        end = start + writer.random.randint(1, 4)
        events.append({"startAt": writer.time(start), "endAt": writer.time(end), "content": content})
        if writer.chance(0.6):
            # Deleted ids stay deleted, so a long run needs new ones.
            seed = (start, title, len(writer.model.tombstones) // 40)
            ids = [_derived_id(bucket, host, seed, part) for part in (0, 1, 2, ("end", end))]
            other = _derived_id(writer.pick(BUCKETS), writer.pick(HOSTS), seed, 2)
            events[-1] |= {"ids": ids, "otherIds": [other] if writer.chance(0.3) else []}
    source = {"bucket": bucket, "host": host, "type": WINDOW_TYPE}
    return {"source": source, "events": events, "correct_ends": writer.chance(0.2)}


@routine(some_events, is_unordered=True, activity=10)
def record_events(model, source, events, correct_ends=False):
    hide, skip = patterns(model, "hide"), patterns(model, "skip")
    rows, copies = [], {}
    for index, event in enumerate(events):
        is_skipped = is_private(event["content"], skip)
        is_hidden = not is_skipped and is_private(event["content"], hide)
        rows.append({"index": index, "outcome": "skipped", "is_hidden": is_hidden})
        if not is_skipped:
            event = event | {"row": rows[-1], "kept": hidden(event["content"], hide) if is_hidden else event["content"]}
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
            is_saved = save_unless_deleted(model, successor(model.head(same), content, _ids(event)[3]))
        else:
            is_saved = True
        event["row"]["outcome"] = outcome if is_saved else "deleted"
    return rows


def _ids(event):
    return event.get("ids") or [None] * 4


def _same_event(model, source, event):
    """The observation that is this event: by an id, or else by its start and data, on a device that may be its own."""
    type_id, own_id = model.type_named(source["type"]["resourceName"]), _ids(event)[2]
    ids = list(dict.fromkeys(filter(None, [own_id, *event.get("otherIds", [])])))
    live = [
        i for i in ids if i in model.chains and (i == own_id or model.observed_type[model.chains[i][-1]] == type_id)
    ]
    if known := live or list(filter(model.is_deleted, ids)):
        return model.either(known)

    bucket, host = source["bucket"], source["host"]
    device, own = device_of(model, bucket, host), own_observer(model, bucket, host)
    alike = [
        o.head for o in observers(model) if host == o.host or device in (o.device, "unknown") or o.device == "unknown"
    ]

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
            or (may_have_lost_text and seen["content"] == model.without_retired(type_id, event["kept"]))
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
