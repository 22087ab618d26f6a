"""Gathering a file's items into batches that are ready to send."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from everwas.activity.ids import derived_ids
from everwas.activity.items import Bucket, Event, Item, Unusable, VersionText
from everwas.activity.kinds import kind_of
from everwas.client import exact_json
from everwas.client.errors import Invalid

_MOST_ITEMS = 1000
_MOST_BYTES = 2**20


class ReadyEvent(NamedTuple):
    where: str
    start: str
    end: str
    """Like `start`, in UTC and of fixed width, so that comparing the text compares the times."""
    content: bytes
    content_entity_id: str
    content_version_id: str
    observation_id: str
    observation_version_id: str
    repeats: int = 0
    """How many other copies of it the batch had."""


@dataclass
class Batch:
    bucket: Bucket | None = None
    events: dict[str, ReadyEvent] = field(default_factory=dict)
    versions: list[VersionText] = field(default_factory=list)
    unusable: list[Unusable] = field(default_factory=list)
    replaced_characters: int = 0
    size: int = 0

    def __post_init__(self) -> None:
        if self.bucket:
            self._kind = kind_of(self.bucket.type)
            self._observer = orjson.dumps([self.bucket.name, self.bucket.host])

    def __len__(self) -> int:
        return len(self.events) + len(self.versions) + len(self.unusable)

    def add_event(self, event: Event) -> None:
        try:
            content = exact_json.dumps(self._kind.content_of(event.data))
        except Invalid as error:
            self.unusable.append(Unusable(event.where, error.detail))
            return
        start, end = (f"{moment.isoformat(timespec='microseconds')[:26]}Z" for moment in (event.start, event.end))
        seed = self._observer + start.encode() + event.identity
        content_entity, content_version, observation = derived_ids(event.start, seed, 3)
        [version] = derived_ids(event.start, seed + end.encode(), 1)
        ready = ReadyEvent(event.where, start, end, content, content_entity, content_version, observation, version)
        if earlier := self.events.get(observation):
            ready = max(earlier, ready, key=lambda copy: copy.end)._replace(repeats=earlier.repeats + 1)
        self.events[observation] = ready
        self.replaced_characters += event.replaced_characters
        self.size += len(content)


def batches(items: Iterator[Item]) -> Iterator[Batch]:
    batch = Batch()
    try:
        for item in items:
            if isinstance(item, Bucket):
                if batch.bucket:
                    yield batch
                batch = Batch(item)
                continue
            if len(batch) >= _MOST_ITEMS or batch.size >= _MOST_BYTES:
                yield batch
                batch = Batch(batch.bucket)
            if isinstance(item, Event):
                batch.add_event(item)
            elif isinstance(item, VersionText):
                batch.versions.append(item)
                batch.size += len(item.json)
            else:
                batch.unusable.append(item)
    except Invalid:
        # What was read before the fault is still saved.
        if len(batch):
            yield batch
        raise
    if batch.bucket or len(batch):
        yield batch
