"""Tracked tables with Django: the EVERWAS setting, each request's context, and the history in code and in the admin."""

from everwas.django.connections import record_context
from everwas.django.history import changes
from everwas.django.history_admin import HistoryAdmin
from everwas.django.isolation import migrate_under_read_committed
from everwas.django.middleware import ContextMiddleware
from everwas.django.operations import InstallStore, TrackTable, UntrackTable

__all__ = ["ContextMiddleware", "HistoryAdmin", "InstallStore", "TrackTable", "UntrackTable", "changes"]

# On import, so that no project has the middleware or the operations without them.
record_context()
migrate_under_read_committed()
