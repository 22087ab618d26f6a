"""Ending entities, taking changes back, and erasing from the past."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any
from uuid import UUID

from everwas.client.asynchronous.runner import AsyncRunner
from everwas.client.calls import Call, Id, OnNotice, json_text, listed, many, one, scalar, void
from everwas.client.results import UndoneEntity, Version

# By table and then by column, the values that a deleted row needs and its history lacks.
Fill = Mapping[str, Mapping[str, Any]]


class AsyncUndoing(AsyncRunner):
    async def archive_entity(
        self, entity_id: Id, previous_version_id: Id | None = None, *, resource_name: str | None = None
    ) -> Version:
        """End a business entity and keep its history. Any next version brings it back."""
        ids = {"entity_id": entity_id, "previous_version_id": previous_version_id}
        return await self._write(one("archive_entity", Version, **ids, resource_name=resource_name))

    async def archived_among(self, version_ids: Iterable[Id]) -> set[UUID]:
        """Those of these versions that archived their entities."""
        query = "SELECT version_id FROM everwas.archived_versions WHERE version_id = ANY (%s::pg_catalog.uuid[])"
        return await self._run(Call(query, [list(map(str, listed(version_ids)))], lambda rows: {r[0] for r in rows}))

    async def revert_entity(
        self,
        version_id: Id,
        *,
        fill: Fill | None = None,
        resource_name: str | None = None,
        upgraded: Mapping[str, Any] | None = None,
    ) -> Version:
        """Save that version's content again, as its entity's next version, or write it to its row."""
        options = {"fill": json_text(fill), "resource_name": resource_name, "upgraded": json_text(upgraded)}
        return await self._write(one("revert_entity", Version, version_id=version_id, **options))

    async def undo(
        self,
        context_containing: Mapping[str, Any] | None = None,
        *,
        dry_run: bool = False,
        transaction_id: str | None = None,
        fill: Fill | None = None,
        on_warning: OnNotice | None = None,
    ) -> list[UndoneEntity]:
        """Take back what was saved with such a context, or by one transaction, all or nothing.

        A warning says why a table's row is left.
        """
        job = {"context_containing": json_text(context_containing), "transaction_id": transaction_id}
        call = many("undo", UndoneEntity, **job, dry_run=dry_run, fill=json_text(fill))
        return await self._write(replace(call, on_warning=on_warning))

    async def redact(
        self,
        entity_id: Id,
        replacements: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        *,
        resource_name: str | None = None,
    ) -> int:
        """Overwrite top-level fields in every version of a business entity, and return how many versions changed."""
        call: Call[int] = scalar(
            "redact", entity_id=entity_id, replacements=json_text(replacements), resource_name=resource_name
        )
        # Like a deletion, it must not go ahead once its caller has died.
        return await self._write(replace(call, needs_transaction=True))

    async def redact_context(self, seq: int, replacements: Mapping[str, Any]) -> None:
        """Overwrite members of the context of the call that made the change with this seq."""
        call = void("redact_context", seq=seq, replacements=json_text(replacements))
        await self._write(replace(call, needs_transaction=True))

    async def redact_contexts(self, context_containing: Mapping[str, Any], replacements: Mapping[str, Any]) -> int:
        """Overwrite members of every such context, of tables and of declared types, and return how many changed."""
        call: Call[int] = scalar(
            "redact_contexts", context_containing=json_text(context_containing), replacements=json_text(replacements)
        )
        return await self._write(replace(call, needs_transaction=True))
