"""A type whose content is a class of the application's."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload
from uuid import UUID

from everwas.client.asynchronous.migration import async_migrate
from everwas.client.calls import PAGE_SIZE, Id, Moment, OnNotice, listed
from everwas.client.context import with_layer
from everwas.client.errors import Conflict, Gone
from everwas.client.results import HistoryEntry, Page, Record, Version

if TYPE_CHECKING:
    import builtins

    from everwas.client.asynchronous.listing import AsyncListing
    from everwas.client.asynchronous.store import AsyncStore
    from everwas.client.models.shapes import Shapes

M = TypeVar("M")


class AsyncModel(Generic[M]):
    """Made by a store's `model`. It writes by its own Schema version, whichever is the type's current one."""

    def __init__(self, store: "AsyncStore", shapes: "Shapes[M]", key: Sequence[str]) -> None:
        self._store, self._shapes, self._described, self._key = store, shapes, shapes.described, key
        self.resource_name, self.schema_version_id = shapes.resource_name, shapes.schema_version_id

    def using(self, connection: Any) -> Self:
        """The same model on another connection or session, such as a request's, without defining it again."""
        return type(self)(self._store._exact_twin(connection), self._shapes, self._key)

    async def create(self, content: M, *, version_id: Id | None = None, entity_id: Id | None = None) -> Record[M]:
        ids = {"version_id": version_id, "entity_id": entity_id, "schema_version_id": self.schema_version_id}
        stored, refusal = self._described.content_of(content)
        return self._record(await self._store._refusing(refusal).create_entity(self.resource_name, stored, **ids))

    async def update(self, previous: Record[M] | Id, content: M, *, version_id: Id | None = None) -> Record[M]:
        """Save the version after `previous`, which is a record or its version id."""
        previous_id = previous.version_id if isinstance(previous, Record) else previous
        ids = {"version_id": version_id, "schema_version_id": self.schema_version_id}
        stored, refusal = self._described.content_of(content)
        saved = await self._store._refusing(refusal).update_entity(previous_id, stored, **ids, keep_newer=True)
        return self._record(saved)

    @overload
    async def put(self, contents: M, *, key: Sequence[str] | None = None) -> Record[M]: ...
    @overload
    async def put(self, contents: Iterable[M], *, key: Sequence[str] | None = None) -> "builtins.list[Record[M]]": ...
    async def put(self, contents: Any, *, key: Sequence[str] | None = None) -> Any:
        """Create or update one content or many, by the model's first unique key unless another is given."""
        is_one = isinstance(contents, self._described.model)
        items = [self._described.content_of(each, n) for n, each in enumerate([contents] if is_one else contents)]
        first_refusal = next((refusal for _, refusal in items if refusal), None)
        key = self._key if key is None else key
        await self._require_stored(listed(key))
        saved = await self._store._refusing(first_refusal).put_entities(
            self.resource_name,
            key,
            [stored for stored, _ in items],
            schema_version_id=self.schema_version_id,
            keep_newer=True,
            update_outdated=self._shapes.has_upgrade,
        )
        records = [self._record(version, version.outcome) for version in saved]
        return records[0] if is_one else records

    async def get(self, entity_id: Id, *, as_of: Moment | None = None, include_archived: bool = False) -> Record[M]:
        version = await self._store.get_entity(
            entity_id, as_of=as_of, resource_name=self.resource_name, include_archived=include_archived
        )
        return (await self._records([version], include_archived))[0]

    async def referred(
        self, record: Record[Any], field: str, *, as_of: Moment | None = None, include_archived: bool = False
    ) -> Record[M] | None:
        """This model's record that another's field refers to, as it is now: `persons.referred(policy, "holder")`.

        `field` is a name or a JSON pointer. None means that it is empty.
        """
        if (version_id := self._described.reference_at(record.content, field)) is None:
            return None
        entity_id = await self._store.entity_id_of(version_id)
        return await self.get(entity_id, as_of=as_of, include_archived=include_archived)

    async def find(self, **key: Any) -> Record[M] | None:
        found = await self._store.find_entity(self.resource_name, self._described.storable(key))
        if found is None:
            await self._require_stored(key)
        return self._record(found) if found else None

    async def page(
        self,
        *,
        order_by: str | None = None,
        descending: bool = False,
        at_least: Any = None,
        below: Any = None,
        containing: Mapping[str, Any] | None = None,
        matching: str | None = None,
        referring_to: Id | None = None,
        as_of: Moment | None = None,
        page_size: int = 100,
        after: str | None = None,
        include_archived: bool = False,
        outdated: bool = False,
    ) -> Page[Record[M]]:
        """One page of `list_entities`, and its cursor."""
        listing = self._listing(
            order_by=order_by,
            descending=descending,
            at_least=at_least,
            below=below,
            containing=containing,
            matching=matching,
            referring_to=referring_to,
            as_of=as_of,
            page_size=page_size,
            after=after,
            include_archived=include_archived,
            outdated=outdated,
        )
        page = await listing.page()
        return Page(await self._records(page.rows, include_archived), page.next)

    async def list(self, *, page_size: int = PAGE_SIZE, **options: Any) -> AsyncIterator[Record[M]]:
        """Every record, with the options of `page`."""
        async for versions in self._listing(page_size=page_size, **options)._pages():
            archived = await self._archived(versions, options.get("include_archived", False))
            for version in versions:
                yield self._record(version, is_archived=version.version_id in archived)

    async def count(self, **options: Any) -> int:
        """How many records `list` would give with these options."""
        return await self._listing(**options).count()

    async def history(self, entity_id: Id) -> "builtins.list[HistoryEntry]":
        return await self._store.history(entity_id, resource_name=self.resource_name)

    async def archive(self, record: Record[M] | Id) -> None:
        """End a record, or the entity with this id, and keep its history. A record must still be the current one."""
        ids = (record.entity_id, record.version_id) if isinstance(record, Record) else (record, None)
        await self._store.archive_entity(*ids, resource_name=self.resource_name)

    async def revert(self, earlier: Record[M] | Id) -> Record[M]:
        """Save a record, or the version with this id, again as its entity's next version."""
        version = await self._store.get_version(earlier.version_id if isinstance(earlier, Record) else earlier)
        upgraded, refusal = self._shapes.upgraded(version)
        saved = await self._store._refusing(refusal).revert_entity(
            version.version_id, resource_name=self.resource_name, upgraded=upgraded
        )
        return (await self._records([saved], include_archived=True))[0]

    async def redact(self, entity_id: Id, replacements: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> int:
        """Overwrite fields, by the names that they were stored under, in every version. Return how many changed."""
        return await self._store.redact(
            entity_id, self._described.storable(replacements), resource_name=self.resource_name
        )

    async def migrate(
        self,
        *,
        batch_size: int = 1000,
        dry_run: bool = False,
        context: Mapping[str, Any] | None = None,
        on_notice: OnNotice | None = None,
    ) -> int:
        """Save each outdated record as this model reads it, and return how many there were.

        It tries them all first, then closes the earlier Schema versions, and commits in batches.
        """
        with with_layer(lambda: context or {}):
            return await async_migrate(self._store, self._shapes, batch_size, dry_run, on_notice)

    async def delete(self, entity_id: Id) -> None:
        # This raises for an entity of another type. A deleted one has none.
        with suppress(Gone):
            await self._store.get_entity(entity_id, resource_name=self.resource_name, include_archived=True)
        await self._store.delete_entity(entity_id)

    async def _require_stored(self, key: Iterable[str]) -> None:
        """A key finds only what is stored, so it would miss a record that gets that key from `upgrade`."""
        for name in {path.split("/")[1] if path.startswith("/") else path for path in key} - self._shapes.migrated_keys:
            if earlier := self._shapes.without_key(name):
                async for version in self._listing(outdated=True, matching=self._shapes.lacking(name)):
                    if version.schema_version_id in earlier:
                        raise Conflict(
                            f"Outdated records of {self.resource_name} get the key {name} only from upgrade, so it "
                            "cannot find them; run the model's migrate first."
                        )
                self._shapes.migrated_keys.add(name)

    def _listing(self, **options: Any) -> "AsyncListing[Version]":
        values = {name: options[name] for name in ("at_least", "below", "containing") if name in options}
        options |= self._described.storable(values)
        return self._store.list_entities(resource_name=self.resource_name, **options)

    async def _archived(self, versions: Sequence[Version], include_archived: bool) -> set[UUID]:
        return await self._store.archived_among(each.version_id for each in versions) if include_archived else set()

    async def _records(self, versions: Sequence[Version], include_archived: bool) -> "builtins.list[Record[M]]":
        archived = await self._archived(versions, include_archived)
        return [self._record(version, is_archived=version.version_id in archived) for version in versions]

    def _record(self, version: Version, outcome: str | None = None, is_archived: bool = False) -> Record[M]:
        assert version.schema_version_id
        ids = version.entity_id, version.version_id, version.previous_version_id, version.schema_version_id
        return Record(*ids, version.recorded_at, self._shapes.instance_of(version), outcome, is_archived)
