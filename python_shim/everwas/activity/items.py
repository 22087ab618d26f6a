"""What the readers yield. A `Bucket` comes before its events."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

UNKNOWN_HOST = "unknown"


class Options(NamedTuple):
    """What the user says of a file's bucket."""

    bucket: str | None = None
    bucket_type: str | None = None
    host: str | None = None


@dataclass(frozen=True)
class Bucket:
    name: str
    type: str
    host: str
    former: tuple[str, str] | None = None
    """The name and host that the first release would have read, whose ids a store may hold."""
    is_bare: bool = False
    """Whether its file has only events, and says nothing of a bucket."""
    follows_edits: bool = False
    """Whether its events are as their source has them now, so that they replace what it sent before."""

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
    former_identity: bytes | None = None


class VersionText(NamedTuple):
    where: str
    json: bytes


class Unusable(NamedTuple):
    where: str
    cause: str


Item = Bucket | Event | VersionText | Unusable
