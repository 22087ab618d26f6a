"""JSON that keeps every number. On its own, orjson rounds on reading and writes NaN as null."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import orjson

from everwas.client.errors import Invalid

_PLAIN = frozenset({str, bool, type(None), UUID, orjson.Fragment})
# An escaped NUL, but not an escaped backslash that happens to be followed by "u0000".
_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")
# The range of PostgreSQL's numeric.
_MOST_WHOLE_DIGITS, _MOST_FRACTION_DIGITS = 131072, 16383


def dumps(value: Any) -> bytes:
    """Return JSON that PostgreSQL can store, or raise `Invalid`."""
    try:
        text = orjson.dumps(_prepared(value))
    except RecursionError:
        raise Invalid("The value nests too deeply, or contains itself.") from None
    except orjson.JSONEncodeError as error:
        raise Invalid(f"The value cannot be stored as JSON: {error}.") from None
    if b"\\u0000" in text and _NUL.search(text):
        raise Invalid("PostgreSQL cannot store the character U+0000; remove or replace it.")
    return text


def time_text(moment: datetime) -> str:
    if moment.utcoffset() is None:
        raise Invalid("A datetime without a time zone names no moment; give it a tzinfo.")
    return moment.isoformat()


def _prepared(value: Any) -> Any:
    if isinstance(value, dict):
        if _PLAIN.issuperset(map(type, value.values())):
            return value
        return {key: member if type(member) in _PLAIN else _prepared(member) for key, member in value.items()}
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return value
    if isinstance(value, list | tuple):
        return [element if type(element) in _PLAIN else _prepared(element) for element in value]
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, int | float | Decimal):
        return _number(value)
    if isinstance(value, datetime):
        return time_text(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Enum):
        return _prepared(value.value)
    if isinstance(value, set | frozenset):
        # In some order that is the same each time, so that a retry is one.
        return sorted(map(_prepared, value), key=orjson.dumps)
    if hasattr(type(value), "model_dump"):
        return _prepared(value.model_dump(by_alias=False, round_trip=True))
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: _prepared(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return _prepared(dict(value))
    if type(value) in _PLAIN or isinstance(value, str | UUID):
        return value
    raise Invalid(f"A value of the type {type(value).__name__} cannot be stored as JSON.")


def _number(value: float | Decimal) -> orjson.Fragment:
    # Converting an integer takes quadratic time, so a hopeless one is not converted.
    if not (isinstance(value, int) and value.bit_length() > 4 * _MOST_WHOLE_DIGITS):
        number = Decimal(value)
        if not number.is_finite():
            raise Invalid("JSON has no NaN or infinity; use null or a string.")
        if number.adjusted() < _MOST_WHOLE_DIGITS and -int(number.as_tuple().exponent) <= _MOST_FRACTION_DIGITS:
            return orjson.Fragment(str(number))
    raise Invalid(
        f"PostgreSQL cannot store a number with over {_MOST_WHOLE_DIGITS} digits before the point, "
        f"or {_MOST_FRACTION_DIGITS} after it."
    )


def _fraction(text: str) -> float | Decimal:
    near = float(text)
    return near if repr(near) == text or Decimal(repr(near)) == Decimal(text) else Decimal(text)


def _integer(text: str) -> int:
    # int() refuses very long text.
    return int(text) if len(text) < 600 else int(Decimal(text))


loads = json.JSONDecoder(parse_float=_fraction, parse_int=_integer).decode
loads_decimals = json.JSONDecoder(parse_float=Decimal, parse_int=_integer).decode


def json_text(value: Any) -> str:
    return dumps(value).decode()
