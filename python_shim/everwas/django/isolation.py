"""A `migrate` that has our operations runs under READ COMMITTED, whatever level the project's requests use.

Django begins a migration's transaction itself, and an older snapshot would hide rows from an upgrade or from tracking.
"""

from collections.abc import Sequence
from typing import Any

from django.db import connections
from django.db.models.signals import post_migrate, pre_migrate
from psycopg import IsolationLevel

from everwas.django.operations import InstallStore, TrackTable, UntrackTable


def migrate_under_read_committed() -> None:
    pre_migrate.connect(_lower)
    post_migrate.connect(_put_back)


def _lower(using: str, plan: Sequence[Any] = (), **_: Any) -> None:
    operations = (operation for migration, _ in plan for operation in migration.operations)
    ours = (InstallStore, TrackTable, UntrackTable)
    if _has_own_level(using) and any(isinstance(operation, ours) for operation in operations):
        connections[using].connection.isolation_level = IsolationLevel.READ_COMMITTED


def _put_back(using: str, **_: Any) -> None:
    if _has_own_level(using):
        connections[using].connection.isolation_level = connections[using].isolation_level


def _has_own_level(alias: str) -> bool:
    own = connections[alias]
    is_idle = own.vendor == "postgresql" and own.connection is not None and own.get_autocommit()
    return bool(is_idle and "isolation_level" in own.settings_dict["OPTIONS"])
