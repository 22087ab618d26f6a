"""Everwas: a store for facts that change over time, inside plain PostgreSQL."""

from everwas.async_store import AsyncStore, connect_async
from everwas.batch import Batch, Draft
from everwas.errors import Conflict, Error, Gone, Invalid, NotFound, TooLarge, Unavailable
from everwas.importing import import_file
from everwas.importing.report import Counts, ImportReport
from everwas.install import migrate
from everwas.results import (
    Change,
    Fault,
    Forgotten,
    Observation,
    Receipt,
    Reference,
    Referrer,
    SummaryRow,
    TraceStep,
    Version,
)
from everwas.store import Store, connect

__all__ = [
    "AsyncStore",
    "Batch",
    "Change",
    "Conflict",
    "Counts",
    "Draft",
    "Error",
    "Fault",
    "Forgotten",
    "Gone",
    "ImportReport",
    "Invalid",
    "NotFound",
    "Observation",
    "Receipt",
    "Reference",
    "Referrer",
    "Store",
    "SummaryRow",
    "TooLarge",
    "TraceStep",
    "Unavailable",
    "Version",
    "connect",
    "connect_async",
    "import_file",
    "migrate",
]
