"""What `summary` and `timeline` share."""

from contextlib import suppress
from uuid import UUID

from everwas import Gone, NotFound, Store
from everwas.cli.output import visible

NARROWEST = 50


def key_label(store: Store, key: str | None) -> str:
    """A key as people know it. One that is an entity with a name shows as that name."""
    if key is None:
        return "(none)"
    with suppress(ValueError, NotFound, Gone):
        name = store.get_entity(UUID(key), include_archived=True).content.get("name")
        return visible(name if isinstance(name, str) else key)
    return visible(key) or '""'
