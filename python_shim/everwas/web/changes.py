"""The view of the changes that pass some filters: which record or row, who and why, and what differs."""

import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import cached_property
from typing import Any

from starlette.responses import Response

from everwas import AuditEntry, Error, Invalid, Page, TableChange
from everwas.client import exact_json
from everwas.client.synchronous.listing import Listing
from everwas.ui.spreadsheet import csv_lines
from everwas.web import times
from everwas.web.catalog import Catalog
from everwas.web.listing import cell_of
from everwas.web.site import Visit, csv_file
from everwas.web.tables import transactions

_PAGE_SIZE = 50
_OF_TABLES = {"column": "column_name", "operation": "operation", "transaction": "transaction_id"}
_FILTERS = ["type", "from", "to", "actor", "context", *_OF_TABLES]


class _Log:
    """The entity store and the tracked tables each have their own."""

    def __init__(self, visit: Visit) -> None:
        self.visit, self.catalog = visit, Catalog(visit)
        tables = self.catalog.tables.by_name
        if name := visit.asked("type"):
            self.is_of_tables = name in tables
        else:
            self.is_of_tables = visit.asked("of") == "tables" or bool(tables and visit.asked("of") != "types")
        # One transaction reads as a story.
        self.descending = not visit.asked("transaction")

    @cached_property
    def _filters(self) -> dict[str, Any]:
        asked, clock = self.visit.asked, self.visit.clock
        filters: dict[str, Any] = {"resource_name": asked("type"), "context_containing": _context(asked("context"))}
        if first := asked("from"):
            filters["from_at"] = times.typed_span(clock, first)[0]
        if last := asked("to"):
            filters["to_at"] = times.typed_span(clock, last)[1] + timedelta(microseconds=1)
        if self.is_of_tables:
            filters |= {argument: asked(name) for name, argument in _OF_TABLES.items()}
        if actor := asked("actor"):

            def by(value: object) -> dict[str, Any]:
                return filters | {"context_containing": (filters["context_containing"] or {}) | {"actor": value}}

            # An application may write its users' ids as numbers.
            is_number = re.fullmatch(r"[1-9][0-9]{0,17}", actor) and self._listed(by(int(actor)), None, 1).page().rows
            return by(int(actor) if is_number else actor)
        return filters

    def _listed(self, filters: dict[str, Any], after: str | None, size: int, descending: bool = True) -> Listing[Any]:
        if self.is_of_tables:
            return self.visit.store.table_changes(**filters, after=after, page_size=size, descending=descending)
        return self.visit.store.audit_log(after or 0, **filters, page_size=size, descending=descending)

    def page(self, after: str | None, descending: bool) -> Page[Any]:
        return self._listed(self._filters, after, _PAGE_SIZE, descending).page()

    def whole(self) -> Iterator[Any]:
        return self._listed(self._filters, None, 1000, self.descending)

    def differences(self, entry: AuditEntry) -> list[dict[str, Any]]:
        """In the form that `history` has."""
        if entry.kind != "saved" or not (entry.version_id and entry.previous_version_id):
            return []
        return [
            {"path": each.path}
            | ({} if each.is_added else {"before": each.before})
            | ({} if each.is_removed else {"after": each.after})
            for each in self.visit.store.diff(entry.previous_version_id, entry.version_id)
        ]


def _context(typed: str | None) -> Any:
    """An object in JSON, or one member as the page shows it."""
    if typed is None:
        return None
    if member := re.fullmatch(r"\s*([^{\s][^:=]*?)\s*[:=]\s*(.*?)\s*", typed):
        return {member[1]: member[2]}
    try:
        if isinstance(context := exact_json.loads_decimals(typed), dict):
            return context
    except ValueError:
        pass
    raise Invalid('Write a context as job: import-7, or in JSON as {"job": "import-7"}.')


def changes(visit: Visit) -> Response:
    log, after = _Log(visit), visit.asked("after")
    page: Page[Any] = Page([], None)
    mistake = None
    try:
        page = log.page(after, log.descending)
    except Error as error:
        mistake = error
    shown: dict[str, Any] = {
        "page": page,
        "mistake": mistake and mistake.detail,
        "is_filtered": any(map(visit.asked, _FILTERS)),
        "is_of_tables": log.is_of_tables,
    }
    status = mistake.status if mistake else 200
    if log.is_of_tables:
        groups = transactions.Transaction.grouped(page.rows, descending=log.descending)
        saved_at = times.shown_apart(visit.clock, (change.recorded_at for change in page.rows))
        # A job of many rows would otherwise hide all that came before it.
        is_long = page.next and log.descending and len(groups[-1].changes) >= _PAGE_SIZE // 5
        earlier = (
            (page.rows[-1].recorded_at - timedelta(microseconds=1)).isoformat(" ", "microseconds") if is_long else None
        )
        shown |= {"transactions": groups, "saved_at": saved_at, "earlier": earlier}
        return log.catalog.page("tables/changes.html", status, **shown)
    newer = log.page(str(page.rows[0].seq), descending=False).rows if after and page.rows else []
    log.catalog.look_up(entry.version_id or entry.entity_id for entry in page.rows)
    to_newer = visit.link(after=newer[-1].seq + 1 if len(newer) == _PAGE_SIZE else None) if after else None
    return log.catalog.page("changes.html", status, **shown, differences_of=log.differences, newer=to_newer)


def download(visit: Visit) -> Response:
    """A line for each column or field that a change has."""
    log = _Log(visit)

    def of_row(change: TableChange) -> Iterator[list[Any]]:
        before, after, table = change.before or {}, change.after or {}, log.catalog.tables.by_name[change.resource_name]
        start: list[Any] = [change.transaction_id, change.resource_name, change.key, change.operation]
        cells = [[name, before.get(name), after.get(name)] for name in table.in_order(before | after)]
        yield from (start + each for each in cells or [[None] * 3])

    def of_record(entry: AuditEntry) -> Iterator[list[Any]]:
        of_type = entry.schema_version_id and log.catalog.type_of(entry.schema_version_id).name
        added = [] if entry.previous_version_id else [{"path": "", "after": entry.content}]
        for each in log.differences(entry) or added or [{}]:
            start = [str(entry.seq), of_type or entry.category, str(entry.entity_id), entry.kind]
            yield [*start, each.get("path") or entry.path, each.get("before"), each.get("after")]

    def lines() -> Iterator[list[Any]]:
        for change in log.whole():
            moment, context = change.recorded_at.astimezone(visit.clock.zone).isoformat(), change.context or {}
            for line in of_row(change) if log.is_of_tables else of_record(change):
                yield list(map(cell_of, [moment, *line, change.saved_by, context.get("actor"), change.context]))

    names = "transaction table key operation column" if log.is_of_tables else "seq type entity kind field"
    headings = ["time", *names.split(), "before", "after", "role", "actor", "context"]
    return csv_file(
        f"changes-{visit.asked('type') or ('tables' if log.is_of_tables else 'types')}", csv_lines(headings, lines())
    )


VIEWS: dict[str, Callable[..., Response]] = {"/changes": changes, "/changes.csv": download}
FORMS: dict[str, Callable[..., Response]] = {"/changes/undo": transactions.preview}
WRITES: dict[str, Callable[..., Response]] = {"/changes/undo": transactions.undo}
