"""Following foreign keys, in both directions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from psycopg import sql

from everwas import Error
from everwas.client.exact_json import json_text
from everwas.web.showing import plain
from everwas.web.tables.catalog import ForeignKey, Table
from everwas.web.tables.rows import Row, Rows, having, values_in

_SHOWN_CHILDREN = 10
# A row that is no longer a child was deleted or moved, and that change has the values that made it one.
_LEAVINGS = sql.SQL("""
    SELECT entity_id, version_id, key || before FROM (
        SELECT * FROM everwas.table_changes(resource_name => {name}, from_at => {since}, operation => 'delete')
        UNION ALL
        SELECT c.* FROM unnest({columns}::text[]) name, everwas.table_changes(
            resource_name => {name}, from_at => {since}, operation => 'update', column_name => name) c) c
    WHERE key IS NOT NULL
      AND NOT EXISTS (SELECT FROM jsonb_each({wanted}) w WHERE (c.key || c.before) -> w.key <> w.value)
    LIMIT {most}""")


@dataclass
class Related:
    """The rows at the other end of a foreign key."""

    table: Table
    columns: list[str]
    """The child's."""
    values: list[Any]
    rows: list[Row] = field(default_factory=list)
    count: int | None = None
    obstacle: str | None = None

    def link(self, at: datetime | None) -> str:
        pairs = [
            pair
            for name, value in zip(self.columns, self.values, strict=True)
            for pair in [
                ("field", self.table.all_columns[name].pointer),
                ("test", "is exactly"),
                ("value", plain(value)),
            ]
        ]
        return f"/types/{self.table.name}?{urlencode(pairs + ([('at', at.isoformat())] if at else []))}"


def obstacle_to(table: Table, names: Sequence[str], at: datetime | None) -> str | None:
    """Why rows cannot be found by these columns."""
    if not table.may_read(None if table.listed else names):
        return "Your database role may not read this table."
    if any(table.all_columns[name].is_secret for name in names):
        return "The foreign key's column is a secret."
    return "This table is not tracked, so its past is unknown." if at and not table.listed else None


def _filled(related: Related, names: list[str], at: datetime | None) -> Related:
    table = related.table
    related.obstacle = obstacle_to(table, names, at)
    if not related.obstacle:
        rows = Rows(table, at, having(table, names, [related.values]))
        try:
            # Nobody has said which columns of an untracked table are secrets, so it is only counted.
            related.rows = rows.page(0, _SHOWN_CHILDREN, table.naming_columns) if table.listed else []
            related.count = len(related.rows) if table.listed and len(related.rows) < _SHOWN_CHILDREN else rows.count()
        except Error as error:
            related.obstacle = error.detail
    return related


def parents_of(table: Table, row: Row, at: datetime | None) -> list[Related]:
    keys = ((key, values) for key in table.to_parents if (values := values_in(row, key.columns)))
    return [_filled(Related(key.parent, key.columns, values), key.parent_columns, at) for key, values in keys]


def children_of(table: Table, row: Row, at: datetime | None) -> list[Related]:
    keys = ((key, values) for key in table.from_children if (values := values_in(row, key.parent_columns)))
    found = (_filled(Related(key.child, key.columns, values), key.columns, at) for key, values in keys)
    return [each for each in found if each.count != 0 or each.table.has_policies]


def parents_by_cell(table: Table, rows: Sequence[Row], at: datetime | None) -> dict[tuple[str, str], tuple[Table, Row]]:
    """The row that a value refers to, by the column's name and the value's text."""
    found: dict[tuple[str, str], tuple[Table, Row]] = {}
    for key in table.to_parents:
        values = {plain(each[0]): each for row in rows if (each := values_in(row, key.columns))}
        if (
            values
            and len(key.columns) == 1
            and key.parent.listed
            and not obstacle_to(key.parent, key.parent_columns, at)
        ):
            parents = Rows(key.parent, at, having(key.parent, key.parent_columns, list(values.values())))
            try:
                named = parents.page(0, len(values), [*key.parent.naming_columns, *key.parent_columns])
            except Error:
                # The row's own page says why.
                continue
            found |= {(key.columns[0], plain(each[key.parent_columns[0]])): (key.parent, each) for each in named}
    return found


def children_ever(key: ForeignKey, parent: Row, since: datetime | None, most: int) -> list[UUID]:
    """The ids of the rows that refer to a row now, or have done since a time."""
    child, visit = key.child, key.child.visit
    if (values := values_in(parent, key.parent_columns)) is None:
        return []
    now = Rows(child, None, having(child, key.columns, [values])).page(0, most, child.key)
    query = sql.SQL("SELECT everwas.row_entity(NULL, key, {}) FROM jsonb_array_elements({}) key")
    ids = [row_id for (row_id,) in visit.rows(query.format(child.name, json_text(now))) if row_id]
    wanted = dict(zip(key.columns, values, strict=True))
    leavings = _LEAVINGS.format(name=child.name, since=since, columns=key.columns, wanted=json_text(wanted), most=most)
    for row_id, version_id, before in visit.rows(leavings):
        # An update has only the columns that it changed.
        whole = before if before.keys() >= wanted.keys() else child.row_in(visit.store.get_version(version_id)) | before
        ids += [row_id] * (values_in(whole, key.columns) == values)
    return list(dict.fromkeys(ids))
