"""What the store returns. The fields are the SQL functions' columns."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Generic, Literal, TypeVar
from uuid import UUID

from psycopg.types.range import Range

Content = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    rows: list[T]
    next: str | None
    """What to pass as `after` for the next page, or None on the last."""


@dataclass(frozen=True, slots=True)
class Receipt:
    version_id: UUID
    recorded_at: datetime | None
    created: bool
    skipped: bool


@dataclass(frozen=True, slots=True)
class Version:
    entity_id: UUID
    version_id: UUID
    previous_version_id: UUID | None
    category: str
    schema_version_id: UUID | None
    recorded_at: datetime
    content: Content


@dataclass(frozen=True, slots=True)
class Observation(Version):
    fact_range: Range[datetime]
    observed: Content | None
    """The content that the observation points to, or None once that is deleted."""


@dataclass(frozen=True, slots=True)
class Reference:
    path: str
    target_version_id: UUID


@dataclass(frozen=True, slots=True)
class Referrer(Version):
    refs: tuple[Reference, ...]


@dataclass(frozen=True, slots=True)
class Change:
    seq: int
    kind: Literal["saved", "deleted", "retired"]
    path: str | None
    entity_id: UUID
    version_id: UUID | None
    previous_version_id: UUID | None
    category: str | None
    schema_version_id: UUID | None
    recorded_at: datetime
    content: Content | None


@dataclass(frozen=True, slots=True)
class TraceStep:
    depth: int
    version_id: UUID
    path: str
    target_version_id: UUID
    target_entity_id: UUID
    deleted: bool


@dataclass(frozen=True, slots=True)
class SummaryRow:
    bucket_start: datetime
    key: str | None
    observations: int
    covered: timedelta


@dataclass(frozen=True, slots=True)
class Fault:
    check_name: str
    entity_id: UUID | None
    version_id: UUID | None
    detail: str


@dataclass(frozen=True, slots=True)
class Forgotten:
    observations_deleted: int
    contents_deleted: int
    contents_kept: int


@dataclass(frozen=True, slots=True)
class Writer:
    pid: int
    role: str
    application: str
    state: str | None
    is_waiting: bool
    since: datetime | None
    blocked_by: list[int]
