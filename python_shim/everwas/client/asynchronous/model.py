"""A type whose content is a class of the application's."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload
from uuid import UUID

from everwas.client.calls import PAGE_SIZE, Id, Moment
from everwas.client.errors import Gone
from everwas.client.results import HistoryEntry, Page, Record, Version

if TYPE_CHECKING:
    import builtins

    from everwas.client.asynchronous.listing import AsyncListing
    from everwas.client.asynchronous.store import AsyncStore
    from everwas.client.models.described import Described

M = TypeVar("M")


class AsyncModel(Generic[M]):
    """Made by a store's `model`. It writes by its own Schema version, whichever is the type's current one."""

    def __init__(
        self,
        store: "AsyncStore",
        described: "Described[M]",
        resource_name: str,
        schema_version_id: UUID,
        key: Sequence[str],
    ) -> None:
        self._store, self._described, self._key = store, described, key
        self.resource_name, self.schema_version_id = resource_name, schema_version_id

    def using(self, connection: Any) -> Self:
        """The same model on another connection or session, such as a request's, without defining it again."""
        store = self._store._exact_twin(connection)
        return type(self)(store, self._described, self.resource_name, self.schema_version_id, self._key)

    async def create(self, content: M, *, version_id: Id | None = None, entity_id: Id | None = None) -> Record[M]:
        ids = {"version_id": version_id, "entity_id": entity_id, "schema_version_id": self.schema_version_id}
        stored, refusal = self._described.content_of(content)
        return self._record(await self._store._refusing(refusal).create_entity(self.resource_name, stored, **ids))

    async def update(self, previous: Record[M] | Id, content: M, *, version_id: Id | None = None) -> Record[M]:
        """Save the version after `previous`, which is a record or its version id."""
        previous_id = previous.version_id if isinstance(previous, Record) else previous
        ids = {"version_id": version_id, "schema_version_id": self.schema_version_id}
        stored, refusal = self._described.content_of(content)
        return self._record(await self._store._refusing(refusal).update_entity(previous_id, stored, **ids))

    @overload
    async def put(self, contents: M, *, key: Sequence[str] | None = None) -> Record[M]: ...
    @overload
    async def put(self, contents: Iterable[M], *, key: Sequence[str] | None = None) -> "builtins.list[Record[M]]": ...
    async def put(self, contents: Any, *, key: Sequence[str] | None = None) -> Any:
        """Create or update one content or many, by the model's first unique key unless another is given."""
        is_one = isinstance(contents, self._described.model)
        items = [self._described.content_of(each, n) for n, each in enumerate([contents] if is_one else contents)]
        first_refusal = next((refusal for _, refusal in items if refusal), None)
        saved = await self._store._refusing(first_refusal).put_entities(
            self.resource_name,
            self._key if key is None else key,
            [stored for stored, _ in items],
            schema_version_id=self.schema_version_id,
        )
        records = [self._record(version, version.outcome) for version in saved]
        return records[0] if is_one else records

    async def get(self, entity_id: Id, *, as_of: Moment | None = None) -> Record[M]:
        return self._record(await self._store.get_entity(entity_id, as_of=as_of, resource_name=self.resource_name))

    async def find(self, **key: Any) -> Record[M] | None:
        found = await self._store.find_entity(self.resource_name, self._described.storable(key))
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
        )
        page = await listing.page()
        return Page([self._record(version) for version in page.rows], page.next)

    async def list(self, *, page_size: int = PAGE_SIZE, **options: Any) -> AsyncIterator[Record[M]]:
        """Every record, with the options of `page`."""
        async for version in self._listing(page_size=page_size, **options):
            yield self._record(version)

    async def history(self, entity_id: Id) -> "builtins.list[HistoryEntry]":
        await self._require_own(entity_id)
        return await self._store.history(entity_id)

    async def delete(self, entity_id: Id) -> None:
        await self._require_own(entity_id)
        await self._store.delete_entity(entity_id)

    async def _require_own(self, entity_id: Id) -> None:
        """An id from a request must not reach an entity of another type. A deleted one has none."""
        with suppress(Gone):
            await self._store.get_entity(entity_id, resource_name=self.resource_name)

    def _listing(self, **options: Any) -> "AsyncListing[Version]":
        values = {name: options[name] for name in ("at_least", "below", "containing") if name in options}
        options |= self._described.storable(values)
        return self._store.list_entities(resource_name=self.resource_name, **options)

    def _record(self, version: Version, outcome: str | None = None) -> Record[M]:
        assert version.schema_version_id
        ids = version.entity_id, version.version_id, version.previous_version_id, version.schema_version_id
        content = self._described.instance_of(version.content, version.entity_id)
        return Record(*ids, version.recorded_at, content, outcome)
