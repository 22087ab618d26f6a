"""What one request has learnt of the store's types, and of what its records are called."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

from psycopg import sql
from starlette.responses import Response

from everwas import NotFound
from everwas.ui.lookups import find_type
from everwas.web import differences, times
from everwas.web.record_types import RecordType
from everwas.web.showing import BETWEEN_PARTS, Room, cut, plain
from everwas.web.site import Visit
from everwas.web.tables.catalog import Tables

_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_CATEGORIES = {"entity_schema": "type", "input_set": "input set"}
_LONGEST_PART, _LONGEST_STAND_IN, _DEEPEST_NAME, _ROWS_AT_ONCE = 100, 60, 2, 200
_NAMED = sql.SQL("""
    SELECT i.id, e.entity_id, v.ordinal, e.category, v.schema_version_id, v.content, e.deleted_at,
           nullif(e.current_version_id, v.version_id),
           EXISTS (SELECT FROM everwas.archived_versions a WHERE a.version_id = e.current_version_id)
    FROM unnest({}::uuid[]) i (id)
    JOIN LATERAL (
        SELECT * FROM everwas.entities e WHERE e.entity_id = coalesce(
            (SELECT v.entity_id FROM everwas.versions v WHERE v.version_id = i.id),
            (SELECT t.entity_id FROM everwas.version_tombstones t WHERE t.version_id = i.id), i.id) OFFSET 0) e ON true
    LEFT JOIN LATERAL (
        SELECT * FROM everwas.versions v
        WHERE v.version_id = CASE i.id WHEN e.entity_id THEN e.current_version_id ELSE i.id END OFFSET 0) v ON true""")


@dataclass(frozen=True)
class Named:
    """A version, as a link shows it."""

    entity_id: UUID
    ordinal: int | None
    """None once it is deleted."""
    text: str
    kind: str
    """Its type's name, or its category."""
    later_version_id: UUID | None
    is_archived: bool
    """Whether its entity is archived now."""
    is_business: bool = False


class Catalog:
    def __init__(self, visit: Visit) -> None:
        self.visit, self.store, self.clock = visit, visit.store, visit.clock
        self.tables = Tables(visit)
        self._types: dict[UUID, RecordType] = {}
        self._stored: dict[UUID, tuple[Any, ...] | None] = {}

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        helpers = {"edits": differences.edits, "when": partial(times.shown, self.clock)}
        return self.visit.page(template, status, catalog=self, room=Room(), **helpers, **values)

    def batches(self, query: sql.SQL | sql.Composed) -> Iterator[list[tuple[Any, ...]]]:
        """For more rows than the memory should hold."""
        # The transaction's end closes it. An abandoned cursor of psycopg's would do so later, in another request's.
        self.visit.connection.execute(sql.SQL("DECLARE batches NO SCROLL CURSOR FOR {}").format(query))
        while batch := self.visit.rows(sql.SQL("FETCH {} FROM batches").format(_ROWS_AT_ONCE)):
            yield batch
            self._stored.clear()

    def type_named(self, resource_name: str) -> RecordType:
        if (schema := find_type(self.store, resource_name)) is None:
            raise NotFound(f"There is no type {resource_name}.")
        return self.type_of(schema.version_id)

    def type_of(self, schema_version_id: UUID) -> RecordType:
        if schema_version_id not in self._types:
            versions = list(self.store.list_versions(self.store.entity_id_of(schema_version_id)))
            name = versions[-1].content["resourceName"]
            found = RecordType(versions, self.store.list_indexes(name))
            self._types |= {version.version_id: found for version in versions}
        return self._types[schema_version_id]

    def members(self, content: dict[str, Any], schema_version_id: UUID | None) -> dict[str, Any]:
        """A version's fields by their labels, in the order of its type's table."""
        if schema_version_id is None:
            return content
        of_type = self.type_of(schema_version_id)
        return {field.label: content[field.name] for field in of_type.columns if field.name in content}

    def look_up(self, values: Iterable[Any]) -> None:
        """Fetch at once what `named` would fetch one by one."""
        if ids := {each for each in map(as_id, values) if each and each not in self._stored}:
            found = self.visit.rows(_NAMED.format(list(map(str, ids))))
            self._stored |= dict.fromkeys(ids) | {row[0]: row[1:] for row in found}

    def named(self, value: Any, depth: int = 0) -> Named | None:
        """The version with this id, or the current one of this entity. None for any other value."""
        self.look_up([value])
        if not (any_id := as_id(value)) or not (stored := self._stored[any_id]):
            return None
        entity_id, ordinal, category, schema_version_id, content, deleted_at, later_id, is_archived = stored
        if deleted_at:
            return Named(entity_id, None, f"a record deleted on {self.clock.show_day(deleted_at)}", "", None, False)
        kind = self.type_of(schema_version_id).name if schema_version_id else _CATEGORIES.get(category, category)
        text = self.name_of(category, schema_version_id, content, depth)
        return Named(entity_id, ordinal, text, kind, later_id, is_archived, category == "business")

    def named_now(self, value: Any) -> Named | None:
        """Like `named`, but a version stands for the current one of its entity."""
        named = self.named(value)
        return self.named(named.later_version_id) if named and named.later_version_id else named

    def name_part(self, value: Any, depth: int = 0) -> str:
        if depth < _DEEPEST_NAME and (named := self.named(value, depth + 1)):
            return named.text
        return "" if value is None else cut(" ".join(plain(value)[: 2 * _LONGEST_PART].split()), _LONGEST_PART)

    def name_of(self, category: str, schema_version_id: UUID | None, content: dict[str, Any], depth: int = 0) -> str:
        part = partial(self.name_part, depth=depth)
        if category == "input_set":
            return f"{len(content['members']):,} inputs"
        if category == "observation":
            start = content.get("startAt")
            return part(content["contentVersionId"]) + (f", from {start}" if start else "")
        if schema_version_id is None:
            return str(content["resourceName"])
        of_type = self.type_of(schema_version_id)
        texts = ((field, part(field.value_in(content))) for field in of_type.naming_fields)
        # A long text is a comment, and no name.
        if parts := [t for field, t in texts if t and (len(t) <= _LONGEST_STAND_IN or field not in of_type.stand_ins)]:
            return BETWEEN_PARTS.join(parts)
        others = [each for each in self.members(content, schema_version_id).items() if each[1] not in (None, "")]
        return ", ".join(f"{cut(label, 30)}: {part(value)}" for label, value in others[:2]) or "an empty record"


def as_id(value: Any) -> UUID | None:
    if isinstance(value, UUID):
        return value
    return UUID(value) if isinstance(value, str) and _ID.fullmatch(value) else None
