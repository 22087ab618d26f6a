"""Making an instance without the application's validators, which may change a value again, or reject it by now.

Pydantic has no switch for that, so this rewrites the model's core schema. Its shape may change with any minor release,
so pyproject.toml bounds the version, and CI tests both bounds.
"""

from collections.abc import Callable, Mapping
from datetime import date, time
from enum import Enum
from functools import partial
from operator import attrgetter
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from everwas.client.models.values import storable, with_floats

Node = dict[str, Any]

_CHILDREN = {"schema", "fields", "choices", "steps", "definitions"}
_TEXT_CHANGES = ("to_lower", "to_upper", "strip_whitespace")
_OWN_PACKAGES = ("pydantic", "pydantic_core", "pydantic_extra_types")
# These wrap a function of the application's, or do a job for it.
_GO_BETWEENS = ("pydantic._internal._decorators", "pydantic.deprecated", "pydantic.alias_generators")
_FREE_FORM = core_schema.no_info_plain_validator_function(partial(with_floats, keep_digits=False))


class MadeUp(Exception):
    """The content lacks the field with this name, whose default is another each time."""


def bare_validator(schema: Mapping[str, Any]) -> SchemaValidator:
    return SchemaValidator(_bare(dict(schema), {}))


def runs_own_code(node: Any) -> bool:
    """Whether validating by this core schema calls anything of the application's, or changes a text."""
    if isinstance(node, list | tuple):
        return any(map(runs_own_code, node))
    if not isinstance(node, dict):
        return False
    function = node.get("function")
    return (
        (callable(function) and not _is_pydantics(function))
        or bool(node.get("post_init") or node.get("custom_init"))
        or any(node.get(key) is True or node.get(f"str_{key}") is True for key in _TEXT_CHANGES)
        or node.get("default_factory") not in (None, list, dict, set)
        or any(map(runs_own_code, node.values()))
    )


def _bare(node: Any, config: Node, name: str = "") -> Any:
    if isinstance(node, list | tuple):
        return type(node)(_bare(each, config, name) for each in node)
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get("type"), str):
        return {key: _bare(each, config, str(key)) for key, each in node.items()}
    config, name = node.get("config", config), node.get("name", name)
    inner = {
        key: _bare(each, config, name) if key in _CHILDREN or key.endswith("_schema") else each
        for key, each in node.items()
        # FutureDate and its kin hold only for a while.
        if key not in ("ref", "now_op")
    }
    made = _rewritten(inner, config, name)
    return core_schema.chain_schema([made], ref=node["ref"]) if "ref" in node else made


def _rewritten(node: Node, config: Node, name: str) -> Any:
    before, after = core_schema.no_info_before_validator_function, core_schema.no_info_after_validator_function
    match node["type"]:
        case "function-before" | "function-after" | "function-wrap" if not _is_pydantics(node["function"]["function"]):
            return node["schema"]
        # A PlainValidator takes the place of its type's schema, which only the serializer still has.
        case "function-plain" if not _is_pydantics(node["function"]["function"]) and _replaced(node):
            return _bare(_replaced(node), config, name)
        # Left as they are, these would use the class's own finished validator.
        case "model":
            return after(partial(_root_model if node.get("root_model") else _model, node["cls"]), node["schema"])
        case "dataclass":
            return after(partial(_dataclass, node["cls"]), node["schema"])
        case "model-fields":
            return node | {"extra_behavior": config.get("extra_fields_behavior", "ignore")}
        case "dataclass-field":
            return node | {"init": True}
        case "str":
            return (
                {"regex_engine": config.get("regex_engine", "rust-regex")} | node | dict.fromkeys(_TEXT_CHANGES, False)
            )
        case "default" if "default_factory" in node:
            return node | {"default_factory": partial(_steady, node["default_factory"], name)}
        case "any":
            return _FREE_FORM
        # This is JsonValue.
        case "json-or-python" if node["json_schema"] is _FREE_FORM:
            return _FREE_FORM
        case "literal":
            return before(partial(_member, node["expected"]), node)
        case "tagged-union":
            by_value = {tag.value: each for tag, each in node["choices"].items() if isinstance(tag, Enum)}
            return node | {"choices": node["choices"] | by_value}
    return node


def _is_pydantics(function: Any) -> bool:
    """Those make a Path or a URL of its text, and an attrgetter serves `use_enum_values`."""
    module = str(getattr(getattr(function, "func", function), "__module__", ""))
    is_own = module.partition(".")[0] in _OWN_PACKAGES and not module.startswith(_GO_BETWEENS)
    return is_own or isinstance(function, attrgetter)


def _replaced(node: Node) -> Any:
    serialization = node.get("serialization", {})
    is_pydantics = serialization.get("type") == "function-wrap" and _is_pydantics(serialization["function"])
    return serialization.get("schema") if is_pydantics else None


def _model(cls: Any, validated: tuple[Node, Node | None, set[str]]) -> Any:
    """As unpickling does it. `model_construct` takes the fields as keywords, so none could be named cls."""
    values, extra, given = validated
    instance = cls.__new__(cls)
    instance.__setstate__(
        {
            "__dict__": values,
            "__pydantic_extra__": extra,
            "__pydantic_fields_set__": given,
            "__pydantic_private__": None,
        }
    )
    instance.model_post_init(None)
    return instance


def _root_model(cls: Any, root: Any) -> Any:
    return cls.model_construct(root)


def _dataclass(cls: Any, validated: tuple[Node, Any]) -> Any:
    instance = object.__new__(cls)
    for name, value in validated[0].items():
        object.__setattr__(instance, name, value)
    return instance


def _member(expected: list[Any], value: Any) -> Any:
    return next((each for each in expected if isinstance(each, Enum) and each.value == value), value)


def _steady(factory: Callable[..., Any], name: str, *data: Any) -> Any:
    value = factory(*data)
    # A clock can give the same answer twice. A factory that takes the other fields is not reading one.
    if storable(value) != storable(factory(*data)) or (isinstance(value, date | time) and not data):
        raise MadeUp(name)
    return value
