"""The views of types, their entities, and the latest changes."""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

from starlette.responses import Response

from everwas import Gone, Invalid, NotFound
from everwas.client import exact_json
from everwas.client.exact_json import json_text
from everwas.ui.lookups import find_type
from everwas.web.site import Visit

_PAGE_SIZE, _MOST_FIELDS, _MOST_COLUMNS = 50, 200, 10
_PLAIN_KEYS = {"type", "nullable", "required", "fields", "items"}


def type_namer(visit: Visit) -> Callable[[UUID | None], str | None]:
    @functools.cache
    def name_of(schema_version_id: UUID | None) -> str | None:
        with suppress(Gone):
            if schema_version_id:
                return str(visit.store.get_version(schema_version_id).content["resourceName"])
        return None

    return name_of


def types(visit: Visit) -> Response:
    listing = visit.store.list_entities("entity_schema", page_size=4 * _PAGE_SIZE, after=visit.asked("after"))
    return visit.page("types.html", page=listing.page())


def sizes(visit: Visit) -> Response:
    return visit.page("panels/sizes.html", stats=visit.store.stats())


def _definitions(path: str, definition: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Each field at any depth, with its constraints."""
    if path:
        yield path, definition, {key: value for key, value in definition.items() if key not in _PLAIN_KEYS}
    for name, field in definition.get("fields", {}).items():
        yield from _definitions(f"{path}/{name}", field)
    if "items" in definition:
        yield from _definitions(f"{path}/*", definition["items"])


def _filters(visit: Visit, fields: dict[str, Any]) -> dict[str, Any]:
    name, text = visit.asked("field"), visit.asked("value")
    if name is None or text is None:
        return {}
    if visit.asked("test") == "contains":
        return {"matching": f'$.{json_text(name)} like_regex {json_text(text)} flag "iq"'}
    if fields.get(name, {}).get("type") in ("string", "reference"):
        return {"containing": {name: text}}
    try:
        return {"containing": {name: exact_json.loads(text)}}
    except (ValueError, ArithmeticError, RecursionError):
        raise Invalid(f"{name} holds no text, so write its value as JSON, such as 12 or true.") from None


def table(visit: Visit, resource_name: str) -> Response:
    if (schema := find_type(visit.store, resource_name)) is None:
        raise NotFound(f"There is no type {resource_name}.")
    fields, sort = schema.content["fields"], visit.asked("sort")
    listing = visit.store.list_entities(
        resource_name=resource_name,
        order_by=sort and f"/{sort.replace('~', '~0').replace('/', '~1')}",
        descending=visit.asked("descending") is not None,
        page_size=_PAGE_SIZE,
        after=visit.asked("after"),
        **_filters(visit, fields),
    )
    return visit.page(
        "table.html",
        schema=schema,
        columns=dict(sorted(fields.items(), key=lambda field: not field[1]["required"])[:_MOST_COLUMNS]),
        definitions=list(itertools.islice(_definitions("", schema.content), _MOST_FIELDS)),
        indexes=visit.store.list_indexes(resource_name),
        page=listing.page(),
    )


def changes(visit: Visit) -> Response:
    listing = visit.store.audit_log(visit.asked("after") or 0, page_size=_PAGE_SIZE, descending=True)
    return visit.page("changes.html", page=listing.page(), type_name=type_namer(visit))


VIEWS: dict[str, Callable[..., Response]] = {
    "/types": types,
    "/types/{resource_name}": table,
    "/sizes": sizes,
    "/changes": changes,
}
