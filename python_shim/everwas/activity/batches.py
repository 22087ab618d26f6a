"""Gathering items into batches that are ready to send."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from everwas.activity.items import Bucket, Event, Item, Unusable, VersionText
from everwas.activity.recording import Recorder
from everwas.client.errors import Invalid

_MOST_ITEMS = 1000
_MOST_BYTES = 2**20


@dataclass
class Batch:
    recorder: Recorder | None = None
    """None for versions."""
    ready: list[VersionText] = field(default_factory=list)
    unusable: list[Unusable] = field(default_factory=list)
    replaced_characters: int = 0
    size: int = 0

    def __len__(self) -> int:
        return len(self.ready) + len(self.unusable)

    def add(self, item: Event | VersionText | Unusable) -> None:
        if isinstance(item, Event):
            assert self.recorder
            try:
                text = VersionText(item.where, self.recorder.json_of(item))
                self.replaced_characters += item.replaced_characters
                item = text
            except Invalid as error:
                item = Unusable(item.where, error.detail)
        if isinstance(item, Unusable):
            self.unusable.append(item)
        else:
            self.ready.append(item)
            self.size += len(item.json)


def batches(items: Iterator[Item], recorder: Recorder | None) -> Iterator[Batch | Bucket]:
    """The batches up to the next bucket, and then that bucket. What follows it stays in `items`."""
    batch, next_bucket = Batch(recorder), None
    try:
        for item in items:
            if isinstance(item, Bucket):
                next_bucket = item
                break
            if len(batch) >= _MOST_ITEMS or batch.size >= _MOST_BYTES:
                yield batch
                batch = Batch(recorder)
            batch.add(item)
    except Invalid:
        # What was read before the fault is still saved.
        if len(batch):
            yield batch
        raise
    if recorder or len(batch):
        yield batch
    if next_bucket:
        yield next_bucket
