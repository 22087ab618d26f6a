# Generated from ../asynchronous by `make generate`; do not edit.
"""A list that pages by itself."""

from collections.abc import Callable, Generator, Iterator
from typing import Any

from everwas.client.calls import Call, PageCall, T
from everwas.client.results import Page


class Listing(Iterator[T]):
    """Iterate over it for every row. Nothing is asked, and so nothing is refused, before that."""

    def __init__(
        self,
        run: Callable[[Call[Any]], Any],
        ask: Callable[[int, str | None], PageCall[T]],
        page_size: int,
        after: str | None,
    ) -> None:
        self._run, self._ask, self._page_size, self._after = run, ask, page_size, after
        self._rows = self._every_row()

    def __next__(self) -> T:
        return next(self._rows)

    def page(self) -> Page[T]:
        """Only the first page, with the cursor of the next: for an API that pages across requests."""
        page: Page[T] = self._run(self._ask(self._page_size, self._after).whole())
        return page

    def count(self) -> int:
        """How many rows there are on all pages. The server reads them all, and sends none."""
        count: int = self._run(self._ask(self._page_size, self._after).count())
        return count

    def close(self) -> None:
        self._rows.close()

    def _every_row(self) -> Generator[T, None, None]:
        for rows in self._pages():
            for row in rows:
                yield row

    def _pages(self) -> Iterator[list[T]]:
        size, after = self._page_size, self._after
        while True:
            page: Page[T] | int = self._run(self._ask(size, after).if_small())
            if isinstance(page, int):
                size = page
                continue
            if size != self._page_size:
                size = min(2 * size, self._page_size)
            if page.rows:
                yield page.rows
            if (after := page.next) is None:
                return
