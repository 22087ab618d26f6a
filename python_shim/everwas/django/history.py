"""`table_changes` by a model's own names."""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError
from django.db import connections, models, router

from everwas.client.errors import Invalid
from everwas.client.results import TableChange
from everwas.django.connections import store_on
from everwas.django.setting import key_fields, with_parents

MASKED = "***"


def changes(instance_or_model: Any, *, using: str | None = None, **filters: Any) -> Iterator[TableChange]:
    """The changes of a record or of a model, oldest first. An inherited model has one for each table that changed.

    The filters are those of `Store.table_changes`, with `field` for a field's name. `key` is a primary key's value.
    """
    model = instance_or_model._meta.model
    is_instance = model is not instance_or_model
    using = using or router.db_for_read(model, **({"instance": instance_or_model} if is_instance else {}))
    if is_instance and instance_or_model.pk is None:
        raise Invalid("This instance has no primary key; for a deleted one, use changes(Model, key=…).")
    if "after" in filters:
        raise Invalid("changes reads every page itself; use from_at to begin later.")
    key, tables = filters.pop("key", None), with_parents(model)
    if name := filters.pop("field", None) or filters.pop("column_name", None):
        named = model._meta.get_field(name)
        tables, filters["column_name"] = [named.model], named.column
    store = store_on(using)

    def of_table(table: Any) -> Iterator[TableChange]:
        own_key = key
        if is_instance:
            values = tuple(getattr(instance_or_model, each.attname) for each in key_fields(table))
            own_key = values if len(values) > 1 else values[0]
        listing = store.table_changes(table_of(table, using), _key(table, own_key, using), **filters)
        return (by_fields(change, table) for change in listing if _is_of(model, table, change, own_key, using))

    order = {"key": lambda change: change.recorded_at, "reverse": bool(filters.get("descending"))}
    return heapq.merge(*map(of_table, tables), **order)  # type: ignore[call-overload,no-any-return]


def table_of(model: Any, alias: str) -> str:
    return str(connections[alias].ops.quote_name(model._meta.db_table))


def _key(table: Any, key: Any, alias: str) -> dict[str, Any] | None:
    if key is None:
        return None
    fields = key_fields(table)
    values = key if len(fields) > 1 else [key]
    return {each.column: for_json(each, value, alias) for each, value in zip(fields, values, strict=True)}


def _is_of(model: Any, table: Any, change: TableChange, key: Any, alias: str) -> bool:
    """A parent's table also has the rows of its other children."""
    own = model._meta.concrete_model
    if key is not None or table is own or not change.key or not own._meta.pk.remote_field:
        return True
    return store_on(alias).row_entity(table_of(own, alias), next(iter(change.key.values()))) is not None


def for_json(field: Any, value: Any, alias: str) -> Any:
    """A field's value as the store takes it."""
    if value is None or isinstance(field, models.JSONField):
        return value
    if isinstance(field, models.BinaryField):
        return f"\\x{bytes(value).hex()}"
    value = field.get_db_prep_value(value, connections[alias])
    return value if isinstance(value, bool | int | float | Decimal | list) else str(value)


def by_fields(change: TableChange, model: Any) -> TableChange:
    """The same change with the fields' names and types. A column that no field has now keeps its own."""
    fields = {each.column: each for each in model._meta.local_concrete_fields}

    def renamed(values: Mapping[str, Any] | None) -> dict[str, Any] | None:
        if values is None:
            return None
        known = {each.name: _typed(each, values[column]) for column, each in fields.items() if column in values}
        return known | {column: value for column, value in values.items() if column not in fields | known}

    if change.operation not in ("insert", "update", "delete", "found"):
        return replace(change, key=renamed(change.key))
    return replace(change, key=renamed(change.key), before=renamed(change.before), after=renamed(change.after))


def _typed(field: Any, value: Any) -> Any:
    if value is None or value == MASKED:
        return value
    if isinstance(field, models.JSONField):
        return _with_floats(value)
    try:
        if isinstance(field, models.BinaryField):
            return bytes.fromhex(value.removeprefix("\\x"))
        typed = field.to_python(value)
    except (ValidationError, ValueError, TypeError, AttributeError):
        # The column had another type then.
        return value
    return value if isinstance(value, Decimal) and isinstance(typed, int) and typed != value else typed


def _with_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_floats(member) for name, member in value.items()}
    if isinstance(value, list):
        return list(map(_with_floats, value))
    return float(value) if isinstance(value, Decimal) else value
