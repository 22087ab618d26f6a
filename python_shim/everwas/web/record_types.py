"""A type as the pages see it: its fields in the order of their use, and those that name its records."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from uuid import UUID

from everwas.client.exact_json import json_text
from everwas.client.results import Index, ListedTable, Version

_NAMING_FIELDS = ["name", "fullname", "displayname", "title", "label", "subject"]
_COLUMN_FORMATS = {"timestamp with time zone": "date-time", "date": "date", "uuid": "uuid"}
_PLAIN_KEYS = {"type", "nullable", "required", "fields", "items"}


@dataclass(frozen=True)
class Field:
    steps: tuple[str | None, ...]
    """The names that lead to it. None enters an array."""
    definition: dict[str, Any]
    label: str
    former_names: tuple[str, ...] = ()
    is_column: bool = False
    """Whether it comes from a tracked table. Its description is then the column's type."""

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
        return str(_COLUMN_FORMATS.get(self._column_type) or self.definition.get("format") or self.definition["type"])

    @property
    def compared_as(self) -> str:
        """Its kind, or that of the values in an array column. A local time is shown as the text that it is."""
        held = self._column_type.removesuffix("[]")
        return "local time" if held == "timestamp without time zone" else _COLUMN_FORMATS.get(held, self.kind)

    @property
    def _column_type(self) -> str:
        return re.sub(r"\(\d\)", "", self.definition.get("description") or "") if self.is_column else ""

    @property
    def jsonpaths(self) -> list[str]:
        """To each value in it, also under a renamed column's earlier names."""
        inside = "".join("[*]" if step is None else f".{json_text(step)}" for step in self.steps[1:])
        leaves = ".**" if self.definition["type"] in ("json", "object") else ""
        return [f"$.{json_text(name)}{inside}{leaves}" for name in (self.name, *self.former_names)]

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

        def column(name: str) -> Field:
            # An earlier name that another column has taken since says nothing about this one.
            former = tuple(old for old, new in self._renamed.items() if new == name and old not in definitions)
            return Field((name,), definitions[name], self.label_of(name), former, is_column=bool(self.table))

        return sorted(map(column, sorted(definitions, key=str.casefold)), key=rank)

    @cached_property
    def fields(self) -> dict[str, Field]:
        """Every field at any depth, by its pointer."""
        return {field.pointer: field for column in self.columns for field in column.with_inner_fields()}

    @cached_property
    def naming_fields(self) -> list[Field]:
        """A record's name is made of its key and its name or title. First texts stand in where those say little."""
        key = [self.fields[pointer] for key in self.keys[:1] for pointer in key if pointer in self.fields]
        named = [field for field in self.columns if _naming_rank(field) < len(_NAMING_FIELDS)][:1]
        texts = [field for field in self.columns if field.kind == "string"][:2]
        parts = key + [field for field in named if field not in key]
        return parts if any(field.kind == "string" for field in parts) else parts + texts[: 1 if parts else 2]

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
