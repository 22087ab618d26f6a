"""Tracked tables with Django: the EVERWAS setting, each request's context, and the history in code and in the admin."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from everwas.django.connections import record_context
from everwas.django.history import changes
from everwas.django.isolation import migrate_under_read_committed
from everwas.django.middleware import ContextMiddleware
from everwas.django.operations import InstallStore, TrackTable, UntrackTable

if TYPE_CHECKING:
    from everwas.django.history_admin import HistoryAdmin
else:

    def __getattr__(name: str) -> Any:
        """Load Django's admin only for a project that uses it."""
        if name == "HistoryAdmin":
            return import_module("everwas.django.history_admin").HistoryAdmin
        raise AttributeError(f"module 'everwas.django' has no attribute {name!r}")


__all__ = ["ContextMiddleware", "HistoryAdmin", "InstallStore", "TrackTable", "UntrackTable", "changes"]

# On import, so that no project has the middleware or the operations without them.
record_context()
migrate_under_read_committed()
