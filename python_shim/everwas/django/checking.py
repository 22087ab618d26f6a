"""The system checks."""

import sys
from collections.abc import Sequence
from typing import Any

from django.core import checks
from django.db import connections

from everwas.client.errors import Unavailable
from everwas.django.connections import rows_of, store_on
from everwas.django.setting import read_setting
from everwas.django.tracking import states_of


def check_setting(**_: Any) -> list[Any]:
    return [checks.Error(fault, id="everwas.E001") for fault in read_setting().faults]


def check_health(databases: Sequence[str] | None = None, **_: Any) -> list[Any]:
    """These are warnings, because an error would stop a project's tests and its deployment."""
    # That command runs this check too, and then asks `health` itself and mends what it can.
    if sys.argv[1:2] == ["migrate"]:
        return []
    found = []
    for alias in databases or ():
        connection = connections[alias]
        if connection.vendor != "postgresql" or rows_of(connection, "SELECT to_regnamespace('everwas')") == [(None,)]:
            continue
        try:
            findings = store_on(alias).health()
        except Unavailable as error:
            found.append(checks.Warning(error.detail, obj=alias, id="everwas.W001"))
            continue
        found += [checks.Warning(each.detail, obj=each.subject, id=f"everwas.{each.check_name}") for each in findings]
        for state in states_of(connection, read_setting().tables_on(alias)).values():
            if not state.is_tracked:
                text = f"The table {state.name} is not tracked yet; run manage.py migrate."
                found.append(checks.Warning(text, obj=state.name, id="everwas.W002"))
    return found
