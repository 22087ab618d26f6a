"""The view of one row: its values now or at a time, its story, and its foreign keys in both directions."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from datetime import datetime
from typing import Any
from uuid import UUID

from psycopg import sql
from starlette.responses import Response

from everwas import Error, Invalid, NotFound, TableChange
from everwas.client import exact_json
from everwas.client.errors import translated
from everwas.ui.lookups import is_archived, place_of
from everwas.web import times
from everwas.web.catalog import Catalog
from everwas.web.site import Visit
from everwas.web.tables import relations
from everwas.web.tables.catalog import Table
from everwas.web.tables.rows import Row, Rows, having, values_in
from everwas.web.tables.transactions import Transaction

_PAGE_SIZE, _MOST_CHILDREN = 50, 500
# The end of a version's id grows with each change.
_STORY = sql.SQL("""
    SELECT {columns} FROM unnest({ids}::uuid[]) id,
         everwas.table_changes(entity_id => id, descending => true, page_size => {wanted}) WITH ORDINALITY c
    ORDER BY c.recorded_at DESC, c.transaction_id, right(c.version_id::text, 17) COLLATE "C" DESC, c.ordinality
    OFFSET {skipped} LIMIT {size}""")


def by_key(visit: Visit, resource_name: str) -> Response:
    catalog = Catalog(visit)
    if (table := catalog.tables.by_name.get(resource_name)) is None:
        raise NotFound(f"There is no tracked table {resource_name}.")
    key = exact_json.loads_decimals(visit.asked("key") or "")
    if not isinstance(key, dict):
        raise Invalid(f"The key must be an object of the columns {', '.join(table.key)}.")
    key = {table.name_today(name): value for name, value in key.items()}
    return _page(catalog, table, key, visit.store.row_entity(None, key, resource_name), None)


def by_id(visit: Visit, any_id: UUID) -> Response:
    """By a version's id, it is shown as that version has it."""
    catalog, row_id = Catalog(visit), visit.store.entity_id_of(any_id)
    place = place_of(visit.store, row_id)
    return _page(catalog, catalog.tables.by_name[place.resource_name], place.key or {}, row_id, any_id)


def _in_table(table: Table, key: Mapping[str, Any]) -> Row | None:
    if table.may_read() and (values := values_in(key, table.key)) and set(table.key) <= set(table.all_columns):
        # The key may be of a type that the column no longer has.
        with suppress(Invalid):
            return next(iter(Rows(table, None, having(table, table.key, [values])).page(0, 1)), None)
    return None


def _page(catalog: Catalog, table: Table, key: Row, row_id: UUID | None, asked_id: UUID | None) -> Response:
    visit, store = catalog.visit, catalog.store
    row, at, mistake, version = _in_table(table, key), None, None, None
    if row is None and row_id is None:
        raise NotFound(f"{table.name} has no row with that key, and its history has none either.")
    try:
        if typed := visit.asked("at"):
            at = times.typed_moment(visit.clock, typed)
            if row_id is None:
                raise NotFound("The history does not have this row yet.")
            version = store.get_entity(row_id, as_of=at, include_archived=True)
    except Error as error:
        at, mistake = None, error.detail
    latest = store.get_entity(row_id, include_archived=True) if row_id else None
    if not version and latest and asked_id and asked_id not in (row_id, latest.version_id):
        version = store.get_version(asked_id)
        at = version.recorded_at
    version = version or (None if row else latest)
    row = table.row_in(version) if version else row or {}

    skipped = max(int(visit.asked("skip") or 0), 0)
    ids = [row_id] if row_id else []
    left_out: list[str] = []
    if row_id and visit.asked("children"):
        ids, left_out = _with_children(table, row, row_id)
    story = _story(visit, ids, skipped)
    return catalog.page(
        "tables/row.html",
        400 if mistake else 200,
        table=table,
        row=row,
        row_id=row_id,
        version=version,
        at=at,
        mistake=mistake,
        is_deleted=bool(version and is_archived(store, version)),
        transactions=Transaction.grouped(story[:_PAGE_SIZE], descending=True),
        saved_at=times.shown_apart(visit.clock, (change.recorded_at for change in story)),
        left_out=left_out,
        newer=max(skipped - _PAGE_SIZE, 0) if skipped else None,
        older=skipped + _PAGE_SIZE if len(story) > _PAGE_SIZE else None,
        parents=relations.parents_of(table, row, at),
        children=relations.children_of(table, row, at),
    )


def _with_children(table: Table, row: Row, row_id: UUID) -> tuple[list[UUID], list[str]]:
    """The ids of the row and its children, and what is missing among them."""
    ids, left_out = [row_id], []
    # What was there before tracking began can have had children from the start.
    first = table.visit.store.table_changes(entity_id=row_id, page_size=1).page().rows[:1]
    since: datetime | None = first[0].recorded_at if first and first[0].operation == "insert" else None
    for key in table.from_children:
        obstacle = relations.obstacle_to(key.child, key.columns, None) if key.child.listed else "It is not tracked."
        found = [] if obstacle else relations.children_ever(key, row, since, _MOST_CHILDREN + 1)
        if len(found) > _MOST_CHILDREN:
            obstacle = f"Only {_MOST_CHILDREN} of its rows are included."
        ids += found[:_MOST_CHILDREN]
        left_out += [f"{key.child.name}: {obstacle}"] * bool(obstacle)
    return list(dict.fromkeys(ids)), left_out


def _story(visit: Visit, ids: list[UUID], skipped: int) -> list[TableChange]:
    size = _PAGE_SIZE + 1
    query = _STORY.format(
        columns=sql.SQL(", ").join(sql.Identifier("c", each.name) for each in fields(TableChange)),
        ids=list(map(str, ids)),
        wanted=skipped + size if skipped + size <= 1000 else None,
        skipped=skipped,
        size=size,
    )
    with translated():
        return [TableChange(*row) for row in visit.rows(query)]
