"""Finding things by what people call them, for the command line and the web page."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple
from uuid import UUID

from everwas.client import Store, activity_types
from everwas.client.errors import Invalid, NotFound
from everwas.client.results import AuditEntry, TableChange, Version


def find_version(store: Store, any_id: UUID) -> Version:
    """An entity's current version, archived or not, or the version with that id."""
    is_entity = store.entity_id_of(any_id) == any_id
    return store.get_entity(any_id, include_archived=True) if is_entity else store.get_version(any_id)


def is_row_id(any_id: UUID) -> bool:
    """Whether it is of a tracked table's row, or of one of its versions."""
    return any_id.version == 8


class RowPlace(NamedTuple):
    resource_name: str
    table_name: str | None
    key: dict[str, Any] | None
    entity_id: UUID


def place_of(store: Store, row_id: UUID) -> RowPlace:
    for change in store.table_changes(entity_id=row_id, descending=True, page_size=1).page().rows:
        return RowPlace(change.resource_name, change.table_name, change.key, row_id)
    # Pruning has left it no change that names its table.
    content = store.get_entity(row_id, include_archived=True).content
    keys: dict[tuple[str, str | None], dict[str, Any]] = {}
    for column in store.list_columns():
        if column.is_key:
            keys.setdefault((column.resource_name, column.table_name), {})[column.column_name] = content.get(
                column.field
            )
    for (name, table), key in keys.items():
        if None not in key.values() and store.row_entity(None, key, name) == row_id:
            return RowPlace(name, table, key, row_id)
    raise NotFound(f"The row {row_id} has no changes left, and its table has another key now.")


def history_name(store: Store, table: str | None, resource_name: str | None) -> str | None:
    """The resource name of a tracked table, which may be given either way."""
    if table is not None and resource_name is not None:
        raise Invalid("Give either the table or the name of its history.")
    return resource_name if table is None else store.list_columns(table)[0].resource_name


def is_archived(store: Store, version: Version) -> bool:
    if is_row_id(version.entity_id):
        then = version.recorded_at
        changes = store.table_changes(entity_id=version.entity_id, from_at=then, to_at=then + timedelta(microseconds=1))
        return any(change.version_id == version.version_id and change.after is None for change in changes)
    return bool(store.archived_among([version.version_id]))


def redactions_of(store: Store, entity_id: UUID) -> Sequence[AuditEntry | TableChange]:
    if is_row_id(entity_id):
        return list(store.table_changes(entity_id=entity_id, operation="redact"))
    return [entry for entry in store.audit_log(entity_id=entity_id) if entry.kind == "redacted"]


def find_type(store: Store, resource_name: str) -> Version | None:
    return next(iter(store.list_entities("entity_schema", containing={"resourceName": resource_name})), None)


def entities_of(store: Store, resource_name: str) -> list[Version]:
    """Empty, where nothing has made the type yet."""
    return list(store.list_entities(resource_name=resource_name)) if find_type(store, resource_name) else []


def category_names(store: Store) -> list[str]:
    """By the age of their first rules."""
    return list(dict.fromkeys(str(rule.content.get("name")) for rule in entities_of(store, activity_types.CATEGORIES)))
