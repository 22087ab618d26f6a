"""The views of the types and tables, and of one type's records as a table."""

from collections.abc import Callable, Iterator
from typing import Any

from starlette.responses import Response

from everwas import Invalid
from everwas.ui.lookups import redactions_of
from everwas.ui.spreadsheet import csv_lines
from everwas.web.catalog import Catalog
from everwas.web.listing import MOST_VALUES, PAGE_SIZE, Listing, cell_of
from everwas.web.record_types import Field
from everwas.web.selection import STATES, Row, Selection
from everwas.web.showing import plain
from everwas.web.site import Visit, csv_file
from everwas.web.tables import row_page
from everwas.web.tables.table_page import TableListing


def types(visit: Visit) -> Response:
    listing = visit.store.list_entities("entity_schema", page_size=4 * PAGE_SIZE, after=visit.asked("after"))
    return Catalog(visit).page("types.html", page=listing.page())


def sizes(visit: Visit) -> Response:
    return visit.page("panels/sizes.html", stats=visit.store.stats())


class TypeListing(Listing):
    def __init__(self, catalog: Catalog, name: str) -> None:
        super().__init__(catalog, name)
        self._type = catalog.type_named(name)

    def _selection(self) -> Selection:
        if (state := self.visit.asked("show") or "current") not in STATES:
            raise Invalid(f"The parameter show is one of {', '.join(STATES)}.")
        sort = self.sorted_by(self._type.fields)
        return Selection(self.catalog, self._type, self.checked_conditions(), state, sort, self.descending)

    def table(self) -> Response:
        rows, mistake = [], None
        try:
            rows = self._selection().page(self.skipped, PAGE_SIZE + 1)
        except Invalid as error:
            mistake = error
        self.catalog.look_up(value for row in rows for value in row.content.values())

        def is_redacted(row: Row) -> bool:
            return bool(redactions_of(self.visit.store, row.entity_id))

        return self.page("table.html", rows, mistake, type=self._type, states=STATES, is_redacted=is_redacted)

    def count(self) -> Response:
        shown, archived = self._selection().counts()
        to_archived = self.visit.link(f"/types/{self.name}", show="archived")
        return self.visit.page(
            "panels/count.html", shown=shown, noun="record", archived=archived, to_archived=to_archived
        )

    def commonest(self) -> Response:
        field = self.counted_by(self._type.fields)
        found = self._selection().commonest(field.elements(), MOST_VALUES + 1)
        return self.counts_page(field, [(value, value, count) for value, count in found])

    def download(self) -> Response:
        """A column for each field. A reference has two: its target's name, and the id that is stored."""
        catalog, columns, batches = self.catalog, self._type.columns, self._selection().batches()
        references = {field.name for field in columns if field.kind == "reference"}

        def headings(field: Field) -> list[str]:
            return [field.label, f"{field.label} (id)"] if field.name in references else [field.label]

        def cells(row: Row) -> Iterator[Any]:
            for field in columns:
                value = row.content.get(field.name)
                if field.name in references:
                    yield (named := catalog.named_now(value)) and named.text
                yield cell_of(value)
            yield from (
                row.entity_id,
                row.recorded_at.astimezone(catalog.clock.zone).isoformat(),
                plain(row.is_archived),
            )

        def rows() -> Iterator[list[Any]]:
            for batch in batches:
                catalog.look_up(row.content.get(name) for row in batch for name in references)
                yield from (list(cells(row)) for row in batch)

        names = [heading for field in columns for heading in headings(field)]
        return csv_file(self.name, csv_lines([*names, "(entity id)", "(saved at)", "(archived)"], rows()))


def _listing(visit: Visit, resource_name: str) -> Listing:
    catalog = Catalog(visit)
    table = catalog.tables.by_name.get(resource_name)
    return TableListing(catalog, table) if table else TypeListing(catalog, resource_name)


VIEWS: dict[str, Callable[..., Response]] = {
    "/types": types,
    "/types/{resource_name}": lambda visit, resource_name: _listing(visit, resource_name).table(),
    "/types/{resource_name}/count": lambda visit, resource_name: _listing(visit, resource_name).count(),
    "/types/{resource_name}/commonest": lambda visit, resource_name: _listing(visit, resource_name).commonest(),
    "/types/{resource_name}/csv": lambda visit, resource_name: _listing(visit, resource_name).download(),
    "/types/{resource_name}/row": row_page.by_key,
    "/sizes": sizes,
}
