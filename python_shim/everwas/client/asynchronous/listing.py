"""A list that pages by itself."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from typing import Any

from everwas.client.calls import Call, PageCall, T
from everwas.client.results import Page


class AsyncListing(AsyncIterator[T]):
    """Iterate over it for every row. Nothing is asked, and so nothing is refused, before that."""

    def __init__(
        self,
        run: Callable[[Call[Any]], Coroutine[Any, Any, Any]],
        ask: Callable[[int, str | None], PageCall[T]],
        page_size: int,
        after: str | None,
    ) -> None:
        self._run, self._ask, self._page_size, self._after = run, ask, page_size, after
        self._rows = self._every_row()

    async def __anext__(self) -> T:
        return await anext(self._rows)

    async def page(self) -> Page[T]:
        """Only the first page, with the cursor of the next: for an API that pages across requests."""
        page: Page[T] = await self._run(self._ask(self._page_size, self._after).whole())
        return page

    async def count(self) -> int:
        """How many rows there are on all pages. The server reads them all, and sends none."""
        count: int = await self._run(self._ask(self._page_size, self._after).count())
        return count

    async def aclose(self) -> None:
        await self._rows.aclose()

    async def _every_row(self) -> AsyncGenerator[T, None]:
        async for rows in self._pages():
            for row in rows:
                yield row

    async def _pages(self) -> AsyncIterator[list[T]]:
        size, after = self._page_size, self._after
        while True:
            page: Page[T] | int = await self._run(self._ask(size, after).if_small())
            if isinstance(page, int):
                size = page
                continue
            if size != self._page_size:
                size = min(2 * size, self._page_size)
            if page.rows:
                yield page.rows
            if (after := page.next) is None:
                return
