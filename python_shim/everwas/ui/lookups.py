"""Finding things by what people call them, for the command line and the web page."""

from collections.abc import Sequence
from uuid import UUID

from everwas.client import Store, activity_types
from everwas.client.errors import Invalid
from everwas.client.results import AuditEntry, TableChange, Version


def find_version(store: Store, any_id: UUID) -> Version:
    """An entity's current version, archived or not, or the version with that id."""
    is_entity = store.entity_id_of(any_id) == any_id
    return store.get_entity(any_id, include_archived=True) if is_entity else store.get_version(any_id)


def is_row_id(any_id: UUID) -> bool:
    """Whether it is of a tracked table's row, or of one of its versions."""
    return any_id.version == 8


def last_change_of(store: Store, row_id: UUID) -> TableChange:
    """It names the row's table and key."""
    return store.table_changes(entity_id=row_id, descending=True, page_size=1).page().rows[0]


def history_name(store: Store, table: str | None, resource_name: str | None) -> str | None:
    """The resource name of a tracked table, which may be given either way."""
    if table is not None and resource_name is not None:
        raise Invalid("Give either the table or the name of its history.")
    return resource_name if table is None else store.list_columns(table)[0].resource_name


def is_archived(store: Store, version: Version) -> bool:
    if is_row_id(version.entity_id):
        [own] = (entry for entry in store.history(version.entity_id) if entry.version_id == version.version_id)
        return any(change["path"] == "" and "after" not in change for change in own.changes or [])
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
