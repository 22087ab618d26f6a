"""The records of a declared type that pass its conditions: a page of them, their counts, or all in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from psycopg import sql

from everwas.client.exact_json import json_text
from everwas.web.catalog import Catalog
from everwas.web.conditions import Condition, all_of, as_test
from everwas.web.field_places import places_of
from everwas.web.record_types import Field, RecordType

STATES = {"current": "Not archived", "archived": "Archived", "all": "All"}
_LARGEST_PAGE = 1000
_IS_ARCHIVED = sql.SQL("((SELECT true FROM everwas.archived_versions a WHERE a.version_id = v.version_id) IS TRUE)")
# PostgreSQL reads a recursive query only as far as it must, so this asks for no more pages than it needs.
_LISTED = sql.SQL("""
    WITH RECURSIVE v AS (
        SELECT * FROM everwas.list_entities({arguments})
        UNION ALL
        SELECT l.* FROM (SELECT v.next FROM v LIMIT 1) last,
                        everwas.list_entities({arguments}, after => last.next) l
        WHERE last.next IS NOT NULL)
    SELECT {columns} FROM v WHERE {passes}""")
# Where no index narrows the search, the planner counts these tables far sooner than a list can be read.
_COUNTED = sql.SQL("""
    SELECT count(*) FILTER (WHERE a.version_id IS NULL), count(a.version_id)
    FROM everwas.entities e
    LEFT JOIN everwas.versions v ON v.version_id = e.current_version_id
    LEFT JOIN everwas.archived_versions a ON a.version_id = e.current_version_id
    WHERE e.schema_id = {} AND {}""")

_COMMONEST = sql.SQL("""
    SELECT x.value, count(*) FROM ({}) v LEFT JOIN LATERAL ({}) x (value) ON true
    GROUP BY x.value ORDER BY count(*) DESC, x.value LIMIT {}""")
_VALUES = sql.SQL("""
    SELECT DISTINCT {} FROM jsonb_path_query(v.content, {}::jsonpath) x
    WHERE jsonb_typeof(x) IN ('string', 'number', 'boolean') AND x <> '""'::jsonb""")
_TARGETS = sql.SQL("""
    SELECT DISTINCT r.target_entity_id FROM everwas.version_references r
    WHERE r.version_id = v.version_id AND r.path ~ {}""")


@dataclass(frozen=True)
class Row:
    entity_id: UUID
    schema_version_id: UUID
    recorded_at: datetime
    content: dict[str, Any]
    is_archived: bool


class Selection:
    def __init__(
        self,
        catalog: Catalog,
        of_type: RecordType,
        conditions: Sequence[Condition],
        state: str,
        sort: Field | None,
        descending: bool,
    ) -> None:
        self._catalog, self._type, self._state, self._sort, self._descending = catalog, of_type, state, sort, descending
        places = places_of(catalog, of_type)
        self._tests = [as_test(catalog.clock, places, each) for each in conditions]

    def page(self, skipped: int, size: int) -> list[Row]:
        query = self._sorted(skipped + size) + sql.SQL(" OFFSET {} LIMIT {}").format(skipped, size)
        return [Row(*row) for row in self._catalog.visit.rows(query)]

    def batches(self) -> Iterator[list[Row]]:
        return ([Row(*row) for row in batch] for batch in self._catalog.batches(self._sorted(None)))

    def counts(self) -> tuple[int, int | None]:
        """How many records there are, and how many archived ones are left out, if that is known."""
        if self._shortcuts():
            [(count,)] = self._catalog.visit.rows(
                sql.SQL("SELECT count(*) FROM ({}) v").format(self._listed(sql.SQL("")))
            )
            return count, None
        passes = all_of([test.as_sql() for test in self._tests])
        [(current, archived)] = self._catalog.visit.rows(_COUNTED.format(self._type.schema.entity_id, passes))
        counts = {"current": (current, archived), "archived": (archived, None), "all": (current + archived, None)}
        return counts[self._state]

    def commonest(self, place: Field, most: int) -> list[tuple[Any, int]]:
        """Values of a field, with how many of the records have each. A reference counts as its target's entity."""
        if place.kind == "reference":
            values = _TARGETS.format(place.reference_paths)
        else:
            # As "is exactly" compares them, so that each count is that of its link.
            is_free = place.kind in ("json", "object")
            value = (
                "x #>> '{}'" if is_free else "to_jsonb((x #>> '{}')::timestamptz)" if place.kind == "date-time" else "x"
            )
            values = _VALUES.format(sql.SQL(value), place.jsonpath)
        listed = self._listed(sql.SQL("v.version_id, v.content"))
        return self._catalog.visit.rows(_COMMONEST.format(listed, values, most))

    def _is_indexed(self, pointers: Sequence[str]) -> bool:
        return self._state == "current" and any(index.paths[0] in pointers for index in self._type.indexes)

    def _shortcuts(self) -> dict[str, Any]:
        shortcuts = {name: value for test in self._tests for name, value in test.shortcuts.items()}
        shortcuts.pop("containing", None)
        given = {name: value for test in self._tests for name, value in test.shortcuts.get("containing", {}).items()}
        if self._is_indexed([field.pointer for field in self._type.columns if field.name in given]):
            shortcuts["containing"] = json_text(given)
        return shortcuts

    def _sorted(self, wanted: int | None) -> sql.Composed:
        is_archived = sql.SQL("false") if self._state == "current" else _IS_ARCHIVED
        columns = sql.SQL("v.entity_id, v.schema_version_id, v.recorded_at, v.content, {}").format(is_archived)
        if not (self._sort and self._descending):
            return self._listed(columns, wanted, self._sort)
        # The store's descending order begins with the blanks.
        has_value = f'exists({self._sort.jsonpath.removesuffix(".**")} ? (@.type() != "null"))'
        return sql.SQL("({}) UNION ALL ({})").format(
            self._listed(columns, wanted, self._sort, has_value), self._listed(columns, wanted, None, f"!({has_value})")
        )

    def _listed(
        self, columns: sql.Composable, wanted: int | None = None, sort: Field | None = None, *more_paths: str
    ) -> sql.Composed:
        paths = [*more_paths, *(test.predicate for test in self._tests if isinstance(test.predicate, str))]
        others: list[sql.Composable] = [test.predicate for test in self._tests if not isinstance(test.predicate, str)]
        others += [_IS_ARCHIVED] * (self._state == "archived")
        page_size = wanted if wanted and wanted <= _LARGEST_PAGE and not others else None
        # Without an index, each page would sort the whole type again.
        if not sort or self._is_indexed([sort.pointer]):
            page_size = page_size or _LARGEST_PAGE
        arguments = {
            "resource_name": self._type.name,
            "page_size": page_size,
            "matching": " && ".join(paths) or None,
            "order_by": sort and sort.pointer,
            "descending": self._descending,
            "include_archived": self._state != "current",
            **self._shortcuts(),
        }
        given = sql.SQL(", ").join(sql.SQL("{} => {}").format(sql.Identifier(n), v) for n, v in arguments.items())
        return _LISTED.format(arguments=given, columns=columns, passes=all_of(others))
