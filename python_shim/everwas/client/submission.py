"""How an array of items travels, and how its receipts come back."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any
from uuid import UUID

from everwas.client import exact_json
from everwas.client.calls import Row, json_text
from everwas.client.errors import Invalid, from_problem
from everwas.client.results import Receipt

# The receipts of one call mostly share a time.
_parse_time = lru_cache(maxsize=16)(datetime.fromisoformat)


def json_items(items: Iterable[Any]) -> str | None:
    """A JSON array. An item that cannot be carried is refused with its index."""
    items = list(items) if isinstance(items, Iterator) else items
    try:
        return json_text(items)
    except Invalid:
        for index, item in enumerate(items if isinstance(items, list | tuple) else ()):
            try:
                exact_json.dumps([item])
            except Invalid as error:
                raise Invalid(error.detail, index=index) from None
        raise


def receipts(rows: list[Row]) -> list[Receipt]:
    result = rows[0][0]
    saved = [
        Receipt(UUID(r["versionId"]), r["recordedAt"] and _parse_time(r["recordedAt"]), r["created"], r["skipped"])
        for r in result["versions"]
    ]
    if result["problem"]:
        raise from_problem(result["problem"], saved)
    return saved
