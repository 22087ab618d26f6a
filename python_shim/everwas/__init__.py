"""Everwas: a store for facts that change over time, inside plain PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from everwas.client import AsyncStore, Store
from everwas.client.activity_results import (
    ActivityEntry,
    ActivityObserver,
    ActivityPeriod,
    ActivityTotal,
    BucketName,
    CategoryRule,
    FoundActivity,
    ImportedRule,
    Mention,
    Move,
    MovedTime,
    Overlap,
    RecordedEvent,
    RowNotes,
    StrayBucket,
    UnwatchedDay,
)
from everwas.client.asynchronous.model import AsyncModel
from everwas.client.batch import Batch, Draft
from everwas.client.context import context
from everwas.client.errors import Conflict, Error, Gone, Invalid, NotFound, TooLarge, Unavailable
from everwas.client.past import as_of
from everwas.client.results import (
    AuditEntry,
    Change,
    Difference,
    Fault,
    Finding,
    Forgotten,
    HistoryEntry,
    Index,
    ListedColumn,
    ListedReference,
    ListedTable,
    Observation,
    Page,
    PutVersion,
    Receipt,
    Record,
    Reference,
    ReferenceTo,
    Referrer,
    SummaryRow,
    TableChange,
    TraceStep,
    TrackingOutcome,
    UndoneEntity,
    Version,
    Writer,
)
from everwas.client.synchronous.model import Model
from everwas.opening import connect, connect_async

if TYPE_CHECKING:
    from everwas.activity import Counts, ImportReport, import_file
    from everwas.embedded.install import migrate
else:

    def __getattr__(name: str) -> Any:
        """Load the importer and the installer only for a program that uses them."""
        if name in ("Counts", "ImportReport", "import_file"):
            return getattr(import_module("everwas.activity"), name)
        if name == "migrate":
            return import_module("everwas.embedded.install").migrate
        if name == "embedded":
            return import_module("everwas.embedded")
        raise AttributeError(f"module 'everwas' has no attribute {name!r}")


__all__ = [
    "ActivityEntry",
    "ActivityObserver",
    "ActivityPeriod",
    "ActivityTotal",
    "AsyncModel",
    "AsyncStore",
    "AuditEntry",
    "Batch",
    "BucketName",
    "CategoryRule",
    "Change",
    "Conflict",
    "Counts",
    "Difference",
    "Draft",
    "Error",
    "Fault",
    "Finding",
    "Forgotten",
    "FoundActivity",
    "Gone",
    "HistoryEntry",
    "ImportReport",
    "ImportedRule",
    "Index",
    "Invalid",
    "ListedColumn",
    "ListedReference",
    "ListedTable",
    "Mention",
    "Model",
    "Move",
    "MovedTime",
    "NotFound",
    "Observation",
    "Overlap",
    "Page",
    "PutVersion",
    "Receipt",
    "Record",
    "RecordedEvent",
    "Reference",
    "ReferenceTo",
    "Referrer",
    "RowNotes",
    "Store",
    "StrayBucket",
    "SummaryRow",
    "TableChange",
    "TooLarge",
    "TraceStep",
    "TrackingOutcome",
    "Unavailable",
    "UndoneEntity",
    "UnwatchedDay",
    "Version",
    "Writer",
    "as_of",
    "connect",
    "connect_async",
    "context",
    "import_file",
    "migrate",
]
