"""The views of a tracked table's rows."""

from collections.abc import Iterator
from typing import Any

from starlette.responses import RedirectResponse, Response

from everwas import Error, NotFound
from everwas.ui.spreadsheet import csv_lines
from everwas.web import times
from everwas.web.catalog import Catalog
from everwas.web.conditions import all_of, as_test
from everwas.web.listing import MOST_VALUES, PAGE_SIZE, Listing, cell_of
from everwas.web.site import csv_file
from everwas.web.tables.catalog import Table
from everwas.web.tables.relations import parents_by_cell
from everwas.web.tables.rows import Rows


class TableListing(Listing):
    def __init__(self, catalog: Catalog, table: Table) -> None:
        super().__init__(catalog, table.name, table.pointer_today)
        self._table = table

    def _rows(self) -> Rows:
        table, visit = self._table, self.visit
        if not table.may_read():
            raise NotFound(f"The rows of {table.name} cannot be read.")
        # So that a time that is searched as text is the one that is shown.
        visit.connection.execute(
            "SELECT set_config('TimeZone', %s, true), set_config('DateStyle', 'ISO', true)", [visit.clock.name]
        )
        at = times.typed_moment(visit.clock, typed) if (typed := visit.asked("at")) else None
        passes = all_of(as_test(visit.clock, table.fields, each).as_sql() for each in self.checked_conditions())
        return Rows(table, at, passes, self.sorted_by(table.fields), self.descending)

    def table(self) -> Response:
        if self.visit.asked("show") == "archived":
            return RedirectResponse(f"/changes?type={self.name}&operation=delete", 303)
        shown: dict[str, Any] = {"type": self._table}
        if not self._table.may_read():
            return self.catalog.page("tables/unreadable.html", 403 if self._table.in_sql else 200, **shown)
        try:
            selected = self._rows()
            rows = selected.page(self.skipped, PAGE_SIZE + 1)
        except Error as error:
            return self.page("tables/table.html", [], error, **shown)
        parents = parents_by_cell(self._table, rows, selected.at)
        return self.page("tables/table.html", rows, None, **shown, at=selected.at, parents=parents)

    def count(self) -> Response:
        return self.visit.page("panels/count.html", shown=self._rows().count(), noun="row", archived=None)

    def commonest(self) -> Response:
        rows, column = self._rows(), self.counted_by(self._table.fields)
        found = [
            (value, column.shown(self.visit.clock, value), n) for value, n in rows.commonest(column, MOST_VALUES + 1)
        ]
        return self.counts_page(column, found)

    def download(self) -> Response:
        rows, columns = self._rows(), self._table.columns
        # A mistaken value is refused in words.
        rows.page(0, 0)

        def lines() -> Iterator[list[Any]]:
            for batch in self.catalog.batches(rows.whole()):
                yield from ([cell_of(value) for value in row] for row in batch)

        return csv_file(self.name, csv_lines([column.name for column in columns], lines()))
