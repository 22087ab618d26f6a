"""A type as the pages see it: its fields in the order of their use, and those that name its records."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from uuid import UUID

from everwas.client.results import Index, ListedTable, Version

_NAMING_FIELDS = ["name", "fullname", "displayname", "title", "label", "subject"]
_PLAIN_KEYS = {"type", "nullable", "required", "fields", "items"}


@dataclass(frozen=True)
class Field:
    steps: tuple[str | None, ...]
    """The names that lead to it. None enters an array."""
    definition: dict[str, Any]
    label: str
    former_names: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """Of the top-level field that it is, or lies in."""
        return str(self.steps[0])

    @property
    def pointer(self) -> str:
        return "".join(f"/{escaped(step)}" for step in self.steps if step is not None)

    @property
    def kind(self) -> str:
        # A tracked table's field has its column's type as its description.
        if re.fullmatch(r"timestamp(\(\d\))? with time zone", self.definition.get("description") or ""):
            return "date-time"
        if self.definition.get("description") == "date" and self.definition["type"] == "string":
            return "date"
        return str(self.definition.get("format") or self.definition["type"])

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
    table: ListedTable | None

    @property
    def schema(self) -> Version:
        return self.schema_versions[-1]

    @property
    def name(self) -> str:
        return str(self.schema.content["resourceName"])

    @cached_property
    def keys(self) -> list[list[str]]:
        """The pointers of each unique key, the shortest first."""
        if self.table:
            names = (f"_{name}" if name.lstrip("_") == "id" else name for name in self.table.key_columns)
            return [[f"/{escaped(name)}" for name in names]]
        return sorted((index.paths for index in self.indexes if index.is_unique), key=len)

    @cached_property
    def columns(self) -> list[Field]:
        """The top-level fields: keys, the name, required ones, the rest, and those of earlier Schema versions."""
        definitions: dict[str, Any] = {}
        for version in self.schema_versions:
            definitions |= self.in_todays_names(version.content["fields"], version.version_id)
        keys = [steps_of(pointer)[0] for key in self.keys for pointer in key]

        def rank(field: Field) -> tuple[bool | int, ...]:
            return (
                keys.index(field.name) if field.name in keys else len(keys),
                field.name not in self.schema.content["fields"],
                _naming_rank(field),
                not field.is_sortable,
                not field.definition["required"],
            )

        renamed = self._renamed.items()
        fields = [
            Field((name,), definition, self.label_of(name), tuple(old for old, new in renamed if new == name))
            for name, definition in sorted(definitions.items(), key=lambda each: each[0].casefold())
        ]
        return sorted(fields, key=rank)

    @cached_property
    def fields(self) -> dict[str, Field]:
        """Every field at any depth, by its pointer."""
        return {field.pointer: field for column in self.columns for field in column.with_inner_fields()}

    @cached_property
    def naming_fields(self) -> list[Field]:
        """A record's name is made of its key and its name or title. Without either, it is the first texts."""
        key = [self.fields[pointer] for key in self.keys[:1] for pointer in key if pointer in self.fields]
        named = [field for field in self.columns if _naming_rank(field) < len(_NAMING_FIELDS)][:1]
        texts = [field for field in self.columns if field.kind == "string"][:2]
        return key + [field for field in named if field not in key] or texts

    def label_of(self, name: str) -> str:
        """A tracked table's column id is the field _id, and people know it as the column."""
        return name[1:] if self.table and re.fullmatch("_+id", name) else name

    def in_todays_names(self, members: dict[str, Any], schema_version_id: UUID | None) -> dict[str, Any]:
        """A tracked table's rows keep a renamed column under its earlier name."""
        if not self._renamed:
            return members
        declared = next(each for each in self.schema_versions if each.version_id == schema_version_id).content["fields"]
        renamed = {old: new for old, new in self._renamed.items() if new not in declared}
        return {renamed.get(name, name): value for name, value in members.items()}

    @property
    def _renamed(self) -> dict[str, str]:
        return self.table.former_names if self.table else {}


def _naming_rank(field: Field) -> int:
    plain = field.name.casefold().replace("_", "")
    return _NAMING_FIELDS.index(plain) if plain in _NAMING_FIELDS and field.kind == "string" else len(_NAMING_FIELDS)
