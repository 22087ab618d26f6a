"""A Pydantic model or a dataclass as JSON Schema, and its instances as content. This needs Pydantic."""

from decimal import Decimal
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

M = TypeVar("M")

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


class Described(Generic[M]):
    def __init__(self, model: type[M]) -> None:
        self.model, self._adapter = model, TypeAdapter(model)

    def json_schema(self) -> dict[str, Any]:
        return self._adapter.json_schema(by_alias=False, schema_generator=_WithExactDecimals)

    def content_of(self, instance: M) -> Any:
        # Whether it fits its type is for the store to say.
        return self._adapter.dump_python(instance, by_alias=False, round_trip=True, warnings=False)

    def instance_of(self, content: Any) -> M:
        return self._adapter.validate_python(content, strict=False, by_alias=False, by_name=True)
