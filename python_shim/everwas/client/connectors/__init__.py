"""A connector for each framework. Each is loaded only in a program that has loaded its framework."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from everwas.client.connectors.base import Connector, needs_psycopg

_BY_FRAMEWORK = {"django.db": "django", "sqlalchemy": "sqlalchemy"}


def loaded() -> list[ModuleType]:
    """Each has `connector_for(given)`, and `follow_as_of()`, which makes all its connections obey `everwas.as_of`."""
    return [import_module(f"{__name__}.{name}") for theirs, name in _BY_FRAMEWORK.items() if theirs in sys.modules]


def connector_for(given: Any) -> Connector:
    for module in loaded():
        if isinstance(connector := module.connector_for(given), Connector):
            return connector
    raise needs_psycopg(given)
