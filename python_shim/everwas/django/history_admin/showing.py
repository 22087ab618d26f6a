"""Changes and records in the words of their models."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from typing import Any

from django.db import models
from django.utils import formats, timezone
from django.utils.text import capfirst

from everwas.client.errors import Gone
from everwas.client.past import as_of
from everwas.client.results import TableChange
from everwas.django.connections import store_on
from everwas.django.history import MASKED, by_fields
from everwas.django.history_admin.access import Access, Seen

_VERBS = {
    "insert": "Added",
    "update": "Changed",
    "delete": "Deleted",
    "found": "Found",
    "redact": "Redacted",
    "erase": "Erased",
}


@dataclass
class Line:
    label: str
    before: str | None
    after: str | None


@dataclass
class Shown:
    verb: str
    title: str
    lines: list[Line]
    hidden: int


def shown(seen: Seen, access: Access) -> Shown:
    change, verb = seen.change, _VERBS.get(seen.change.operation, seen.change.operation)
    title = f"{seen.record._meta.verbose_name} “{name_of(seen.record)}”"
    if change.operation not in ("insert", "update", "delete", "found"):
        return Shown(verb, title, [], 0)
    before, after = change.before or {}, change.after or {}
    # What catching up found has the whole row, and before it only the values that differ.
    names = before.keys() if before and after else before.keys() | after.keys()
    fields = {each.name: each for each in seen.model._meta.local_concrete_fields if each.name in names}
    if relation := seen.relation:
        verb, labelled = "Changed", {relation.m2m_reverse_field_name(): relation}
    else:
        labelled = {name: each for name, each in fields.items() if name in seen.fields and not each.primary_key}

    def text(values: Any, name: str) -> str | None:
        return value_text(fields[name], values[name], access) if name in values else None

    lines = [
        Line(capfirst(each.verbose_name), text(before, name), text(after, name))
        for name, each in labelled.items()
        if name in fields
    ]
    return Shown(verb, title, lines, len(names) - len(lines) if before and after else 0)


def as_it_was(seen: Seen, latest: Iterable[TableChange], access: Access) -> list[Line]:
    """The record after that change. `latest` has the last change until then in each of its tables."""
    meta, store = seen.record._meta, store_on(access.alias)
    values: dict[str, list[Any]] = {}
    for change in latest:
        whole = replace(change, after=store.get_version(str(change.version_id)).content)
        named = by_fields(whole, access.seen_in(change, seen.record).model).after or {}
        values |= {name: [value] for name, value in named.items()}
    for each in meta.many_to_many:
        # The links may have been tracked only since a later time.
        with suppress(Gone), as_of(seen.change.recorded_at):
            values[each.name] = list(getattr(seen.record, each.name).values_list("pk", flat=True))
    return [
        Line(capfirst(each.verbose_name), None, ", ".join(value_text(each, one, access) for one in values[each.name]))
        for each in (*meta.concrete_fields, *meta.many_to_many)
        if each.name in seen.fields and each.name in values
    ]


def name_of(record: Any) -> str:
    """`__str__` may read a secret, which the past lacks, or a related record that is gone."""
    try:
        return str(record)
    except Exception:
        return str(record.pk)


def value_text(field: Any, value: Any, access: Access) -> str:
    """Plain text, which the templates escape."""
    if value is None or value == MASKED:
        return "—" if value is None else MASKED
    if field.is_relation:
        related = field.related_model._base_manager.using(access.alias)
        try:
            record = related.filter(**{field.target_field.name: value}).first()
        except (ValueError, TypeError):
            record = None
        return name_of(record) if record and access.may_view(field.related_model, record.pk) else str(value)
    if isinstance(field, models.JSONField):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, date | time):
        return str(formats.localize(timezone.template_localtime(value) if isinstance(value, datetime) else value))
    return str(next((label for choice, label in field.flatchoices if choice == value), value))
