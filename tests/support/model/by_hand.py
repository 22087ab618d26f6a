"""Entries by hand."""

import hashlib
import itertools
import json
from uuid import UUID

from tests.support.data import field
from tests.support.model.activity import HOSTS
from tests.support.model.hiding import id_start, of_type
from tests.support.model.hours import known_spelling
from tests.support.model.marks import extra_of
from tests.support.model.outcomes import Rejected
from tests.support.model.private_text import STOPWATCH
from tests.support.model.recording import observers_like, record_events
from tests.support.model.registry import routine
from tests.support.model.shortcuts import create_entity, update_entity

_FIELDS = {"label": field("string"), "running": field("boolean"), "extra": field("json")}
_TYPE = {
    "resourceName": STOPWATCH,
    "displayName": STOPWATCH,
    "description": "A timer started by hand.",
    "fields": _FIELDS,
}


def some_entry(writer):
    start = writer.random.randint(0, 1)
    times = {"from_at": writer.time(start), "to_at": writer.time(start + writer.random.randint(0, 4))}
    more = writer.random.choice([{}, {"device": writer.pick(HOSTS)}, {"category": writer.pick(["work", "Work/Acme"])}])
    return times | {"label": writer.pick(["call", "bank"])} | more


def _hand_id(host, start, label, generation):
    digits = hashlib.sha256(json.dumps([host, start, label, generation]).encode()).hexdigest()
    return str(UUID(f"{id_start(start)}-7000-8{digits[:15]}"))


@routine(some_entry, is_unordered=True, activity=1)
def add_entry(model, from_at, to_at, label, device=None, category=None):
    if from_at >= to_at:
        raise Rejected(400)
    source = {"bucket": "everwas-by-hand", "host": device or "unknown", "type": _TYPE}
    alike = [observer.head["entityId"] for observer in observers_like(model, source)]
    stored = sorted(
        head["entityId"]
        for head in (of_type(model, STOPWATCH) if model.type_named(STOPWATCH) else [])
        if (seen := model.observed(head))
        and (head["content"]["startAt"], seen["content"].get("label")) == (from_at, label)
        and model.observer_of(head) in alike
    )
    derived = (_hand_id(source["host"], from_at, label, generation) for generation in itertools.count())
    event = {"startAt": from_at, "endAt": to_at, "content": {"label": label, "running": False}}
    for own in itertools.chain(stored[:1], derived):
        [row] = record_events(model, source, [event | {"ids": [None, None, own, None]}], correct_ends=True)
        if row["outcome"] != "deleted":
            break
    if category and own in model.chains:
        head, category = model.head(own), known_spelling(model, category)
        if extra_of(seen := model.observed(head)["content"]).get("everwasCategory") != category:
            [content] = create_entity(
                model, STOPWATCH, seen | {"extra": extra_of(seen) | {"everwasCategory": category}}
            )
            update_entity(model, head["versionId"], head["content"] | {"contentVersionId": content["version_id"]})
            if row["outcome"] == "already_there":
                return "moved"
    return "hidden" if row["is_hidden"] else row["outcome"]
