"""Building versions on the client, so that they can refer to each other and be sent again."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar
from uuid import UUID

from uuid_utils.compat import uuid7

from everwas.client.calls import Id
from everwas.client.results import Record, Version

Submitted = TypeVar("Submitted")


@dataclass(frozen=True, slots=True)
class Draft:
    """A version in a batch. It is not saved until the batch is submitted."""

    entity_id: UUID
    version_id: UUID
    category: str
    schema_version_id: Id | None


Previous = Draft | Version | Record[Any]


def version_dict(
    entity_id: Id,
    version_id: Id,
    category: str,
    content: Any,
    schema_version_id: Id | None = None,
    previous_version_id: Id | None = None,
) -> dict[str, Any]:
    return {
        "entityId": entity_id,
        "versionId": version_id,
        "previousVersionId": previous_version_id,
        "category": category,
        "schemaVersionId": schema_version_id,
        "content": content,
    }


def type_content(
    resource_name: str, fields: Mapping[str, Any], display_name: str | None = None, description: str | None = None
) -> dict[str, Any]:
    return {
        "resourceName": resource_name,
        "fields": fields,
        "displayName": resource_name if display_name is None else display_name,
        "description": resource_name if description is None else description,
    }


def observation_content(
    observer_version_id: Id,
    content_version_id: Id,
    start_at: datetime | str | None,
    end_at: datetime | str | None,
    time_zone: str | None = None,
    input_set_version_id: Id | None = None,
) -> dict[str, Any]:
    return {
        "observerVersionId": observer_version_id,
        "contentVersionId": content_version_id,
        "inputSetVersionId": input_set_version_id,
        "startAt": start_at,
        "endAt": end_at,
        "timeZone": time_zone,
    }


class Batch(Generic[Submitted]):
    """Versions with their ids already made. After a lost reply, call `submit` again: that is a retry."""

    def __init__(self, submit: Callable[..., Submitted]) -> None:
        self._submit = submit
        self.versions: list[dict[str, Any]] = []

    def create_type(
        self,
        resource_name: str,
        fields: Mapping[str, Any],
        display_name: str | None = None,
        description: str | None = None,
    ) -> Draft:
        return self._add("entity_schema", type_content(resource_name, fields, display_name, description))

    def create_entity(self, schema_version_id: Id, content: Any) -> Draft:
        return self._add("business", content, schema_version_id)

    def update_entity(self, previous: Previous, content: Any, schema_version_id: Id | None = None) -> Draft:
        """Add the version after `previous`, by the same Schema version unless another is given."""
        category = "business" if isinstance(previous, Record) else previous.category
        return self._add(category, content, schema_version_id or previous.schema_version_id, previous)

    def observe(
        self,
        observer_version_id: Id,
        content_version_id: Id,
        start_at: datetime | None,
        end_at: datetime | None = None,
        time_zone: str | None = None,
        input_set_version_id: Id | None = None,
    ) -> Draft:
        content = observation_content(
            observer_version_id, content_version_id, start_at, end_at, time_zone, input_set_version_id
        )
        return self._add("observation", content)

    def create_input_set(self, member_version_ids: Iterable[Id]) -> Draft:
        return self._add("input_set", {"members": list(member_version_ids)})

    def submit(self, *, atomic: bool = False, skip_deleted: bool = False) -> Submitted:
        return self._submit(self.versions, atomic=atomic, skip_deleted=skip_deleted)

    def _add(
        self,
        category: str,
        content: Mapping[str, Any],
        schema_version_id: Id | None = None,
        previous: Previous | None = None,
    ) -> Draft:
        draft = Draft(previous.entity_id if previous else uuid7(), uuid7(), category, schema_version_id)
        # A copy, so that a retry sends the same value whatever the caller does to the original.
        self.versions.append(
            version_dict(
                draft.entity_id,
                draft.version_id,
                category,
                deepcopy(dict(content) if isinstance(content, Mapping) else content),
                schema_version_id,
                previous.version_id if previous else None,
            )
        )
        return draft
