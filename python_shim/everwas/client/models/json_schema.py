"""A model as the JSON Schema that `fields_of` takes."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

_FORMATS = ("date", "date-time", "uuid")
_BOUNDS = {
    "ge": "minimum",
    "le": "maximum",
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}


class _WithExactDecimals(GenerateJsonSchema):
    """Pydantic would describe a Decimal as a number or a string, with its bounds as floats."""

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        given: dict[str, Any] = dict(schema)
        described = {_BOUNDS[name]: Decimal(str(given[name])) for name in _BOUNDS if given.get(name) is not None}
        places, digits = given.get("decimal_places"), given.get("max_digits")
        if places is not None:
            described.setdefault("multipleOf", Decimal(1).scaleb(-places))
        if places is not None and digits is not None:
            limit = Decimal(10) ** (digits - places)
            described["exclusiveMaximum"] = min(limit, described.get("exclusiveMaximum", limit))
            described["exclusiveMinimum"] = max(-limit, described.get("exclusiveMinimum", -limit))
        elif digits is not None:
            # JSON Schema has no word for this alone, so the store refuses it by this name.
            described["max_digits"] = digits
        return {"type": "number", **described}


def _whole_schema(adapter: TypeAdapter[Any]) -> JsonSchemaValue:
    return adapter.json_schema(by_alias=False, schema_generator=_WithExactDecimals)


def json_schema_of(adapter: TypeAdapter[Any]) -> JsonSchemaValue:
    schema = _whole_schema(adapter)
    definitions = schema.get("$defs", {})
    loosened = {name: _loosened(each, definitions) for name, each in definitions.items()}
    return _loosened(schema, definitions) | {"$defs": loosened}


def free_members(adapter: TypeAdapter[Any]) -> dict[str, list[tuple[str, ...]]]:
    """For each field, the names of the members of each class inside its unions, tuples and mappings."""
    schema = _whole_schema(adapter)
    definitions = schema.get("$defs", {})
    own = definitions.get(str(schema.get("$ref")).rpartition("/")[2], schema)
    return {
        name: sorted(
            {
                tuple(sorted(inner["properties"]))
                for outer in _parts(field, definitions, set())
                if _free_form(outer) is not None
                for inner in _parts(outer, definitions, set())
                if "properties" in inner
            }
        )
        for name, field in own.get("properties", {}).items()
    }


def _loosened(schema: JsonSchemaValue, definitions: JsonSchemaValue) -> JsonSchemaValue:
    """Leave to Python what no type can say, by making it plain text or `json`."""
    # A reference inside `json` would restrain nothing, so that stays for `fields_of` to refuse.
    free = _free_form(schema)
    if free is not None and not any("x-everwas-reference" in part for part in _parts(schema, definitions, set())):
        return free
    schema = dict(schema)
    if re.fullmatch(r"uuid\d", schema.get("format", "")):
        schema["format"] = "uuid"
    elif schema.get("format") not in _FORMATS:
        schema.pop("format", None)
    if "properties" in schema:
        schema["properties"] = {name: _loosened(each, definitions) for name, each in schema["properties"].items()}
    if isinstance(schema.get("items"), dict):
        schema["items"] = _loosened(schema["items"], definitions)
    if "anyOf" in schema:
        schema["anyOf"] = [_loosened(each, definitions) for each in schema["anyOf"]]
    return schema


def _free_form(schema: JsonSchemaValue) -> JsonSchemaValue | None:
    """What stands for a union, a tuple or a mapping."""
    branches = schema.get("anyOf") or schema.get("oneOf") or []
    kinds = {float if type(each) is int else type(each) for each in schema.get("enum", []) if each is not None}
    if len([each for each in branches if each.get("type") != "null"]) > 1 or len(kinds) > 1:
        return {}
    if "prefixItems" in schema:
        return {key: schema[key] for key in ("type", "minItems", "maxItems") if key in schema}
    if schema.get("type") == "object" and "properties" not in schema:
        return {"type": "object"}
    return None


def _parts(schema: Any, definitions: JsonSchemaValue, seen: set[str]) -> Iterator[JsonSchemaValue]:
    """The schema, and each one inside it."""
    if not isinstance(schema, dict):
        return
    yield schema
    inside = [*schema.get("properties", {}).values(), *schema.get("patternProperties", {}).values()]
    inside += [schema.get(key) for key in ("items", "additionalProperties", "propertyNames")]
    inside += [each for key in ("anyOf", "oneOf", "allOf", "prefixItems") for each in schema.get(key, ())]
    if (name := str(schema.get("$ref")).rpartition("/")[2]) in definitions and name not in seen:
        seen.add(name)
        inside.append(definitions[name])
    for inner in inside:
        yield from _parts(inner, definitions, seen)
