"""The changes of tracked tables, grouped by transaction, and undoing one after a preview."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Self
from urllib.parse import urlencode

from starlette.responses import RedirectResponse, Response

from everwas import Conflict, Error, Invalid, TableChange, UndoneEntity
from everwas.client import exact_json
from everwas.ui.lookups import place_of
from everwas.web.catalog import Catalog
from everwas.web.site import Visit

_SHOWN_ROWS = 100


@dataclass(frozen=True)
class Transaction:
    changes: list[TableChange]
    """Oldest first. They share their time, their role and their context."""

    @classmethod
    def grouped(cls, changes: Iterable[TableChange], *, descending: bool) -> list[Self]:
        groups = groupby(changes, lambda each: (each.transaction_id, each.recorded_at, each.saved_by, each.context))
        return [cls(list(group)[:: -1 if descending else 1]) for _, group in groups]


def _undo(visit: Visit, *, dry_run: bool) -> tuple[list[UndoneEntity], list[str]]:
    """The outcomes, and why rows are left."""
    if (transaction_id := visit.asked("transaction")) is None:
        raise Invalid("Choose a transaction among the changes.")
    try:
        fill = exact_json.loads_decimals(visit.asked("fill") or "null")
    except ValueError:
        raise Invalid('The missing values must be JSON, such as {"users": {"password": "!"}}.') from None
    causes: list[str] = []
    with visit.store.context(undoes=transaction_id):
        undone = visit.store.undo(transaction_id=transaction_id, fill=fill, dry_run=dry_run, on_warning=causes.append)
    return undone, causes


def _digest(undone: list[UndoneEntity]) -> str:
    return hashlib.sha256(repr(sorted((each.entity_id, each.outcome) for each in undone)).encode()).hexdigest()[:16]


def preview(visit: Visit) -> Response:
    catalog = Catalog(visit)
    try:
        undone, causes = _undo(visit, dry_run=True)
    except Error as error:
        return catalog.page("tables/undo.html", error.status, problem=error.detail)
    outcomes = {
        outcome: (len(ids), [place_of(visit.store, row_id) for row_id in ids[:_SHOWN_ROWS]])
        for outcome in ("reverted", "archived", "left")
        if (ids := [each.entity_id for each in undone if each.outcome == outcome])
    }
    changes = visit.store.table_changes(transaction_id=visit.asked("transaction"), page_size=_SHOWN_ROWS).page()
    return catalog.page("tables/undo.html", outcomes=outcomes, causes=causes, changes=changes, seen=_digest(undone))


def undo(visit: Visit) -> Response:
    undone, _ = _undo(visit, dry_run=False)
    if _digest(undone) != visit.asked("seen"):
        raise Conflict("The rows have changed since the preview. Go back, and reload it.")
    context = exact_json.json_text({"undoes": visit.asked("transaction")})
    return RedirectResponse(f"/changes?{urlencode({'of': 'tables', 'context': context})}", 303)
