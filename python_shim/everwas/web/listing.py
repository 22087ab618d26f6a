"""What the tables of records and of rows share: the conditions, the order and the page that an address asks for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from itertools import zip_longest
from typing import Any, Protocol, TypeVar
from uuid import UUID

from starlette.responses import Response

from everwas import Error, Invalid
from everwas.web.catalog import Catalog
from everwas.web.conditions import LONGEST_VALUE, TESTS, Condition
from everwas.web.record_types import escaped
from everwas.web.showing import plain

PAGE_SIZE, MOST_VALUES, _MOST_CONDITIONS = 50, 30, 20


class _Field(Protocol):
    @property
    def pointer(self) -> str: ...

    @property
    def is_sortable(self) -> bool: ...


F = TypeVar("F", bound=_Field)


def cell_of(value: Any) -> Any:
    """For a CSV file. A number stays one, so that its minus is not taken for the start of a formula."""
    return Decimal(value) if type(value) in (int, Decimal) else None if value is None else plain(value)


class Listing(ABC):
    def __init__(self, catalog: Catalog, name: str, pointer_today: Callable[[str], str] = str) -> None:
        self.catalog, self.visit, self.name, self._pointer_today = catalog, catalog.visit, name, pointer_today
        given = (self.visit.request.query_params.getlist(part) for part in ("field", "test", "value"))
        every = (
            Condition(self._pointer(f), test or "is", value) for f, test, value in zip_longest(*given, fillvalue="")
        )
        self._conditions = [condition for condition in every if not condition.is_blank][: _MOST_CONDITIONS + 1]
        self._page_no = max(int(self.visit.asked("page") or 1), 1)
        self.skipped, self.descending = (self._page_no - 1) * PAGE_SIZE, self.visit.asked("descending") is not None

    @abstractmethod
    def table(self) -> Response: ...

    @abstractmethod
    def count(self) -> Response: ...

    @abstractmethod
    def commonest(self) -> Response: ...

    @abstractmethod
    def download(self) -> Response: ...

    def checked_conditions(self) -> list[Condition]:
        if len(self._conditions) > _MOST_CONDITIONS:
            raise Invalid(f"A table takes {_MOST_CONDITIONS} conditions.")
        return self._conditions

    def sorted_by(self, fields: Mapping[str, F]) -> F | None:
        sort = fields.get(self._pointer(asked := self.visit.asked("sort")))
        if asked and not (sort and sort.is_sortable):
            raise Invalid(f"{self.name} cannot be sorted by {asked}.")
        return sort

    def counted_by(self, fields: Mapping[str, F]) -> F:
        if (field := fields.get(self._pointer(self.visit.asked("by")))) is None:
            raise Invalid(f"Choose a field of {self.name} to count by.")
        return field

    def page(self, template: str, rows: Sequence[Any], mistake: Error | None, /, **values: Any) -> Response:
        """One row more than a page's says that there is another."""
        return self.catalog.page(
            template,
            mistake.status if mistake else 200,
            conditions=self._conditions,
            without=lambda unwanted: self._link([each for each in self._conditions if each is not unwanted]),
            tests=TESTS,
            sorted_by=self._pointer(self.visit.asked("sort")),
            counted_by=self._pointer(self.visit.asked("by")),
            mistake=mistake and mistake.detail,
            rows=rows[:PAGE_SIZE],
            page_no=self._page_no,
            skipped=self.skipped,
            has_more=len(rows) > PAGE_SIZE,
            **values,
        )

    def counts_page(self, field: _Field, found: Sequence[tuple[Any, Any, int]]) -> Response:
        """`found` has values, each as it is stored and as it is shown, with its count."""

        def narrowed(value: Any) -> str | None:
            text = "" if value is None else str(value) if isinstance(value, UUID) else plain(value)
            added = Condition(field.pointer, "is empty" if value is None else "is exactly", text)
            return self._link([*self._conditions, added]) if len(text) <= LONGEST_VALUE else None

        values = {"found": found[:MOST_VALUES], "has_more": len(found) > MOST_VALUES}
        return self.catalog.page("panels/commonest.html", field=field, narrowed=narrowed, **values)

    def _pointer(self, given: str | None) -> str:
        """A top-level field may also be given by its name."""
        return self._pointer_today(given if given.startswith("/") else f"/{escaped(given)}") if given else ""

    def _link(self, conditions: list[Condition]) -> str:
        """To the table as it is sorted now, with these conditions."""
        parts = {part: [getattr(each, part) for each in conditions] for part in ("field", "test", "value")}
        return self.visit.link(f"/types/{self.name}", page=None, **parts)
