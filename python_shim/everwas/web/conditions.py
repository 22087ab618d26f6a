"""What a condition means, as people type it, such as price at least 10.

That is decided here alone. A field of a declared type and a column of a table only say how their values are reached.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Protocol

from psycopg import sql

from everwas import Invalid
from everwas.ui.clock import Clock
from everwas.web import times

_COMPARISONS = {"at least": ">=", "at most": "<=", "above": ">", "below": "<"}
_OPPOSITES = {"is not": "is", "lacks": "contains", "is not empty": "is empty"}
TESTS = ["contains", "lacks", "is", "is not", "is exactly", *_COMPARISONS, "is empty", "is not empty"]
LONGEST_VALUE = 1000
_SPACE = r"[\s\u00a0\u202f]"
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,4})?|nan|-?infinity", re.IGNORECASE)
_TRUTHS = {"true": "true", "yes": "true", "false": "false", "no": "false"}

Bounds = Sequence[tuple[str, str]]
"""Signs such as >=, each with the text of a value."""


@dataclass(frozen=True)
class Condition:
    field: str
    """A pointer, or empty for any field."""
    test: str
    value: str

    @property
    def is_blank(self) -> bool:
        return not (self.value if self.test == "is exactly" else self.value.strip()) and not self.test.endswith("empty")


@dataclass(frozen=True)
class Test:
    predicate: str | sql.Composed
    """SQL, or a jsonpath for the content of a version `v`, which `list_entities` can apply as it reads."""
    shortcuts: dict[str, Any] = field(default_factory=dict)
    """Arguments with which `list_entities` finds the same records through an index."""

    def as_sql(self) -> sql.Composed:
        if isinstance(self.predicate, str):
            return sql.SQL("v.content @@ {}::jsonpath").format(self.predicate)
        return self.predicate

    def opposite(self) -> "Test":
        if isinstance(self.predicate, str):
            return Test(f"!({self.predicate})")
        return Test(sql.SQL("({}) IS NOT TRUE").format(self.predicate))


class Place(Protocol):
    """A field or a column. An array passes a test if one of its elements does."""

    @property
    def label(self) -> str: ...

    @property
    def compared_as(self) -> str:
        """Text, number, boolean, date, date-time, local time, time of day, or other."""

    def is_empty(self) -> Test: ...

    def has_text(self, pattern: str, typed: str, is_whole: bool) -> Test: ...

    def is_within(self, bounds: Bounds) -> Test: ...


def any_of(tests: Sequence[Test]) -> Test:
    paths = [test.predicate for test in tests if isinstance(test.predicate, str)]
    joined = [Test(f"({' || '.join(paths)})")] if paths else []
    joined += [test for test in tests if not isinstance(test.predicate, str)]
    if len(joined) == 1:
        return joined[0]
    return Test(sql.SQL("({})").format(sql.SQL(" OR ").join([sql.SQL("false"), *(test.as_sql() for test in joined)])))


def all_of(predicates: Iterable[sql.Composable]) -> sql.Composed:
    return sql.SQL(" AND ").join([sql.SQL("true"), *predicates])


def as_test(clock: Clock, places: Mapping[str, Place], condition: Condition) -> Test:
    """`places` has what can be asked about, by its pointer."""
    test, text = condition.test, " ".join(condition.value.split())
    if test not in TESTS:
        raise Invalid(f"There is no test {test!r}; choose one from the list.")
    if len(condition.value) > LONGEST_VALUE or "\0" in text:
        raise Invalid(f"A value may have {LONGEST_VALUE:,} characters, and not U+0000.")
    if test in _OPPOSITES:
        return as_test(clock, places, Condition(condition.field, _OPPOSITES[test], text)).opposite()
    if not condition.field:
        if test not in ("is", "contains"):
            raise Invalid(f"Choose the field that should be {test.removeprefix('is ')} {text}".strip() + ".")
        return any_of([_has_text(place, test, text) for place in places.values()])
    if (place := places.get(condition.field)) is None:
        raise Invalid(f"There is no field {condition.field[1:]} to ask about; remove that condition.")
    if test == "is empty":
        return place.is_empty()
    if test == "is exactly":
        return place.is_within([("=", _checked(place, condition.value))])
    if test == "is" and text.casefold() == "null":
        return any_of([place.is_empty(), _has_text(place, test, text)])
    if test == "contains" or (test, place.compared_as) == ("is", "text"):
        return _has_text(place, test, text)
    first, last = _span(clock, place, text)
    # A period is one value: at most March ends with March, and above March begins after it.
    if test == "is":
        return place.is_within([("=", first)] if first == last else [(">=", first), ("<=", last)])
    return place.is_within([(_COMPARISONS[test], first if test in ("at least", "below") else last)])


def _checked(place: Place, text: str) -> str:
    if place.compared_as == "number" and not _NUMBER.fullmatch(text):
        raise Invalid(f"{place.label} holds numbers, so write one, such as 12 or 1250.50.")
    if place.compared_as != "boolean":
        return text
    if text.casefold() not in _TRUTHS:
        raise Invalid(f"{place.label} is either true or false, so ask for one of those.")
    return _TRUTHS[text.casefold()]


def _span(clock: Clock, place: Place, text: str) -> tuple[str, str]:
    """The first and the last value that the text stands for."""
    kind = place.compared_as if text.lstrip("-") != "infinity" else "other"
    if kind == "date":
        if (period := clock.period(text)) is None:
            raise Invalid(f"{place.label} holds dates, so write a day or a period, such as 2026-10-06 or 2026-10.")
        return str(period.first), str(period.end - timedelta(days=1))
    if kind == "date-time":
        first, last = times.typed_span(clock, text)
        return first.isoformat(), last.isoformat()
    if kind == "local time":
        return times.local_span(clock, text)
    if kind == "time of day" and re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text):
        return text, text + (".999999" if text.count(":") == 2 else ":59.999999")
    return _checked(place, text), _checked(place, text)


def _has_text(place: Place, test: str, text: str) -> Test:
    """Ignores case and spacing. Each letter has its own cases, since a database's locale may know only ASCII's."""

    def matching(character: str) -> str:
        cases = {each for each in (character, character.lower(), character.upper()) if len(each) == 1}
        if len(cases) > 1:
            return f"[{''.join(sorted(cases))}]"
        return f"{_SPACE}+" if character == " " else re.escape(character)

    pattern = "".join(map(matching, text))
    return place.has_text(f"^{_SPACE}*{pattern}{_SPACE}*$" if test == "is" else pattern, text, test == "is")
