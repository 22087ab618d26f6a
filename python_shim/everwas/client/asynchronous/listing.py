"""A list that pages by itself."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from typing import Any

from everwas.client.calls import Call, T
from everwas.client.results import Page


class AsyncListing(AsyncIterator[T]):
    """Iterate over it for every row. Nothing is asked, and so nothing is refused, before that."""

    def __init__(
        self,
        run: Callable[[Call[Page[T]]], Coroutine[Any, Any, Page[T]]],
        ask: Callable[[int, str | None], Call[Page[T]]],
        page_size: int,
        after: str | None,
    ) -> None:
        self._run, self._ask, self._page_size, self._after = run, ask, page_size, after
        self._rows = self._every_row()

    async def __anext__(self) -> T:
        return await anext(self._rows)

    async def aclose(self) -> None:
        await self._rows.aclose()

    async def _every_row(self) -> AsyncGenerator[T, None]:
        after = self._after
        while True:
            page = await self._run(self._ask(self._page_size, after))
            for row in page.rows:
                yield row
            if (after := page.next) is None:
                return
