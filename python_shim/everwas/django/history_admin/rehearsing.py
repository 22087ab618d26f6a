"""Taking changes back from the admin. It is run and rolled back first, so that a preview shows just what it does."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from types import SimpleNamespace
from typing import Any
from uuid import UUID, uuid4

import psycopg
from django.contrib.auth.hashers import make_password
from django.db import DatabaseError, connections, transaction

from everwas.client import context
from everwas.client.errors import Error, cause_of
from everwas.django.connections import rows_of, store_on
from everwas.django.history import for_json
from everwas.django.history_admin.access import Access
from everwas.django.history_admin.showing import Shown, shown

MOST_CHANGES = 1000
TOO_MANY = f"This has over {MOST_CHANGES:,} changes, which is more than the admin takes back; use everwas undo."
NOT_ALLOWED = "You lack the permission for some of the changes that this needs."

Work = Callable[[], Iterable[UUID]]
"""It writes, and returns the rows that it had to leave."""


@dataclass
class Outcome:
    changes: list[Shown] = field(default_factory=list)
    left: set[UUID] = field(default_factory=set)
    refusal: str | None = None
    fingerprint: str = ""
    is_done: bool = False


def attempt(admin: Any, request: Any, alias: str, work: Work) -> Outcome:
    """It stands only if the request has posted the fingerprint of the same changes."""
    try:
        with transaction.atomic(using=alias):
            outcome = _run(Access(admin, request, alias), request, work)
            outcome.is_done = bool(outcome.changes) and request.POST.get("fingerprint") == outcome.fingerprint
            transaction.set_rollback(not outcome.is_done, using=alias)
    except Error as error:
        return Outcome(refusal=error.detail)
    except (psycopg.Error, DatabaseError) as error:
        # The details could quote a row that this user may not view.
        cause = error if isinstance(error, psycopg.Error) else error.__cause__
        if not isinstance(cause, psycopg.Error):
            raise
        return Outcome(refusal=f"The database refuses: {cause_of(cause)}.")
    return outcome


def _run(access: Access, request: Any, work: Work) -> Outcome:
    connection, own = connections[access.alias], {"request": str(uuid4())}
    [(began,)] = rows_of(connection, "SELECT clock_timestamp()")
    with context.context(**{"actor": str(request.user.get_username())} | context.current_members() | own):
        left = set(work())
    connection.check_constraints()
    listing = store_on(access.alias).table_changes(context_containing=own, from_at=began)
    if len(made := list(islice(listing, MOST_CHANGES + 1))) > MOST_CHANGES:
        return Outcome(refusal=TOO_MANY)
    seen = list(filter(None, map(access.seen, made)))
    if not (request.user.is_superuser or len(seen) == len(made)) or not all(map(access.may_make, seen)):
        return Outcome(refusal=NOT_ALLOWED)
    # The values to come are the history's, apart from defaults, which may be new each time.
    facts = sorted(repr((each.entity_id, each.operation, each.before)) for each in made), sorted(left)
    fingerprint = hashlib.sha256(repr(facts).encode()).hexdigest()
    return Outcome([shown(each, access) for each in seen], left, fingerprint=fingerprint)


def fill_for(tables: Mapping[str, Any], alias: str) -> dict[str, dict[str, Any]]:
    """What a new record of each model would get. The store uses it only where the history has no value."""
    fill: dict[str, dict[str, Any]] = {}
    for name, model in tables.items():
        values = fill[name] = {}
        for each in model._meta.local_concrete_fields:
            if each.name == "password" and hasattr(model, "USERNAME_FIELD"):
                values[each.column] = make_password(None)
            elif not (each.primary_key or each.generated or hasattr(default := _default(each), "resolve_expression")):
                values |= {} if default is None else {each.column: for_json(each, default, alias)}
    return fill


def _default(each: Any) -> Any:
    if getattr(each, "auto_now", False) or getattr(each, "auto_now_add", False):
        return each.pre_save(SimpleNamespace(), True)
    return each.get_default()
