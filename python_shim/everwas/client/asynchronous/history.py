"""Who changed what, and why."""

from collections.abc import Mapping
from typing import Any

from everwas.client.asynchronous.listing import AsyncListing
from everwas.client.asynchronous.runner import AsyncRunner
from everwas.client.calls import PAGE_SIZE, Id, Moment, PageCall, feed, if_given, json_text, many, moment, select
from everwas.client.results import AuditEntry, Difference, HistoryEntry


class AsyncHistory(AsyncRunner):
    async def history(self, entity_id: Id, *, resource_name: str | None = None) -> list[HistoryEntry]:
        """Who saved each version, why, and what it changed. A deleted entity has one entry, for its deletion."""
        return await self._run(many("history", HistoryEntry, entity_id=entity_id, resource_name=resource_name))

    async def diff(self, from_version_id: Id, to_version_id: Id) -> list[Difference]:
        """Where the contents of two versions differ."""
        call = select(
            "diff",
            "path, before, after, before IS NULL, after IS NULL",
            lambda rows: [Difference(*row) for row in rows],
            from_version_id=from_version_id,
            to_version_id=to_version_id,
        )
        return await self._run(call)

    def audit_log(
        self,
        after: int | str = 0,
        *,
        page_size: int = PAGE_SIZE,
        descending: bool = False,
        resource_name: str | None = None,
        entity_id: Id | None = None,
        context_containing: Mapping[str, Any] | None = None,
        from_at: Moment | None = None,
        to_at: Moment | None = None,
    ) -> AsyncListing[AuditEntry]:
        """The changes after the seq `after`, with who made each and why; or those before it, newest first."""

        def ask(page_size: int, seq: str | None) -> PageCall[AuditEntry]:
            filters = if_given(
                resource_name=resource_name,
                entity_id=entity_id,
                context_containing=json_text(context_containing),
                from_at=moment(from_at),
                to_at=moment(to_at),
            )
            return feed(
                "audit_log", AuditEntry, page_size=page_size, after=seq or after, descending=descending, **filters
            )

        return AsyncListing(self._run, ask, page_size, None)
