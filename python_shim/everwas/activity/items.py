"""What the readers yield. A `Bucket` comes before its events."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Bucket:
    name: str
    type: str
    host: str

    @property
    def label(self) -> str:
        return f"{self.name} on {self.host}"


class Event(NamedTuple):
    where: str
    start: datetime
    end: datetime
    data: dict[str, Any]
    identity: bytes
    """The data, written so that equal values give equal bytes."""
    replaced_characters: int


class VersionText(NamedTuple):
    where: str
    json: bytes


class Unusable(NamedTuple):
    where: str
    cause: str


Item = Bucket | Event | VersionText | Unusable
