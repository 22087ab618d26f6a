"""A model's values on their way to JSON and back, and whether they survive it."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, datetime, timezone
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from everwas.client import exact_json
from everwas.client.errors import Invalid

Place = tuple[str | int, ...]


def storable(value: Any) -> Any:
    """What `exact_json` does not know, such as a duration, a path or a URL, becomes Pydantic's text for it."""
    if value is None or isinstance(value, str | int | float | Decimal | date | UUID):
        return value
    if isinstance(value, Mapping):
        return {key if type(key) is str else _key(key): storable(member) for key, member in value.items()}
    if isinstance(value, list | tuple | deque):
        return [storable(element) for element in value]
    if isinstance(value, set | frozenset):
        return sorted(map(storable, value), key=exact_json.dumps)
    if isinstance(value, Enum):
        return storable(value.value)
    if isinstance(value, BaseModel) or is_dataclass(value):
        return storable(_members(value))
    return to_jsonable_python(value, fallback=str)


def _key(key: Any) -> str:
    value = exact_json.loads(exact_json.json_text(storable(key)))
    return value if isinstance(value, str) else exact_json.json_text(value)


def as_stored(value: Any) -> Any:
    """What the store would give back."""
    return exact_json.loads_decimals(exact_json.json_text(value))


def with_floats(value: Any, keep_digits: bool = True) -> Any:
    """A fraction that a float holds exactly becomes one. A Decimal field makes the same digits of it again."""
    if isinstance(value, dict):
        return {key: with_floats(member, keep_digits) for key, member in value.items()}
    if isinstance(value, list):
        return [with_floats(element, keep_digits) for element in value]
    if not isinstance(value, Decimal):
        return value
    # PostgreSQL writes 1e23 out in full.
    if int(value.as_tuple().exponent) >= 0:
        return int(value)
    near = Decimal(repr(float(value)))
    return float(value) if (near.as_tuple() == value.as_tuple() if keep_digits else near == value) else value


def differences(given: Any, read: Any, place: Place = ()) -> Iterator[tuple[Place, Any, Any]]:
    """The innermost values that were given and did not come back. A missing one is read as `...`."""
    members, read_members = _members(given), _members(read)
    if members is not None and read_members is not None:
        for name, member in members.items():
            yield from differences(member, read_members.get(name, ...), (*place, name))
        # A subclass that adds no field loses nothing.
        if not (isinstance(given, type(read)) or (isinstance(given, Mapping) and isinstance(read, Mapping))):
            yield place, given, read
    elif isinstance(given, list | tuple) and type(given) is type(read) and len(given) == len(read):
        for index, pair in enumerate(zip(given, read, strict=True)):
            yield from differences(*pair, (*place, index))
    elif _comparable(given) != _comparable(read):
        yield place, given, read


def _comparable(value: Any) -> Any:
    """To Python, a time in the hour that a zone repeats equals no time of another zone."""
    is_moment = isinstance(value, datetime) and value.utcoffset() is not None
    return value.replace(tzinfo=timezone(value.utcoffset())) if is_moment else value


def _members(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, BaseModel):
        declared = {name: member for name, member in vars(value).items() if name in type(value).model_fields}
        return declared | (value.model_extra or {})
    if is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return value if isinstance(value, Mapping) else None


def reference_at(instance: Any, field: str) -> UUID | None:
    """The id in a field, which is a name or a JSON pointer."""
    steps = [step.replace("~1", "/").replace("~0", "~") for step in field.split("/")[1:]]
    value = instance
    for step in steps if field.startswith("/") else [field]:
        members = {str(n): each for n, each in enumerate(value)} if isinstance(value, list | tuple) else _members(value)
        if members is None or step not in members:
            raise Invalid(f"{type(instance).__name__} has no field {field}.")
        if (value := members[step]) is None:
            return None
    try:
        return UUID(str(value))
    except ValueError:
        raise Invalid(f"The field {field} of {type(instance).__name__} does not hold one reference.") from None


def pointer(place: Place) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in place)
