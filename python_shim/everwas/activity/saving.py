"""Sending batches to the store, so that a bad item stops no other."""

from collections.abc import Callable, Sequence
from typing import Any

import orjson

from everwas.activity.batches import Batch
from everwas.activity.items import VersionText
from everwas.activity.report import Counts
from everwas.client import Store
from everwas.client.errors import Conflict, Invalid, TooLarge

# These would refuse every event, and so end the import.
_STOPPING_RULES = ("ACTIVITY-1", "ACTIVITY-2")


def save_batch(store: Store, batch: Batch, counts: Counts, refuse: Callable[[str, str], None]) -> None:
    def save(items: Sequence[VersionText]) -> None:
        sent: list[Any] = [orjson.Fragment(item.json) for item in items]
        if batch.recorder:
            follow_edits = batch.recorder.bucket.follows_edits
            for recorded in store.record_events(batch.recorder.source, sent, follow_edits=follow_edits):
                counts.note(recorded.outcome, recorded.is_hidden)
        else:
            for receipt in store.submit(sent, atomic=True, skip_deleted=True):
                counts.note("added" if receipt.created else "deleted" if receipt.skipped else "already_there")

    for unusable in batch.unusable:
        refuse(unusable.where, unusable.cause)
    counts.replaced_characters += batch.replaced_characters
    _save_or_refuse(batch.ready, save, refuse)


def _save_or_refuse(
    items: Sequence[VersionText], save: Callable[[Sequence[VersionText]], None], refuse: Callable[[str, str], None]
) -> None:
    """Save items in order, halving a refused run until the item at fault stands alone."""
    if not items:
        return
    try:
        save(items)
    except (Invalid, Conflict, TooLarge) as error:
        if error.rule in _STOPPING_RULES:
            raise
        if len(items) == 1:
            refuse(items[0].where, str(error))
        else:
            _save_or_refuse(items[: len(items) // 2], save, refuse)
            _save_or_refuse(items[len(items) // 2 :], save, refuse)
