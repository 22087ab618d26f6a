"""Ending entities, taking changes back, and erasing from the past."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any
from uuid import UUID

from everwas.client.asynchronous.runner import AsyncRunner
from everwas.client.calls import Call, Id, json_text, listed, many, one, scalar, void
from everwas.client.results import UndoneEntity, Version


class AsyncUndoing(AsyncRunner):
    async def archive_entity(self, entity_id: Id, previous_version_id: Id | None = None) -> Version:
        """End a business entity and keep its history. Any next version brings it back."""
        return await self._write(
            one("archive_entity", Version, entity_id=entity_id, previous_version_id=previous_version_id)
        )

    async def archived_among(self, version_ids: Iterable[Id]) -> set[UUID]:
        """Those of these versions that archived their entities."""
        query = "SELECT version_id FROM everwas.archived_versions WHERE version_id = ANY (%s::pg_catalog.uuid[])"
        return await self._run(Call(query, [list(map(str, listed(version_ids)))], lambda rows: {r[0] for r in rows}))

    async def revert_entity(self, version_id: Id) -> Version:
        """Save that version's content again, as its entity's next version."""
        return await self._write(one("revert_entity", Version, version_id=version_id))

    async def undo(self, context_containing: Mapping[str, Any], *, dry_run: bool = False) -> list[UndoneEntity]:
        """Take back what the calls with such a context saved, by new versions, all or nothing."""
        call = many("undo", UndoneEntity, context_containing=json_text(context_containing), dry_run=dry_run)
        return await (self._run(call) if dry_run else self._write(call))

    async def redact(self, entity_id: Id, replacements: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> int:
        """Overwrite top-level fields in every version of a business entity, and return how many versions changed."""
        call: Call[int] = scalar("redact", entity_id=entity_id, replacements=json_text(replacements))
        # Like a deletion, it must not go ahead once its caller has died.
        return await self._write(replace(call, needs_transaction=True))

    async def redact_context(self, seq: int, replacements: Mapping[str, Any]) -> None:
        """Overwrite members of the context of the call that made the change with this seq."""
        call = void("redact_context", seq=seq, replacements=json_text(replacements))
        await self._write(replace(call, needs_transaction=True))
