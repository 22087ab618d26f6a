"""Everwas: a store for facts that change over time, inside plain PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Each name is loaded when it is first used, so that every process of a Django project does not pay for all of them.
_HOMES = {
    "activity": ["Counts", "ImportReport", "import_file"],
    "client": ["AsyncStore", "Store"],
    "client.asynchronous.model": ["AsyncModel"],
    "client.batch": ["Batch", "Draft"],
    "client.context": ["context"],
    "client.past": ["as_of"],
    "client.synchronous.model": ["Model"],
    "embedded.install": ["migrate"],
    "opening": ["connect", "connect_async"],
}
_OTHER_HOMES = ["client.errors", "client.results", "client.activity_results"]

if TYPE_CHECKING:
    from everwas.activity import Counts, ImportReport, import_file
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
    from everwas.embedded.install import migrate
    from everwas.opening import connect, connect_async
else:

    def __getattr__(name: str) -> Any:
        if name == "embedded":
            return import_module("everwas.embedded")
        homes = [home for home, names in _HOMES.items() if name in names] or _OTHER_HOMES
        for home in homes if name in __all__ else ():
            if found := getattr(import_module(f"everwas.{home}"), name, None):
                return globals().setdefault(name, found)
        raise AttributeError(f"module 'everwas' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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
