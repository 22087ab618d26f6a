"""A bucket and its events as `record_events` takes them, with every id that they have or might have had."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

import orjson

from everwas.activity.events import identity_of, storable
from everwas.activity.ids import EPOCH, derived_ids
from everwas.activity.items import UNKNOWN_HOST, Bucket, Event
from everwas.activity.kinds import Kind, StoredKind, kind_of
from everwas.client import Store, activity_types, exact_json

# A type or an observer that was deleted takes the next of these ids.
_GENERATIONS = 16
BY_HAND = "everwas-by-hand"


class Recorder:
    def __init__(self, store: Store, bucket: Bucket, host: str | None = None) -> None:
        """`host` names the device of a bucket whose own is unknown."""
        self._kind = _stored_kind(store, bucket.type) or kind_of(bucket.type)
        former = bucket.former or (bucket.name, bucket.host)
        if bucket.host == UNKNOWN_HOST and host:
            bucket = replace(bucket, host=storable(host))
        known = [(b.bucket, b.host) for b in store.matching_buckets(bucket.name, bucket.host, self._kind.resource_name)]
        namesakes = [known_host for name, known_host in known if name == bucket.name]
        if bucket.is_bare and bucket.host == UNKNOWN_HOST and len(namesakes) == 1:
            bucket = replace(bucket, host=namesakes[0])

        self.bucket = bucket
        self._own = orjson.dumps([bucket.name, bucket.host])
        self._others = {orjson.dumps(name) for name in known} | ({orjson.dumps(former)} - {self._own})
        self._text_fields = [name for name, type_name in self._kind.fields.items() if type_name == "string"]
        self.source = {
            "bucket": bucket.name,
            "host": bucket.host,
            "type": self._kind.schema_content(),
            "ids": {
                "type": _generations("type", self._kind.resource_name),
                "observerType": _generations("type", activity_types.OBSERVERS),
                "observer": _generations("observer", bucket.name, bucket.host),
            },
        }

    def json_of(self, event: Event) -> bytes:
        content = orjson.Fragment(exact_json.dumps(self._kind.content_of(event.data)))
        start, end = _text(event.start), _text(event.end)
        return orjson.dumps({"startAt": start, "endAt": end, "content": content, **self._ids(event, start, end)})

    def _ids(self, event: Event, start: str, end: str) -> dict[str, list[str]]:
        seed = self._own + start.encode() + event.identity
        ids = derived_ids(event.start, seed, 3) + derived_ids(event.start, seed + end.encode(), 1)
        identities = set(self._identities(event)) if self._others else ()
        seeds = {name + start.encode() + identity for name in self._others for identity in identities} - {seed}
        other_ids = [derived_ids(event.start, other, 3)[2] for other in seeds]
        return {"ids": ids, "otherIds": other_ids}

    def _identities(self, event: Event) -> Iterator[bytes]:
        """Its own, and those with each blank text field missing or empty, which a CSV file cannot tell apart."""
        yield event.identity
        if event.former_identity:
            yield event.former_identity
        blanks = [name for name in self._text_fields if event.data.get(name) in ("", None)]
        filled = {name: value for name, value in event.data.items() if name not in blanks}
        for count in range(len(blanks) + 1):
            for empty in itertools.combinations(blanks, count):
                if (data := filled | dict.fromkeys(empty, "")) != event.data:
                    yield identity_of(data).encode()


def _stored_kind(store: Store, bucket_type: str) -> Kind | None:
    name = bucket_type.removeprefix(activity_types.OWN_TYPE_PREFIX)
    if name == bucket_type or all(observer.resource_name != name for observer in store.activity_observers()):
        return None
    [fields] = [t.content["fields"] for t in store.list_entities("entity_schema") if t.content["resourceName"] == name]
    return StoredKind(name, "", dict.fromkeys(fields, "json"))


def add_entry(store: Store, start: datetime, end: datetime, label: str, device: str | None = None) -> str:
    """As `Store.add_entry`."""
    return store.add_entry(start, end, label, device)


def _text(moment: datetime) -> str:
    return f"{moment.isoformat(timespec='microseconds')[:26]}Z"


def _generations(*name: str) -> list[list[str]]:
    return [derived_ids(EPOCH, b"%b%d" % (orjson.dumps(name), number), 2) for number in range(_GENERATIONS)]
