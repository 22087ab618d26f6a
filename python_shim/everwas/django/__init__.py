"""Tracked tables with Django: migration operations, and the context for the ORM's statements."""

from everwas.django.connections import record_context
from everwas.django.middleware import ContextMiddleware
from everwas.django.operations import InstallStore, TrackTable, UntrackTable

__all__ = ["ContextMiddleware", "InstallStore", "TrackTable", "UntrackTable"]

# On import, so that no project has the middleware without it.
record_context()
