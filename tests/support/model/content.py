"""Content and its definitions, with no store in sight."""

import re
from datetime import datetime

TYPES = {"string": str, "boolean": bool, "integer": int, "number": int | float, "object": dict, "array": list}


def names_of(pointer):
    return [name.replace("~1", "/").replace("~0", "~") for name in pointer.split("/")[1:]]


def is_v7(value):
    return isinstance(value, str) and re.fullmatch(
        r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}", value
    )


def without(value, names):
    first, *rest = names
    if isinstance(value, dict):
        return {
            key: without(member, rest) if key == first else member
            for key, member in value.items()
            if rest or key != first
        }
    if isinstance(value, list) and first == "*" and rest:
        return [without(element, rest) for element in value]
    return value


def undeclared(definition, names):
    first, *rest = names
    if definition.get("type") == "array" and first == "*" and rest:
        return definition | {"items": undeclared(definition["items"], rest)}
    if first not in definition.get("fields", {}):
        return definition
    fields = {
        key: undeclared(d, rest) if key == first else d
        for key, d in definition["fields"].items()
        if rest or key != first
    }
    return definition | {"fields": fields}


def can_hold(definition, names):
    if not names or definition.get("type") == "json":
        return True
    if definition.get("type") == "array":
        return names[0] == "*" and len(names) > 1 and can_hold(definition["items"], names[1:])
    return names[0] in definition.get("fields", {}) and can_hold(definition["fields"][names[0]], names[1:])


def walk(definition, value, path):
    """Yield ("fault", rule) and (path, target) for a value."""
    kind = definition["type"]
    if value is None:
        yield from [] if definition["nullable"] else [("fault", "SCHEMA-11")]
    elif kind == "reference":
        yield (path, value) if is_v7(value) else ("fault", "SCHEMA-9")
    elif kind != "json" and (not isinstance(value, TYPES[kind]) or isinstance(value, bool) != (kind == "boolean")):
        yield "fault", "SCHEMA-2"
    elif "maximum" in definition and value > definition["maximum"]:
        yield "fault", "FIELD-1"
    elif kind == "array":
        for n, element in enumerate(value):
            yield from walk(definition["items"], element, f"{path}/{n}")
    elif kind == "object":
        fields = definition["fields"]
        yield from (("fault", "SCHEMA-11") for name in fields if fields[name]["required"] and name not in value)
        for name, member in value.items():
            place = f"{path}/{name.replace('~', '~0').replace('/', '~1')}"
            yield from walk(fields[name], member, place) if name in fields else [("fault", "SCHEMA-12")]


def period(content):
    times = [datetime.fromisoformat(content[name]) for name in ("startAt", "endAt") if content[name]]
    return (times[0], times[-1]) if times else None
