"""Sending items to the store, so that a bad one stops no other."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import orjson

from everwas.activity.batches import ReadyEvent
from everwas.activity.items import VersionText
from everwas.activity.report import Counts
from everwas.client import Store
from everwas.client.calls import Call
from everwas.client.errors import Conflict, Invalid, TooLarge

Sent = TypeVar("Sent", ReadyEvent, VersionText)


class CannotImport(Conflict):
    """A conflict that would refuse every item, and so ends the import."""


def submit(store: Store, versions: bytes) -> list[dict[str, Any]]:
    """Save a JSON array of versions, all or nothing, and return the receipts as the store gives them."""
    query = "SELECT everwas.submit(%s, atomic => true, skip_deleted => true)::text"
    return store._run(Call(query, [versions.decode()], lambda rows: orjson.loads(rows[0][0])["versions"]))


def save_or_refuse(
    items: Sequence[Sent], save: Callable[[Sequence[Sent]], None], refuse: Callable[[str, str], None]
) -> None:
    """Save items in order, halving a refused run until the item at fault stands alone."""
    if not items:
        return
    try:
        save(items)
    except CannotImport:
        raise
    except (Invalid, Conflict, TooLarge) as error:
        if len(items) == 1:
            refuse(items[0].where, str(error))
        else:
            save_or_refuse(items[: len(items) // 2], save, refuse)
            save_or_refuse(items[len(items) // 2 :], save, refuse)


def save_versions(store: Store, versions: Sequence[VersionText], counts: Counts) -> None:
    receipts = submit(store, b"[%b]" % b",".join(version.json for version in versions))
    added, left_out = (sum(receipt[member] for receipt in receipts) for member in ("created", "skipped"))
    counts.added += added
    counts.left_out += left_out
    counts.already_there += len(receipts) - added - left_out
