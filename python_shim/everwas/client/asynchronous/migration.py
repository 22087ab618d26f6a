"""A model's migration: what `migrate_type` does, with a transform that runs in Python."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from everwas.client.calls import OnNotice
from everwas.client.errors import Invalid

if TYPE_CHECKING:
    from everwas.client.asynchronous.store import AsyncStore
    from everwas.client.models.shapes import Shapes


async def async_migrate(
    store: "AsyncStore", shapes: "Shapes[Any]", batch_size: int, dry_run: bool, on_notice: OnNotice | None
) -> int:
    if batch_size < 1:
        raise Invalid("batch_size must be 1 or more.")
    if not dry_run:
        await store.require_autocommit()
    count = await _try_all(store, shapes, batch_size)
    if dry_run:
        return count
    # An empty batch closes the earlier Schema versions, so that no more records become outdated.
    count = await _save(store, shapes, [])
    async for batch in _batches(store, shapes, batch_size):
        count += await _save(store, shapes, batch)
        if on_notice:
            on_notice(f"migrate: {count} entities migrated")
    return count


async def _try_all(store: "AsyncStore", shapes: "Shapes[Any]", batch_size: int) -> int:
    async with store._in_transaction(commits=False) as trial:
        # A model that is not the current one is refused here, before anything is converted.
        tally = await trial.try_migration(shapes.schema_version_id, [])
        async for batch in _batches(trial, shapes, batch_size):
            tally = await trial.try_migration(shapes.schema_version_id, batch, tally)
        return int((await trial.try_migration(shapes.schema_version_id, None, tally))["entities"])


async def _save(store: "AsyncStore", shapes: "Shapes[Any]", batch: list[dict[str, Any]]) -> int:
    async with store._in_transaction(commits=True) as step:
        return await step.migrate_entities(shapes.schema_version_id, batch)


async def _batches(store: "AsyncStore", shapes: "Shapes[Any]", batch_size: int) -> AsyncIterator[list[dict[str, Any]]]:
    """The outdated records, converted. A page ends early where the contents are large, and so does its batch."""
    listing = store.list_entities(resource_name=shapes.resource_name, outdated=True, page_size=batch_size)
    async for versions in listing._pages():
        yield [shapes.migrated(version) for version in versions]
