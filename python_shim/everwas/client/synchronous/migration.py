# Generated from ../asynchronous by `make generate`; do not edit.
"""A model's migration: what `migrate_type` does, with a transform that runs in Python."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from everwas.client.calls import OnNotice
from everwas.client.errors import Invalid

if TYPE_CHECKING:
    from everwas.client.models.shapes import Shapes
    from everwas.client.synchronous.store import Store


def migrate(store: "Store", shapes: "Shapes[Any]", batch_size: int, dry_run: bool, on_notice: OnNotice | None) -> int:
    if batch_size < 1:
        raise Invalid("batch_size must be 1 or more.")
    if not dry_run:
        store.require_autocommit()
    count = _try_all(store, shapes, batch_size)
    if dry_run:
        return count
    # An empty batch closes the earlier Schema versions, so that no more records become outdated.
    count = _save(store, shapes, [])
    for batch in _batches(store, shapes, batch_size):
        count += _save(store, shapes, batch)
        if on_notice:
            on_notice(f"migrate: {count} entities migrated")
    return count


def _try_all(store: "Store", shapes: "Shapes[Any]", batch_size: int) -> int:
    with store._in_transaction(commits=False) as trial:
        # A model that is not the current one is refused here, before anything is converted.
        tally = trial.try_migration(shapes.schema_version_id, [])
        for batch in _batches(trial, shapes, batch_size):
            tally = trial.try_migration(shapes.schema_version_id, batch, tally)
        return int(trial.try_migration(shapes.schema_version_id, None, tally)["entities"])


def _save(store: "Store", shapes: "Shapes[Any]", batch: list[dict[str, Any]]) -> int:
    with store._in_transaction(commits=True) as step:
        return step.migrate_entities(shapes.schema_version_id, batch)


def _batches(store: "Store", shapes: "Shapes[Any]", batch_size: int) -> Iterator[list[dict[str, Any]]]:
    """The outdated records, converted. A page ends early where the contents are large, and so does its batch."""
    listing = store.list_entities(resource_name=shapes.resource_name, outdated=True, page_size=batch_size)
    for versions in listing._pages():
        yield [shapes.migrated(version) for version in versions]
