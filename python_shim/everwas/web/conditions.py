"""From a condition as people type it, such as price at least 10, to a test of a version `v`.

A test is a jsonpath wherever that can say it, because `list_entities` then applies it as it reads.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal, InvalidOperation
from typing import Any

from psycopg import sql

from everwas import Invalid
from everwas.client.exact_json import json_text
from everwas.web import times
from everwas.web.catalog import BETWEEN_PARTS, Catalog
from everwas.web.record_types import Field, RecordType

_COMPARISONS = {"at least": ">=", "at most": "<=", "above": ">", "below": "<"}
_OPPOSITES = {"is not": "is", "lacks": "contains", "is not empty": "is empty"}
TESTS = ["contains", "lacks", "is", "is not", *_COMPARISONS, "is empty", "is not empty"]
_LONGEST_VALUE, _MOST_TARGETS = 1000, 10_000
_SPACE = r"[\s\u00a0\u202f]"
_NUMERAL = re.compile(r"-?[0-9]*\.?[0-9]*")
_DAY_AND_TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt ][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?"
_TIME = f"^{_DAY_AND_TIME}([Zz]|[+-][0-9:]+)$|^-?infinity$"
_LOCAL_TIME = f"^{_DAY_AND_TIME}$|^-?infinity$"
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


@dataclass(frozen=True)
class Condition:
    field: str
    """A pointer, or empty for any field."""
    test: str
    value: str

    @property
    def is_blank(self) -> bool:
        return not self.value.strip() and not self.test.endswith("empty")


@dataclass(frozen=True)
class Test:
    predicate: str | sql.Composed
    """A jsonpath, or SQL."""
    shortcuts: dict[str, Any] = field(default_factory=dict)
    """Arguments with which `list_entities` finds the same records through an index."""

    def as_sql(self) -> sql.Composed:
        if isinstance(self.predicate, str):
            return sql.SQL("v.content @@ {}::jsonpath").format(self.predicate)
        return self.predicate

    def opposite(self) -> "Test":
        if isinstance(self.predicate, str):
            return Test(f"!({self.predicate})")
        return Test(sql.SQL("NOT ({})").format(self.predicate))


def _any_of(tests: Sequence[Test]) -> Test:
    paths = [test.predicate for test in tests if isinstance(test.predicate, str)]
    joined = [Test(f"({' || '.join(paths)})")] if paths else []
    joined += [test for test in tests if not isinstance(test.predicate, str)]
    if len(joined) == 1:
        return joined[0]
    return Test(sql.SQL("({})").format(sql.SQL(" OR ").join([sql.SQL("false"), *(test.as_sql() for test in joined)])))


def as_test(catalog: Catalog, of_type: RecordType, condition: Condition) -> Test:
    test, text = condition.test, " ".join(condition.value.split())
    if test not in TESTS:
        raise Invalid(f"There is no test {test!r}; choose one from the list.")
    if len(text) > _LONGEST_VALUE or "\0" in text:
        raise Invalid(f"A value may have {_LONGEST_VALUE:,} characters, and not U+0000.")
    if test in _OPPOSITES:
        return as_test(catalog, of_type, Condition(condition.field, _OPPOSITES[test], text)).opposite()
    if not condition.field:
        return _in_any_field(catalog, of_type, test, text)
    if (place := of_type.fields.get(condition.field)) is None:
        raise Invalid(f"{of_type.name} has no field {condition.field}.")
    if test == "is empty":
        return _is_empty(place)
    if test == "is" and text.casefold() == "null":
        return _any_of([_is_empty(place), _has_text(place, test, text)])
    return _in_field(catalog, place.elements(), test, text)


def _in_any_field(catalog: Catalog, of_type: RecordType, test: str, text: str) -> Test:
    if test not in ("is", "contains"):
        raise Invalid(f"Choose the field that should be {test.removeprefix('is ')} {text}".strip() + ".")
    places = [place for each in of_type.fields.values() if (place := each.elements()).kind != "object"]
    references = [_refers(catalog, place, test, text) for place in places if place.kind == "reference"]
    return _any_of([*(_has_text(place, test, text) for place in places if place.kind != "reference"), *references])


def _in_field(catalog: Catalog, place: Field, test: str, text: str) -> Test:
    if place.kind == "reference":
        return _refers(catalog, place, test, text)
    if test == "contains" or (test == "is" and place.is_column and text.lstrip("-") == "infinity"):
        return _has_text(place, test, text)
    if place.compared_as in ("date-time", "local time"):
        return _in_time(catalog, place, test, text)
    if place.compared_as == "date":
        return _in_days(catalog, place, test, text)
    if place.kind == "boolean":
        if test != "is" or text.casefold() not in _TRUTHS:
            raise Invalid(f"{place.label} is either true or false, so ask for one of those.")
        return _equals(place, _TRUTHS[text.casefold()])
    number = _number(text)
    if place.kind in ("integer", "number"):
        if number is None:
            raise Invalid(f"{place.label} holds numbers, so write one, such as 12 or 1250.50.")
        if test == "is":
            return _equals(place, number)
    if test == "is":
        return _has_text(place, test, text)
    bound = text if number is None or place.kind in ("string", "uuid") else number
    return _some_value(place, f"@ {_COMPARISONS[test]} {json_text(bound)}")


def _number(text: str) -> Decimal | None:
    try:
        return number if (number := Decimal(text)).is_finite() else None
    except InvalidOperation:
        return None


def _some_value(place: Field, predicate: str) -> Test:
    return _any_of([Test(f"exists({path} ? ({predicate}))") for path in place.jsonpaths])


def _some_text(place: Field, predicate: sql.Composed, only: str) -> Test:
    """Whether the `text` of a value passes. `only` is a jsonpath predicate that picks the values."""
    query = sql.SQL("""EXISTS (SELECT FROM jsonb_path_query(v.content, {}::jsonpath) x,
                                           LATERAL (SELECT x #>> '{{}}') t (text) WHERE {})""")
    return _any_of([Test(query.format(f"{path} ? ({only})", predicate)) for path in place.jsonpaths])


def _is_empty(place: Field) -> Test:
    return _some_value(place.elements(), '@.type() == "number" || @.type() == "boolean" || @ > ""').opposite()


def _equals(place: Field, value: Decimal | bool) -> Test:
    is_plain = len(place.steps) == 1 and not place.former_names
    test = _some_value(place, f"@ == {json_text(value)}")
    return Test(test.predicate, {"containing": {place.name: value}} if is_plain else {})


def _pattern(test: str, text: str) -> str:
    """Ignores case and spacing. Each letter has its own cases, since a database's locale may know only ASCII's."""

    def matching(character: str) -> str:
        cases = {each for each in (character, character.lower(), character.upper()) if len(each) == 1}
        if len(cases) > 1:
            return f"[{''.join(sorted(cases))}]"
        return f"{_SPACE}+" if character == " " else re.escape(character)

    pattern = "".join(map(matching, text))
    return f"^{_SPACE}*{pattern}{_SPACE}*$" if test == "is" else pattern


def _has_text(place: Field, test: str, text: str) -> Test:
    predicates = [f"@ like_regex {json_text(_pattern(test, text))}"]
    if place.definition["type"] == "string":
        return _some_value(place, predicates[0])
    if text.casefold() in ("true", "false"):
        predicates.append(f"@ == {text.casefold()}")
    if test == "is" and _NUMERAL.fullmatch(text) and (number := _number(text)) is not None:
        predicates.append(f"@ == {json_text(number)}")
    tests = [_some_value(place, " || ".join(predicates))]
    # Before PostgreSQL 17, a jsonpath cannot read a number's digits.
    if test == "contains" and _NUMERAL.fullmatch(text):
        tests.append(_some_text(place, sql.SQL("strpos(text, {}) > 0").format(text), '@.type() == "number"'))
    return _any_of(tests)


def _between(test: str, first: Any, last: Any, compare: Callable[[str, Any], Any]) -> list[Any]:
    """A period is one value: at most March ends with March, and above March begins after it."""
    ends = {"is": [(">=", first), ("<=", last)], "at least": [(">=", first)], "below": [("<", first)]}
    return [compare(*end) for end in ends.get(test) or [(_COMPARISONS[test], last)]]


def _in_days(catalog: Catalog, place: Field, test: str, text: str) -> Test:
    if (period := catalog.clock.period(text)) is None:
        raise Invalid(f"{place.label} holds dates, so write a day or a period, such as 2026-10-06 or 2026-10.")
    last = period.end - timedelta(days=1)
    return _some_value(place, " && ".join(_between(test, period.first, last, lambda sign, day: f'@ {sign} "{day}"')))


def _in_time(catalog: Catalog, place: Field, test: str, text: str) -> Test:
    is_local = place.compared_as == "local time"
    stored = (
        sql.SQL("text::timestamp AT TIME ZONE {}").format(catalog.clock.name)
        if is_local
        else sql.SQL("text::timestamptz")
    )

    def compare(sign: str, moment: Any) -> sql.Composed:
        return sql.SQL("{} {} {}").format(stored, sql.SQL(sign), moment)

    # Times are stored with any offset, so their texts do not compare.
    ends = _between(test, *times.typed_span(catalog.clock, text), compare)
    return _some_text(
        place, sql.SQL(" AND ").join(ends), f"@ like_regex {json_text(_LOCAL_TIME if is_local else _TIME)}"
    )


def _refers(catalog: Catalog, place: Field, test: str, text: str) -> Test:
    if test in _COMPARISONS:
        raise Invalid(f"{place.label} refers to a record, so ask which that is, or what its name contains.")
    named = catalog.named(text)
    targets = [named.entity_id] if named else _called(catalog, place, _pattern(test, text))
    if len(targets) > _MOST_TARGETS:
        raise Invalid(f"Over {_MOST_TARGETS:,} records that {place.label} can refer to have such a name; type more.")
    query = sql.SQL("""(SELECT bool_or(r.target_entity_id = ANY ({}::uuid[]) AND r.path ~ {})
                        FROM everwas.version_references r WHERE r.version_id = v.version_id) IS TRUE""")
    shortcuts = {"referring_to": targets[0]} if len(targets) == 1 else {}
    return Test(query.format(list(map(str, targets)), place.reference_paths), shortcuts)


def _called(catalog: Catalog, place: Field, pattern: str) -> list[Any]:
    """The records that the field can refer to, and whose name, or one part of it, matches or once did."""
    only = {"resourceName": place.definition["to"]} if "to" in place.definition else None
    query = sql.SQL("""
        SELECT DISTINCT v.entity_id FROM everwas.versions v
        WHERE v.schema_version_id = ANY ({versions}::uuid[]) AND ({matches}) LIMIT {most}""")
    found: list[Any] = []
    for schema in catalog.store.list_entities("entity_schema", containing=only):
        target = catalog.type_of(schema.version_id)
        parts = [each for each in target.naming_fields if each.kind != "reference"]
        if own := [sql.SQL("v.content #>> {}::text[]").format(list(each.steps)) for each in parts]:
            whole = sql.SQL("concat_ws({}, {})").format(BETWEEN_PARTS, sql.SQL(", ").join(own))
            matches = sql.SQL(" OR ").join(sql.SQL("{} ~ {}").format(each, pattern) for each in [*own, whole])
            versions = [str(version.version_id) for version in target.schema_versions]
            rows = catalog.rows(query.format(versions=versions, matches=matches, most=_MOST_TARGETS + 1))
            found += [entity_id for (entity_id,) in rows]
    return found
