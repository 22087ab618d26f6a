"""Saving and deleting."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any
from uuid import UUID

from everwas import exact_json
from everwas.calls.call import Call, Id, Row, json_text, moment, one, scalar, select
from everwas.errors import Invalid, from_problem
from everwas.results import Receipt, Version

# The receipts of one call mostly share a time.
_parse_time = lru_cache(maxsize=16)(datetime.fromisoformat)


def submit(
    versions: Iterable[Mapping[str, Any]], *, atomic: bool = False, skip_deleted: bool = False
) -> Call[list[Receipt]]:
    """Save versions in order. A rejection raises, and its `saved` holds the receipts before it."""
    items = list(versions) if isinstance(versions, Iterator) else versions
    return select("submit", "*", _receipts, versions=_submission(items), atomic=atomic, skip_deleted=skip_deleted)


def _submission(items: Iterable[Any]) -> str | None:
    try:
        return json_text(items)
    except Invalid:
        for index, item in enumerate(items if isinstance(items, list | tuple) else ()):
            try:
                exact_json.dumps([item])
            except Invalid as error:
                raise Invalid(error.detail, index=index) from None
        raise


def _receipts(rows: list[Row]) -> list[Receipt]:
    result = rows[0][0]
    receipts = [
        Receipt(UUID(r["versionId"]), r["recordedAt"] and _parse_time(r["recordedAt"]), r["created"], r["skipped"])
        for r in result["versions"]
    ]
    if result["problem"]:
        raise from_problem(result["problem"], receipts)
    return receipts


def new_id() -> Call[UUID]:
    """A new UUIDv7 from the server."""
    return scalar("new_id")


def define_type(
    resource_name: str, fields: Mapping[str, Any], display_name: str | None = None, description: str | None = None
) -> Call[UUID]:
    """Make the type or, if anything differs, its next version. Return the current Schema version's id."""
    return scalar(
        "define_type",
        resource_name=resource_name,
        fields=json_text(fields),
        display_name=display_name,
        description=description,
    )


def create_entity(
    resource_name: str, content: Mapping[str, Any], *, version_id: Id | None = None, entity_id: Id | None = None
) -> Call[Version]:
    """Save a business entity by the type's current Schema version."""
    return one(
        "create_entity",
        Version,
        resource_name=resource_name,
        content=json_text(content),
        version_id=version_id,
        entity_id=entity_id,
    )


def update_entity(
    previous_version_id: Id, content: Mapping[str, Any], *, version_id: Id | None = None
) -> Call[Version]:
    """Save an entity's next version."""
    return one(
        "update_entity",
        Version,
        previous_version_id=previous_version_id,
        content=json_text(content),
        version_id=version_id,
    )


def observe(
    observer_version_id: Id,
    content_version_id: Id,
    start_at: datetime | None,
    end_at: datetime | None = None,
    time_zone: str | None = None,
    input_set_version_id: Id | None = None,
    *,
    version_id: Id | None = None,
    entity_id: Id | None = None,
) -> Call[Version]:
    """Save an observation."""
    return one(
        "observe",
        Version,
        observer_version_id=observer_version_id,
        content_version_id=content_version_id,
        start_at=moment(start_at),
        end_at=moment(end_at),
        time_zone=time_zone,
        input_set_version_id=input_set_version_id,
        version_id=version_id,
        entity_id=entity_id,
    )


def delete_entity(entity_id: Id) -> Call[None]:
    """Delete every version of the entity for good."""
    return select("delete_entity", "true", lambda rows: None, entity_id=entity_id)
