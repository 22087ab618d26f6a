"""The views of the types, and of one type's records as a table."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import zip_longest
from typing import Any
from uuid import UUID

from starlette.responses import Response

from everwas import Invalid
from everwas.ui.lookups import redactions_of
from everwas.ui.spreadsheet import csv_lines
from everwas.web.catalog import Catalog
from everwas.web.conditions import TESTS, Condition
from everwas.web.record_types import Field, RecordType, escaped
from everwas.web.selection import STATES, Row, Selection
from everwas.web.showing import plain
from everwas.web.site import Visit, csv_file

_PAGE_SIZE, _MOST_CONDITIONS, _MOST_VALUES = 50, 20, 30


def types(visit: Visit) -> Response:
    listing = visit.store.list_entities("entity_schema", page_size=4 * _PAGE_SIZE, after=visit.asked("after"))
    return Catalog(visit).page("types.html", page=listing.page())


def sizes(visit: Visit) -> Response:
    return visit.page("panels/sizes.html", stats=visit.store.stats())


def _pointer(given: str) -> str:
    """A top-level field may also be given by its name."""
    return given if given[:1] in ("", "/") else f"/{escaped(given)}"


def _conditions(visit: Visit) -> list[Condition]:
    given = (visit.request.query_params.getlist(name) for name in ("field", "test", "value"))
    every = (Condition(_pointer(name), test or "is", value) for name, test, value in zip_longest(*given, fillvalue=""))
    return [condition for condition in every if not condition.is_blank]


def _link(visit: Visit, of_type: RecordType, conditions: list[Condition]) -> str:
    """To the table as it is sorted now, with these conditions."""
    parts = {part: [getattr(each, part) for each in conditions] for part in ("field", "test", "value")}
    return visit.link(f"/types/{of_type.name}", page=None, **parts)


def _selection(catalog: Catalog, of_type: RecordType) -> Selection:
    asked, conditions = catalog.visit.asked, _conditions(catalog.visit)
    sort, state = of_type.fields.get(_pointer(asked("sort") or "")), asked("show") or "current"
    if asked("sort") and not (sort and sort.is_sortable):
        raise Invalid(f"{of_type.name} cannot be sorted by {asked('sort')}.")
    if state not in STATES:
        raise Invalid(f"The parameter show is one of {', '.join(STATES)}.")
    if len(conditions) > _MOST_CONDITIONS:
        raise Invalid(f"A table takes {_MOST_CONDITIONS} conditions.")
    return Selection(catalog, of_type, conditions, state, sort, descending=asked("descending") is not None)


def table(visit: Visit, resource_name: str) -> Response:
    catalog = Catalog(visit)
    of_type, conditions = catalog.type_named(resource_name), _conditions(visit)[: _MOST_CONDITIONS + 1]
    page_no, rows, mistake = max(int(visit.asked("page") or 1), 1), [], None
    try:
        rows = _selection(catalog, of_type).page((page_no - 1) * _PAGE_SIZE, _PAGE_SIZE + 1)
    except Invalid as error:
        mistake = error.detail
    catalog.look_up(value for row in rows for value in row.content.values())

    response = catalog.page(
        "table.html",
        type=of_type,
        conditions=conditions,
        without=lambda unwanted: _link(visit, of_type, [each for each in conditions if each is not unwanted]),
        tests=TESTS,
        states=STATES,
        sorted_by=_pointer(visit.asked("sort") or ""),
        mistake=mistake,
        is_redacted=lambda row: bool(redactions_of(visit.store, row.entity_id)),
        rows=rows[:_PAGE_SIZE],
        page_no=page_no,
        skipped=(page_no - 1) * _PAGE_SIZE,
        has_more=len(rows) > _PAGE_SIZE,
    )
    response.status_code = 400 if mistake else 200
    return response


def count(visit: Visit, resource_name: str) -> Response:
    catalog = Catalog(visit)
    shown, archived = _selection(catalog, catalog.type_named(resource_name)).counts()
    to_archived = visit.link(f"/types/{resource_name}", show="archived")
    return visit.page("panels/count.html", shown=shown, archived=archived, to_archived=to_archived)


def commonest(visit: Visit, resource_name: str) -> Response:
    catalog = Catalog(visit)
    of_type = catalog.type_named(resource_name)
    if (place := of_type.fields.get(_pointer(visit.asked("by") or ""))) is None:
        raise Invalid(f"Choose a field of {resource_name} to count by.")

    def narrowed(value: Any) -> str:
        test, text = (
            ("is empty", "") if value is None else ("is", str(value) if isinstance(value, UUID) else plain(value))
        )
        added = Condition(place.pointer, test if len(text) <= 200 else "contains", text[:200])
        return _link(visit, of_type, [*_conditions(visit), added])

    found = _selection(catalog, of_type).commonest(place.elements(), _MOST_VALUES + 1)
    values = {"found": found[:_MOST_VALUES], "has_more": len(found) > _MOST_VALUES}
    return catalog.page("panels/commonest.html", field=place, narrowed=narrowed, **values)


def download(visit: Visit, resource_name: str) -> Response:
    """A column for each field. A reference has two: its target's name, and the id that is stored."""
    catalog = Catalog(visit)
    of_type = catalog.type_named(resource_name)
    batches = _selection(catalog, of_type).batches()
    references = {field.name for field in of_type.columns if field.kind == "reference"}

    def headings(field: Field) -> list[str]:
        return [field.label, f"{field.label} (id)"] if field.name in references else [field.label]

    def cells(row: Row) -> Iterator[Any]:
        for field in of_type.columns:
            value: Any = row.content.get(field.name)
            if field.name in references:
                yield (named := catalog.named_now(value)) and named.text
            # A number stays one, so that its minus is not taken for the start of a formula.
            yield Decimal(value) if type(value) in (int, Decimal) else None if value is None else plain(value)
        yield from (row.entity_id, row.recorded_at.astimezone(visit.clock.zone).isoformat(), plain(row.is_archived))

    def rows() -> Iterator[list[Any]]:
        for batch in batches:
            catalog.look_up(row.content.get(name) for row in batch for name in references)
            yield from (list(cells(row)) for row in batch)

    names = [heading for field in of_type.columns for heading in headings(field)]
    return csv_file(resource_name, csv_lines([*names, "(entity id)", "(saved at)", "(archived)"], rows()))


VIEWS: dict[str, Callable[..., Response]] = {
    "/types": types,
    "/types/{resource_name}": table,
    "/types/{resource_name}/count": count,
    "/types/{resource_name}/commonest": commonest,
    "/types/{resource_name}/csv": download,
    "/sizes": sizes,
}
