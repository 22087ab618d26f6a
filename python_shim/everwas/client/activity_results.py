"""What the functions for personal activity return."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal
from uuid import UUID

from everwas.client.results import Content


@dataclass(frozen=True, slots=True)
class RecordedEvent:
    index: int
    outcome: Literal[
        "added", "grown", "shrunk", "relabelled", "already_there", "shorter", "deleted", "skipped", "running"
    ]
    is_hidden: bool


@dataclass(frozen=True, slots=True)
class BucketName:
    bucket: str
    host: str


@dataclass(frozen=True, slots=True)
class ActivityObserver:
    observer_id: UUID
    device: str
    bucket: str
    host: str
    resource_name: str | None
    first_at: datetime | None
    last_at: datetime | None


@dataclass(frozen=True, slots=True)
class ActivityPeriod:
    device: str
    start_at: datetime
    end_at: datetime
    app: str | None
    title: str | None
    url: str | None
    domain: str | None
    category: str | None
    observation_id: UUID


@dataclass(frozen=True, slots=True)
class ActivityTotal:
    bucket_start: datetime
    key: str | None
    covered: timedelta


@dataclass(frozen=True, slots=True)
class MovedTime:
    category: str | None
    moved: timedelta


@dataclass(frozen=True, slots=True)
class Move:
    """The empty text is no category. With None on one side, the other category only gains or only loses."""

    from_category: str | None
    to_category: str | None
    moved: timedelta


@dataclass(frozen=True, slots=True)
class Overlap:
    own_category: str
    other_category: str
    start_at: datetime
    end_at: datetime


@dataclass(frozen=True, slots=True)
class RowNotes:
    bucket_start: datetime
    key: str | None
    notes: list[str]


@dataclass(frozen=True, slots=True)
class StrayBucket:
    bucket: str
    device: str


@dataclass(frozen=True, slots=True)
class Mention:
    kind: Literal["category rule", "presence rule", "note", "category", "device"]
    mention: str


@dataclass(frozen=True, slots=True)
class CategoryRule:
    name: str
    pattern: str
    fields: list[str]
    priority: Decimal
    position: Decimal


@dataclass(frozen=True, slots=True)
class ImportedRule:
    name: str | None
    """None for ActivityWatch's always-active pattern."""
    entity_id: UUID | None
    problem: str | None


@dataclass(frozen=True, slots=True)
class ActivityEntry:
    entry_id: UUID
    short_id: str
    kind: Literal["entry", "assignment"]
    device: str | None
    start_at: datetime | None
    end_at: datetime | None
    label: str | None
    category: str | None
    note: str | None
    overlap: timedelta | None


@dataclass(frozen=True, slots=True)
class UnwatchedDay:
    device: str
    day_start: datetime


@dataclass(frozen=True, slots=True)
class FoundActivity:
    device: str
    start_at: datetime
    duration: timedelta
    resource_name: str
    content: Content
    observation_id: UUID
