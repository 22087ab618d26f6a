"""What the store returns. The fields are the SQL functions' columns."""

import builtins
from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class ReferenceTo:
    """Marks a model's field as a reference: Annotated[UUID, ReferenceTo("sites", on_delete="restrict")]."""

    to: str | None = None
    on_delete: Literal["keep", "restrict"] | None = None

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        given = {"to": self.to, "onDelete": self.on_delete}
        return {**handler(schema), "x-everwas-reference": {key: value for key, value in given.items() if value}}


class _OrReferenceTo(type):
    """`__new__` could not do this: it gets no arguments from `Reference()`, a mark, nor from Pydantic and pickle."""

    def __call__(cls, *arguments: Any, **named: Any) -> Any:
        has_target = len(arguments) > 1 or "target_version_id" in named
        return super().__call__(*arguments, **named) if has_target else ReferenceTo(*arguments, **named)


@dataclass(frozen=True, slots=True)
class Reference(metaclass=_OrReferenceTo):
    """A place in a referrer that points at an entity. Called without a target, it makes a `ReferenceTo` instead."""

    path: str
    target_version_id: UUID


@dataclass(frozen=True, slots=True)
class Referrer(Version):
    refs: tuple[Reference, ...]


@dataclass(frozen=True, slots=True)
class Change:
    seq: int
    kind: Literal["saved", "archived", "redacted", "deleted", "retired"]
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


@dataclass(frozen=True, slots=True)
class PutVersion(Version):
    outcome: Literal["created", "updated", "unchanged"]


@dataclass(frozen=True)
class Record(Generic[T]):
    """A version whose content is an instance of a model."""

    entity_id: UUID
    version_id: UUID
    previous_version_id: UUID | None
    schema_version_id: UUID
    recorded_at: datetime
    content: T
    outcome: str | None = field(default=None, compare=False)
    """From `put`: created, updated or unchanged."""
    is_archived: bool = False


@dataclass(frozen=True, slots=True)
class UndoneEntity:
    entity_id: UUID
    outcome: Literal["reverted", "archived", "left"]


@dataclass(frozen=True, slots=True)
class Index:
    resource_name: str
    paths: list[str]
    is_unique: bool


@dataclass(frozen=True, slots=True)
class Difference:
    path: str
    before: Any
    after: Any
    is_added: bool
    is_removed: bool
    """These two tell an absent member from a null one."""


@dataclass(frozen=True, slots=True)
class HistoryEntry:
    ordinal: int | None
    version_id: UUID | None
    recorded_at: datetime
    saved_by: str | None
    context: Content | None
    changes: list[dict[str, Any]] | None


@dataclass(frozen=True, slots=True)
class AuditEntry(Change):
    saved_by: str | None
    context: Content | None


@dataclass(frozen=True, slots=True)
class ListedReference:
    path: str
    target_entity_id: UUID
    target_version_id: UUID
    content: Content | None
    current_version_id: UUID | None
    current_content: Content | None


@dataclass(frozen=True, slots=True)
class ListedTable:
    resource_name: str
    tracked: str | None
    key_columns: list[str]
    excluded: list[str]
    former_names: dict[str, str]


@dataclass(frozen=True, slots=True)
class ListedColumn:
    resource_name: str
    table_name: str | None
    column_name: str
    field: str
    """Its name in a version's content, and in the paths of `redact` and `retire_field`."""
    type: str
    list: Literal["excluded", "masked", "ignored", "retired"] | None
    is_key: bool
    is_dropped: bool
    former_names: builtins.list[str]


@dataclass(frozen=True, slots=True)
class TrackingOutcome:
    table_name: str
    outcome: Literal["tracked", "unchanged", "refused"]
    reason: str | None


@dataclass(frozen=True, slots=True)
class TableChange:
    resource_name: str
    table_name: str | None
    key: Content | None
    entity_id: UUID | None
    version_id: UUID | None
    operation: Literal["insert", "update", "delete", "found", "redact", "erase", "retire", "prune"]
    before: Content | None
    after: Content | None
    transaction_id: str
    recorded_at: datetime
    saved_by: str | None
    context: Content | None
    next: str | None = field(compare=False)
    """From the feed, the position to resume from after this change."""


@dataclass(frozen=True, slots=True)
class Finding:
    """Something that `health` says needs attention."""

    check_name: str
    subject: str
    detail: str
