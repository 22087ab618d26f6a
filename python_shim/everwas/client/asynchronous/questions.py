"""Asking what changed, what rests on what, and where the time went."""

from datetime import datetime, time, timedelta
from typing import Any

from psycopg.types.range import Range

from everwas.client.asynchronous.listing import AsyncListing
from everwas.client.asynchronous.runner import AsyncRunner
from everwas.client.calls import PAGE_SIZE, Id, Moment, feed, filters, interval, json_text, many, moment, scalar
from everwas.client.results import Change, SummaryRow, TraceStep


class AsyncQuestions(AsyncRunner):
    def changes(self, after: int | str = 0, *, page_size: int = PAGE_SIZE) -> AsyncListing[Change]:
        """What was saved, archived, redacted, deleted or retired after the seq `after`, in commit order."""
        return AsyncListing(
            self._run, lambda size, seq: feed("changes", Change, page_size=size, after=seq or after), page_size, None
        )

    async def trace(self, version_id: Id, max_depth: int | None = None) -> list[TraceStep]:
        """Every reference that can be reached from a version, at its least depth."""
        return await self._run(many("trace", TraceStep, version_id=version_id, max_depth=max_depth))

    async def summarize(
        self,
        from_at: Moment,
        to_at: Moment,
        resource_name: str,
        *,
        group_by: str | None = None,
        bucket: str | None = None,
        time_zone: str | None = None,
        day_start: time | None = None,
        containing: Any = None,
        matching: str | None = None,
        referring_to: Id | None = None,
        observer_id: Id | None = None,
        during: str | None = None,
        during_containing: Any = None,
        during_observer_id: Id | None = None,
        observer_ids: list[Id] | None = None,
        during_observer_ids: list[Id] | None = None,
        step: timedelta | None = None,
    ) -> list[SummaryRow]:
        """How many observations there are, and how much time they cover, for each bucket and key."""
        call = many(
            "summarize",
            SummaryRow,
            from_at=moment(from_at),
            to_at=moment(to_at),
            resource_name=resource_name,
            group_by=group_by,
            bucket=bucket,
            time_zone=time_zone,
            day_start=day_start,
            **filters(containing, matching, referring_to),
            observer_id=observer_id,
            during=during,
            during_containing=json_text(during_containing),
            during_observer_id=during_observer_id,
            observer_ids=observer_ids,
            during_observer_ids=during_observer_ids,
            step=interval(step),
        )
        return await self._run(call)

    async def observed_range(self, from_at: Moment, to_at: Moment, resource_name: str) -> Range[datetime] | None:
        """The least range that holds those of a type's observations that overlap this one, if any do."""
        bounds = {"from_at": moment(from_at), "to_at": moment(to_at)}
        return await self._run(scalar("observed_range", **bounds, resource_name=resource_name))

    async def view_sql(self, resource_name: str, *, entity_ids: bool = False) -> str:
        """A SELECT of the type's current entities, with a typed column for each top-level field."""
        return await self._run(scalar("view_sql", resource_name=resource_name, entity_ids=entity_ids))
