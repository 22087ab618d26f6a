"""How a condition reaches the values of a declared type's field, in a version `v`."""

import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from psycopg import sql

from everwas import Invalid
from everwas.client.exact_json import json_text
from everwas.web.catalog import Catalog
from everwas.web.conditions import Bounds, Place, Test, all_of, any_of
from everwas.web.record_types import Field, RecordType
from everwas.web.showing import BETWEEN_PARTS

_MOST_TARGETS = 10_000
_NUMERAL = re.compile(r"-?[0-9]*\.?[0-9]*")
_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt ][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?([Zz]|[+-][0-9:]+)$"
_COMPARED_AS = {"integer": "number"} | {kind: kind for kind in ("number", "boolean", "date", "date-time")}


def places_of(catalog: Catalog, of_type: RecordType) -> dict[str, Place]:
    elements = {pointer: field.elements() for pointer, field in of_type.fields.items()}
    return {p: _Reference(catalog, e) if e.kind == "reference" else _Values(catalog, e) for p, e in elements.items()}


@dataclass(frozen=True)
class _Values:
    catalog: Catalog
    field: Field

    @property
    def label(self) -> str:
        return self.field.label

    @property
    def compared_as(self) -> str:
        return _COMPARED_AS.get(self.field.kind, "text")

    def is_empty(self) -> Test:
        return self._some_value('@.type() == "number" || @.type() == "boolean" || @ > ""').opposite()

    def has_text(self, pattern: str, typed: str, is_whole: bool) -> Test:
        predicates = [f"@ like_regex {json_text(pattern)}"]
        if self.field.definition["type"] == "string":
            return self._some_value(predicates[0])
        if typed.casefold() in ("true", "false"):
            predicates.append(f"@ == {typed.casefold()}")
        if is_whole and _NUMERAL.fullmatch(typed) and (number := _number(typed)) is not None:
            predicates.append(f"@ == {json_text(number)}")
        tests = [self._some_value(" || ".join(predicates))]
        # Before PostgreSQL 17, a jsonpath cannot read a number's digits.
        if not is_whole and _NUMERAL.fullmatch(typed):
            tests.append(self._some_text(sql.SQL("strpos(text, {}) > 0").format(typed), '@.type() == "number"'))
        return any_of(tests)

    def is_within(self, bounds: Bounds) -> Test:
        if self.compared_as == "date-time":
            # Times are stored with any offset, so their texts do not compare.
            ends = (sql.SQL("text::timestamptz {} {}").format(sql.SQL(sign), moment) for sign, moment in bounds)
            return self._some_text(all_of(ends), f"@ like_regex {json_text(_TIME)}")
        (sign, text), *_ = bounds
        if sign != "=":
            return self._some_value(" && ".join(f"@ {sign} {json_text(self._value(text))}" for sign, text in bounds))
        if self.field.kind in ("json", "object"):
            return self._some_text(sql.SQL("text = {}").format(text), '@.type() != "object" && @.type() != "array"')
        test, value = self._some_value(f"@ == {json_text(self._value(text))}"), self._value(text)
        return Test(test.predicate, {"containing": {self.field.name: value}} if len(self.field.steps) == 1 else {})

    def _value(self, text: str) -> Any:
        if self.compared_as == "boolean":
            return text == "true"
        number = None if self.field.definition["type"] == "string" else _number(text)
        return text if number is None else number

    def _some_value(self, predicate: str) -> Test:
        return Test(f"exists({self.field.jsonpath} ? ({predicate}))")

    def _some_text(self, predicate: sql.Composed, only: str) -> Test:
        """Whether the `text` of a value passes. `only` is a jsonpath predicate that picks the values."""
        query = sql.SQL("""EXISTS (SELECT FROM jsonb_path_query(v.content, {}::jsonpath) x,
                                               LATERAL (SELECT x #>> '{{}}') t (text) WHERE {})""")
        return Test(query.format(f"{self.field.jsonpath} ? ({only})", predicate))


def _number(text: str) -> Decimal | None:
    with suppress(InvalidOperation):
        return number if (number := Decimal(text)).is_finite() else None
    return None


class _Reference(_Values):
    def has_text(self, pattern: str, typed: str, is_whole: bool) -> Test:
        named = self.catalog.named(typed)
        return self._leads_to([named.entity_id] if named else self._called(pattern))

    def is_within(self, bounds: Bounds) -> Test:
        [(sign, text)] = bounds
        if sign != "=" or not (named := self.catalog.named(text)):
            raise Invalid(f"{self.label} refers to a record, so ask which that is, or what its name contains.")
        return self._leads_to([named.entity_id])

    def _leads_to(self, targets: list[Any]) -> Test:
        if len(targets) > _MOST_TARGETS:
            raise Invalid(f"Over {_MOST_TARGETS:,} records that {self.label} can refer to have such a name; type more.")
        query = sql.SQL("""(SELECT bool_or(r.target_entity_id = ANY ({}::uuid[]) AND r.path ~ {})
                            FROM everwas.version_references r WHERE r.version_id = v.version_id) IS TRUE""")
        shortcuts = {"referring_to": targets[0]} if len(targets) == 1 else {}
        return Test(query.format(list(map(str, targets)), self.field.reference_paths), shortcuts)

    def _called(self, pattern: str) -> list[Any]:
        """The records that the field can refer to, and whose name, or one part of it, matches or once did."""
        only = {"resourceName": self.field.definition["to"]} if "to" in self.field.definition else None
        query = sql.SQL("""
            SELECT DISTINCT v.entity_id FROM everwas.versions v
            WHERE v.schema_version_id = ANY ({versions}::uuid[]) AND ({matches}) LIMIT {most}""")
        found: list[Any] = []
        for schema in self.catalog.store.list_entities("entity_schema", containing=only):
            target = self.catalog.type_of(schema.version_id)
            parts = [each for each in target.naming_fields if each.kind != "reference"]
            if own := [sql.SQL("v.content #>> {}::text[]").format(list(each.steps)) for each in parts]:
                whole = sql.SQL("concat_ws({}, {})").format(BETWEEN_PARTS, sql.SQL(", ").join(own))
                matches = sql.SQL(" OR ").join(sql.SQL("{} ~ {}").format(each, pattern) for each in [*own, whole])
                versions = [str(version.version_id) for version in target.schema_versions]
                rows = self.catalog.visit.rows(query.format(versions=versions, matches=matches, most=_MOST_TARGETS + 1))
                found += [entity_id for (entity_id,) in rows]
        return found
