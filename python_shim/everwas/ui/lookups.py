"""Finding things by what people call them, for the command line and the web page."""

from uuid import UUID

from everwas.client import Store, activity_types
from everwas.client.results import AuditEntry, Version


def find_version(store: Store, any_id: UUID) -> Version:
    """An entity's current version, archived or not, or the version with that id."""
    is_entity = store.entity_id_of(any_id) == any_id
    return store.get_entity(any_id, include_archived=True) if is_entity else store.get_version(any_id)


def is_archived(store: Store, version: Version) -> bool:
    return bool(store.archived_among([version.version_id]))


def redactions_of(store: Store, entity_id: UUID) -> list[AuditEntry]:
    return [entry for entry in store.audit_log(entity_id=entity_id) if entry.kind == "redacted"]


def find_type(store: Store, resource_name: str) -> Version | None:
    return next(iter(store.list_entities("entity_schema", containing={"resourceName": resource_name})), None)


def entities_of(store: Store, resource_name: str) -> list[Version]:
    """Empty, where nothing has made the type yet."""
    return list(store.list_entities(resource_name=resource_name)) if find_type(store, resource_name) else []


def category_names(store: Store) -> list[str]:
    """By the age of their first rules."""
    return list(dict.fromkeys(str(rule.content.get("name")) for rule in entities_of(store, activity_types.CATEGORIES)))
