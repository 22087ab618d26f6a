"""A type as the pages see it: its fields in the order of their use, and those that name its records."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from everwas.client.exact_json import json_text
from everwas.client.results import Index, Version

NAMING_FIELDS = ["name", "fullname", "displayname", "title", "label", "subject"]
_PLAIN_KEYS = {"type", "nullable", "required", "fields", "items"}


@dataclass(frozen=True)
class Field:
    steps: tuple[str | None, ...]
    """The names that lead to it. None enters an array."""
    definition: dict[str, Any]
    label: str

    @property
    def name(self) -> str:
        """Of the top-level field that it is, or lies in."""
        return str(self.steps[0])

    @property
    def pointer(self) -> str:
        return "".join(f"/{escaped(step)}" for step in self.steps if step is not None)

    @property
    def kind(self) -> str:
        """Its format, or else its type."""
        return str(self.definition.get("format") or self.definition["type"])

    @property
    def jsonpath(self) -> str:
        """To each value in it."""
        steps = "".join("[*]" if step is None else f".{json_text(step)}" for step in self.steps)
        return f"${steps}{'.**' if self.definition['type'] in ('json', 'object') else ''}"

    @property
    def reference_paths(self) -> str:
        """A regular expression for its paths in `version_references`."""
        steps = ("/[0-9]+" if step is None else f"/{re.escape(escaped(step))}" for step in self.steps)
        return f"^/content{''.join(steps)}$"

    @property
    def constraints(self) -> dict[str, Any]:
        return {key: value for key, value in self.definition.items() if key not in _PLAIN_KEYS}

    @property
    def is_sortable(self) -> bool:
        return self.kind not in ("object", "array")

    def elements(self) -> "Field":
        """The field itself or, for an array, its elements."""
        if self.kind != "array":
            return self
        return replace(self, steps=(*self.steps, None), definition=self.definition["items"]).elements()

    def with_inner_fields(self) -> Iterator["Field"]:
        yield self
        elements = self.elements()
        for name, definition in elements.definition.get("fields", {}).items():
            yield from Field((*elements.steps, name), definition, f"{self.label} › {name}").with_inner_fields()

    def value_in(self, content: Any) -> Any:
        for step in self.steps:
            content = content.get(step) if isinstance(content, dict) else None
        return content


def escaped(name: str) -> str:
    """As a step of a JSON pointer."""
    return name.replace("~", "~0").replace("/", "~1")


def steps_of(pointer: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


@dataclass(frozen=True)
class RecordType:
    schema_versions: list[Version]
    indexes: list[Index]

    @property
    def schema(self) -> Version:
        return self.schema_versions[-1]

    @property
    def name(self) -> str:
        return str(self.schema.content["resourceName"])

    @cached_property
    def keys(self) -> list[list[str]]:
        """The pointers of each unique key, the shortest first."""
        return sorted((index.paths for index in self.indexes if index.is_unique), key=len)

    @cached_property
    def columns(self) -> list[Field]:
        """The top-level fields: keys, the name, required ones, the rest, and those of earlier Schema versions."""
        definitions: dict[str, Any] = {}
        for version in self.schema_versions:
            definitions |= version.content["fields"]
        keys = [steps_of(pointer)[0] for key in self.keys for pointer in key]

        def rank(field: Field) -> tuple[bool | int, ...]:
            return (
                keys.index(field.name) if field.name in keys else len(keys),
                field.name not in self.schema.content["fields"],
                _naming_rank(field),
                not field.is_sortable,
                not field.definition["required"],
            )

        fields = (Field((name,), definitions[name], name) for name in sorted(definitions, key=str.casefold))
        return sorted(fields, key=rank)

    @cached_property
    def fields(self) -> dict[str, Field]:
        """Every field at any depth, by its pointer."""
        return {field.pointer: field for column in self.columns for field in column.with_inner_fields()}

    @cached_property
    def naming_fields(self) -> list[Field]:
        """A record's name is made of its key and its name or title. Stand-ins follow where those say little."""
        return self._own_name + self.stand_ins

    @cached_property
    def stand_ins(self) -> list[Field]:
        if any(field.kind == "string" for field in self._own_name):
            return []
        return [field for field in self.columns if field.kind == "string"][: 1 if self._own_name else 2]

    @cached_property
    def _own_name(self) -> list[Field]:
        key = [self.fields[pointer] for key in self.keys[:1] for pointer in key if pointer in self.fields]
        named = [field for field in self.columns if _naming_rank(field) < len(NAMING_FIELDS)][:1]
        return key + [field for field in named if field not in key]


def _naming_rank(field: Field) -> int:
    plain = field.name.casefold().replace("_", "")
    return NAMING_FIELDS.index(plain) if plain in NAMING_FIELDS and field.kind == "string" else len(NAMING_FIELDS)
