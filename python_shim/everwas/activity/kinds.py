"""The type that each kind of ActivityWatch bucket gets."""

import difflib
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from everwas.activity.events import storable
from everwas.activity.items import UNKNOWN_HOST, Bucket, Options
from everwas.client import activity_types
from everwas.client.batch import type_content
from everwas.client.errors import Invalid

EXTRA = "extra"
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {"string": (str,), "boolean": (bool,), "number": (int, Decimal)}


@dataclass(frozen=True)
class Kind:
    resource_name: str
    description: str
    fields: dict[str, str]

    def schema_content(self) -> dict[str, Any]:
        fields = {
            name: {"type": type_name, "nullable": True, "required": False}
            for name, type_name in (self.fields | {EXTRA: "json"}).items()
        }
        return type_content(self.resource_name, fields, description=self.description)

    def content_of(self, data: dict[str, Any]) -> dict[str, Any]:
        """The common fields at the top. Other keys, and values of an unusual type, go under `extra`."""
        content: dict[str, Any] = {}
        for key, value in data.items():
            if key in self.fields and (value is None or type(value) in _PYTHON_TYPES[self.fields[key]]):
                content[key] = value
            else:
                content.setdefault(EXTRA, {})[key] = value
        return content


@dataclass(frozen=True)
class StoredKind(Kind):
    """A type that a watcher of the user's own has made, and whose events come back from an export."""

    def schema_content(self) -> dict[str, Any]:
        return {"resourceName": self.resource_name}

    def content_of(self, data: dict[str, Any]) -> dict[str, Any]:
        extra = {key: value for key, value in data.items() if key not in self.fields}
        return {key: value for key, value in data.items() if key not in extra} | ({EXTRA: extra} if extra else {})


KINDS = {bucket_type: Kind(*described) for bucket_type, described in activity_types.EVENTS.items()}


def kind_of(bucket_type: str) -> Kind:
    if bucket_type in KINDS:
        return KINDS[bucket_type]
    for kind in KINDS.values():
        if kind.resource_name == bucket_type:
            return kind
    # The prefix keeps these apart from the names above, and from the user's own.
    words = re.findall("[a-z0-9]+", bucket_type.lower()) or ["events"]
    return Kind("-".join(["aw", *words])[:100], "Events of an ActivityWatch watcher.", {})


def check_spelling(bucket_type: str) -> None:
    """Refuse a typed name that is nearly a known one, since it would make a type of its own."""
    known = [*KINDS, *(kind.resource_name for kind in KINDS.values())]
    if bucket_type not in known and (near := difflib.get_close_matches(bucket_type.lower(), known, 1, 0.88)):
        raise Invalid(f"The bucket type {bucket_type!r} is unknown; did you mean {near[0]}?")


def bare_bucket(form: str, columns: list[str], options: Options) -> Bucket:
    """The bucket of a file that names none. Its data's columns, in lower case, tell the type."""
    inferred = next((name for name, kind in KINDS.items() if next(iter(kind.fields)) in columns), "events")
    if options.bucket_type:
        check_spelling(options.bucket_type)
    kind = kind_of(options.bucket_type or inferred)
    # A bucket has one type. So events that went in under a wrong one do not count as there under the right one.
    prefix = form if kind == kind_of(inferred) else f"{form}:{kind.resource_name}"
    name = options.bucket or f"{prefix}:{','.join(sorted(columns))}"
    return Bucket(storable(name), options.bucket_type or inferred, UNKNOWN_HOST, is_bare=True)
