"""Reading versions and lists."""

from collections.abc import AsyncIterator
from typing import Any, Literal
from uuid import UUID

from everwas.client.asynchronous.listing import AsyncListing
from everwas.client.asynchronous.runner import AsyncRunner
from everwas.client.calls import (
    PAGE_SIZE,
    Id,
    Moment,
    PageCall,
    filters,
    if_given,
    json_text,
    many,
    moment,
    one,
    paged,
    scalar,
)
from everwas.client.results import ListedReference, Observation, Reference, Referrer, Version


class AsyncReads(AsyncRunner):
    async def get_version(self, version_id: Id) -> Version:
        """That version."""
        return await self._run(one("get_version", Version, version_id=version_id))

    async def get_entity(
        self,
        entity_id: Id,
        *,
        as_of: Moment | None = None,
        resource_name: str | None = None,
        include_archived: bool = False,
    ) -> Version:
        """The entity's current version, or the one that was current at `as_of`. An archived one is `Gone`."""
        arguments = {"entity_id": entity_id, "as_of": moment(as_of), "resource_name": resource_name}
        return await self._run(one("get_entity", Version, **arguments, **if_given(include_archived=include_archived)))

    async def entity_id_of(self, any_id: Id) -> UUID:
        """The entity that an entity id or a version id belongs to, also once it is deleted."""
        return await self._run(scalar("entity_id_of", any_id=any_id))

    async def list_versions(self, entity_id: Id) -> AsyncIterator[Version]:
        """The entity's chain, from the first version to the current one."""
        for version in await self._run(many("list_versions", Version, entity_id=entity_id)):
            yield version

    def list_entities(
        self,
        category: str | None = None,
        resource_name: str | None = None,
        *,
        as_of: Moment | None = None,
        containing: Any = None,
        matching: str | None = None,
        referring_to: Id | None = None,
        page_size: int = PAGE_SIZE,
        after: str | None = None,
        order_by: str | None = None,
        descending: bool = False,
        at_least: Any = None,
        below: Any = None,
        include_archived: bool = False,
        outdated: bool = False,
    ) -> AsyncListing[Version]:
        """Current versions, by entity id or, for one type, by a field.

        `outdated` keeps only those that name an earlier Schema version than their type's current one.
        """

        def ask(page_size: int, after: str | None) -> PageCall[Version]:
            return paged(
                "list_entities",
                Version,
                category=category,
                resource_name=resource_name,
                as_of=moment(as_of),
                **filters(containing, matching, referring_to),
                page_size=page_size,
                after=after,
                order_by=order_by,
                descending=descending,
                at_least=json_text(at_least),
                below=json_text(below),
                **if_given(include_archived=include_archived, outdated=outdated),
            )

        return AsyncListing(self._run, ask, page_size, after)

    def list_observations(
        self,
        from_at: Moment,
        to_at: Moment,
        resource_name: str | None = None,
        *,
        as_of: Moment | None = None,
        containing: Any = None,
        matching: str | None = None,
        referring_to: Id | None = None,
        observer_id: Id | None = None,
        page_size: int = PAGE_SIZE,
        after: str | None = None,
        descending: bool = False,
        observer_ids: list[Id] | None = None,
    ) -> AsyncListing[Observation]:
        """Current observations that overlap [from_at, to_at), by their start."""

        def ask(page_size: int, after: str | None) -> PageCall[Observation]:
            return paged(
                "list_observations",
                Observation,
                from_at=moment(from_at),
                to_at=moment(to_at),
                resource_name=resource_name,
                as_of=moment(as_of),
                **filters(containing, matching, referring_to),
                observer_id=observer_id,
                observer_ids=observer_ids,
                descending=descending,
                page_size=page_size,
                after=after,
            )

        return AsyncListing(self._run, ask, page_size, after)

    async def list_references(self, version_id: Id) -> list[ListedReference]:
        """What a version refers to: each target's content, and the current version of its entity."""
        return await self._run(many("list_references", ListedReference, version_id=version_id))

    def list_referrers(
        self,
        entity_id: Id,
        versions: Literal["current", "all"] = "current",
        *,
        page_size: int = PAGE_SIZE,
        after: str | None = None,
    ) -> AsyncListing[Referrer]:
        """The versions that refer to any version of the entity."""

        def ask(page_size: int, after: str | None) -> PageCall[Referrer]:
            arguments = {"entity_id": entity_id, "versions": versions, "page_size": page_size, "after": after}
            return paged("list_referrers", Referrer, _referrer, **arguments)

        return AsyncListing(self._run, ask, page_size, after)


def _referrer(*row: Any) -> Referrer:
    refs = tuple(Reference(ref["path"], UUID(ref["targetVersionId"])) for ref in row[-1])
    return Referrer(*row[:-1], refs=refs)  # type: ignore[misc]
