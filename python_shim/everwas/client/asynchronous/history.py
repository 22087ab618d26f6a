"""Who changed what, and why."""

from everwas.client.asynchronous.listing import AsyncListing
from everwas.client.asynchronous.runner import AsyncRunner
from everwas.client.calls import PAGE_SIZE, Id, PageCall, feed, many, select
from everwas.client.results import AuditEntry, Difference, HistoryEntry


class AsyncHistory(AsyncRunner):
    async def history(self, entity_id: Id) -> list[HistoryEntry]:
        """Who saved each version, why, and what it changed. A deleted entity has one entry, for its deletion."""
        return await self._run(many("history", HistoryEntry, entity_id=entity_id))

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
        self, after: int | str = 0, *, page_size: int = PAGE_SIZE, descending: bool = False
    ) -> AsyncListing[AuditEntry]:
        """The changes after the seq `after`, with who made each and why; or those before it, newest first."""

        def ask(page_size: int, seq: str | None) -> PageCall[AuditEntry]:
            return feed("audit_log", AuditEntry, page_size=page_size, after=seq or after, descending=descending)

        return AsyncListing(self._run, ask, page_size, None)
