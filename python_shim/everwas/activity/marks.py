"""Noticing events that a server has gained behind a pull's cursor, as aw-sync adds them."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

import orjson

from everwas.activity.items import Bucket, Event, Unusable


class Mark(NamedTuple):
    """The store has had all of a bucket up to `start`, and the server then had this many events up to there."""

    start: datetime
    events: int

    @classmethod
    def read(cls, noted: Any) -> Self | None:
        try:
            return cls(datetime.fromisoformat(noted[0]).astimezone(UTC), int(noted[1]))
        except (TypeError, ValueError, LookupError):
            return None

    def noted(self) -> list[str | int]:
        return [self.start.isoformat(), self.events]


def key_of(bucket: Bucket, host: str) -> str:
    """A hash, so that a bucket's name does not outlive the deletion of its observer."""
    return hashlib.sha256(orjson.dumps([bucket.name, host])).hexdigest()[:16]


@dataclass
class Tally:
    """Counts the events that pass through it."""

    since: datetime | None = None
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    events: int = 0
    newer: int = 0
    ahead: int = 0
    newest: datetime | None = None

    def counted(self, events: Iterable[Event | Unusable]) -> Iterator[Event | Unusable]:
        for event in events:
            self.events += 1
            if isinstance(event, Event):
                self.newer += self.since is None or event.start > self.since
                if event.start > self.now:
                    self.ahead += 1
                else:
                    self.newest = max(event.start, self.newest or event.start)
            yield event

    def next_mark(self, total: int) -> Mark | None:
        """`total` is how many events the bucket has."""
        start = max(filter(None, [self.since, self.newest]), default=None)
        return Mark(start, total - self.ahead) if start else None
