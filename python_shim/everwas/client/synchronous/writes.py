# Generated from ../asynchronous by `make generate`; do not edit.
"""Saving and deleting."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any
from uuid import UUID

from everwas.client.batch import Batch
from everwas.client.calls import Call, Id, if_given, json_text, moment, one, scalar, select, void
from everwas.client.results import Receipt, Version
from everwas.client.submission import json_items, receipts
from everwas.client.synchronous.runner import Runner


class Writes(Runner):
    def submit(
        self, versions: Iterable[Mapping[str, Any]], *, atomic: bool = False, skip_deleted: bool = False
    ) -> list[Receipt]:
        """Save versions in order. A rejection raises, and its `saved` holds the receipts before it."""
        call = select("submit", "*", receipts, versions=json_items(versions), atomic=atomic, skip_deleted=skip_deleted)
        return self._write(call)

    def batch(self) -> Batch[list[Receipt]]:
        """Start a list of versions with fresh ids, to be submitted together."""
        return Batch(self.submit)

    def new_id(self) -> UUID:
        """A new UUIDv7 from the server."""
        return self._run(scalar("new_id"))

    def define_type(
        self,
        resource_name: str,
        fields: Mapping[str, Any],
        display_name: str | None = None,
        description: str | None = None,
        *,
        revert: bool = True,
    ) -> UUID:
        """Make the type or, if anything differs, its next version. Return the current Schema version's id.

        Without `revert`, an earlier Schema version that is equal is returned instead, and nothing is saved.
        """
        options = {"display_name": display_name, "description": description, "revert": revert}
        call: Call[UUID] = scalar("define_type", resource_name=resource_name, fields=json_text(fields), **options)
        # They wait for the call's end, because the driver would swallow a warning that is set to raise.
        warned: list[str] = []
        schema_version_id = self._write(replace(call, on_warning=warned.append))
        for text in warned:
            warnings.warn(text, stacklevel=2)
        return schema_version_id

    def fields_of(self, json_schema: Mapping[str, Any]) -> dict[str, Any]:
        """The fields for `define_type`, from the JSON Schema of an object."""
        return self._run(scalar("fields_of", json_schema=json_text(json_schema)))

    def create_entity(
        self,
        resource_name: str,
        content: Mapping[str, Any],
        *,
        version_id: Id | None = None,
        entity_id: Id | None = None,
        schema_version_id: Id | None = None,
    ) -> Version:
        """Save a business entity, by the type's current Schema version unless another is named."""
        ids = {"version_id": version_id, "entity_id": entity_id, "schema_version_id": schema_version_id}
        return self._write(
            one("create_entity", Version, resource_name=resource_name, content=json_text(content), **ids)
        )

    def update_entity(
        self,
        previous_version_id: Id,
        content: Mapping[str, Any],
        *,
        version_id: Id | None = None,
        schema_version_id: Id | None = None,
        keep_newer: bool = False,
    ) -> Version:
        """Save an entity's next version. `keep_newer` keeps the fields that only a later Schema version has."""
        ids = {
            "previous_version_id": previous_version_id,
            "version_id": version_id,
            "schema_version_id": schema_version_id,
        }
        return self._write(
            one("update_entity", Version, content=json_text(content), **ids, **if_given(keep_newer=keep_newer))
        )

    def observe(
        self,
        observer_version_id: Id,
        content_version_id: Id,
        start_at: datetime | None,
        end_at: datetime | None = None,
        time_zone: str | None = None,
        input_set_version_id: Id | None = None,
        *,
        version_id: Id | None = None,
        entity_id: Id | None = None,
    ) -> Version:
        """Save an observation."""
        call = one(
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
        return self._write(call)

    def delete_entity(self, entity_id: Id) -> None:
        """Delete every version of the entity for good."""
        call = void("delete_entity", entity_id=entity_id)
        # A deletion that waits its turn must not go ahead once its caller has died, so the caller commits it.
        self._write(replace(call, needs_transaction=True))
