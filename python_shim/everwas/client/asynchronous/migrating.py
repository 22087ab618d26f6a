"""Bringing a type's entities to its current Schema version."""

import copy
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Self

from everwas.client.asynchronous.connections import AsyncHeld, turn_on
from everwas.client.asynchronous.runner import AsyncRunner
from everwas.client.calls import Id, OnNotice, json_text, procedure, scalar, statement, void
from everwas.client.context import current as current_context
from everwas.client.errors import Invalid
from everwas.client.running import commits_by_itself
from everwas.client.submission import json_items


class AsyncMigrating(AsyncRunner):
    async def close_schema_versions(self, resource_name: str) -> None:
        """Let no new version be saved under any but the type's current Schema version."""
        await self._write(void("close_schema_versions", resource_name=resource_name))

    async def migrate_type(
        self,
        resource_name: str,
        transform: str | None = None,
        *,
        batch_size: int | None = None,
        dry_run: bool = False,
        context: Mapping[str, Any] | None = None,
        on_notice: OnNotice | None = None,
    ) -> int:
        """Give each outdated entity a next version under the current Schema version, and return how many.

        `transform` is the signature of a SQL function, such as "to_cents(jsonb)".
        """
        if not isinstance(transform, str | None):
            raise Invalid(
                'transform must name a SQL function, such as "to_cents(jsonb)". '
                "To migrate with a Python function, give it to a model as upgrade."
            )
        arguments = {"resource_name": resource_name, "transform": transform, "batch_size": batch_size}
        call = procedure(
            "migrate_type", lambda count, *_: int(count), **arguments, dry_run=dry_run, context=current_context(context)
        )
        return await self._run(replace(call, on_notice=on_notice))

    async def try_migration(
        self,
        schema_version_id: Id,
        contents: Iterable[Mapping[str, Any]] | None,
        tally: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Try one batch for `migrate_entities`, and return the tally for the next. None ends the trial.

        All the calls of one trial belong in one transaction. A model's `migrate` sees to that.
        """
        batch = None if contents is None else json_items(contents)
        return await self._run(
            scalar("try_migration", schema_version_id=schema_version_id, contents=batch, tally=json_text(tally))
        )

    async def migrate_entities(self, schema_version_id: Id, contents: Iterable[Mapping[str, Any]]) -> int:
        """Close the earlier Schema versions, save one batch of converted contents, and return how many were due."""
        return await self._write(
            scalar("migrate_entities", schema_version_id=schema_version_id, contents=json_items(contents))
        )

    @asynccontextmanager
    async def _in_transaction(self, *, commits: bool) -> AsyncIterator[Self]:
        """This store in one transaction. Its calls take no savepoints, of which a long trial would need too many."""
        async with self._job() as connection, turn_on(connection):
            if not connection.autocommit:
                # This opens the application's transaction, which the block then joins.
                await self._fetch(connection, statement("SELECT"))
            is_outermost = commits_by_itself(connection)
            async with connection.transaction(force_rollback=not commits):
                if is_outermost:
                    # Whatever the session's default, a step must see what it has waited for.
                    await self._fetch(connection, statement("SET TRANSACTION ISOLATION LEVEL READ COMMITTED"))
                twin = copy.copy(self)
                twin._source = AsyncHeld(connection)
                yield twin
