"""The client, put together."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Sequence
from typing import Any, Self

from psycopg import AsyncConnection

from everwas.client import context
from everwas.client.asynchronous.activity import AsyncActivity
from everwas.client.asynchronous.connections import async_connect
from everwas.client.asynchronous.defining import async_define_model
from everwas.client.asynchronous.history import AsyncHistory
from everwas.client.asynchronous.hours import AsyncHours
from everwas.client.asynchronous.keys import AsyncKeys
from everwas.client.asynchronous.migrating import AsyncMigrating
from everwas.client.asynchronous.model import AsyncModel, M
from everwas.client.asynchronous.questions import AsyncQuestions
from everwas.client.asynchronous.reads import AsyncReads
from everwas.client.asynchronous.table_reads import AsyncTableReads
from everwas.client.asynchronous.tables import AsyncTables
from everwas.client.asynchronous.undoing import AsyncUndoing
from everwas.client.asynchronous.upkeep import AsyncUpkeep
from everwas.client.asynchronous.writes import AsyncWrites
from everwas.client.blocks import Block
from everwas.client.calls import T
from everwas.client.errors import Unavailable, translated
from everwas.client.results import Change, TableChange
from everwas.client.running import LISTEN, POLL_SECONDS, Outage
from everwas.client.twins import async_sleep


class AsyncStore(
    AsyncWrites,
    AsyncReads,
    AsyncKeys,
    AsyncHistory,
    AsyncUndoing,
    AsyncMigrating,
    AsyncTables,
    AsyncTableReads,
    AsyncQuestions,
    AsyncUpkeep,
    AsyncActivity,
    AsyncHours,
):
    """A store, reached through the application's own connection or pool, and in its transaction."""

    async def model(
        self,
        resource_name: str,
        model: type[M],
        *,
        unique: Iterable[str | Sequence[str]] = (),
        indexes: Iterable[str | Sequence[str]] = (),
        upgrade: Callable[..., Any] | None = None,
    ) -> AsyncModel[M]:
        """Define a type from a Pydantic model or a dataclass. Each index is one field, or a tuple of them.

        `upgrade` turns the content of any earlier Schema version into this model's. It may take that version's ordinal.
        """
        await self._check_format()
        return await async_define_model(self._exact_twin(self._source), resource_name, model, unique, indexes, upgrade)

    def context(self, **members: Any) -> Block:
        """Record these members, and those of outer blocks, with what this thread or task writes inside the block."""
        return context.context(**members)

    def follow_changes(self, after: int = 0, *, poll_seconds: float = POLL_SECONDS) -> AsyncGenerator[Change, None]:
        """Yield changes for ever, on a connection of its own, which it opens again after a server restart."""

        async def follow(own: AsyncConnection[Any], follower: AsyncStore) -> AsyncIterator[Change]:
            nonlocal after
            await own.execute(LISTEN)
            while True:
                async for change in follower.changes(after):
                    after = change.seq
                    yield change
                # Switching notifications off sends a last one, which ends a long wait.
                must_poll = poll_seconds > POLL_SECONDS and not await follower.notifies()
                async for _ in own.notifies(timeout=POLL_SECONDS if must_poll else poll_seconds, stop_after=1):
                    pass

        return self._through_outages(follow, poll_seconds)

    def follow_tables(
        self, after: str | None = None, *, poll_seconds: float = POLL_SECONDS
    ) -> AsyncGenerator[TableChange, None]:
        """Like `follow_changes`, for tracked tables. `after` is the `next` of the last change that you handled."""

        async def follow(own: AsyncConnection[Any], follower: AsyncStore) -> AsyncIterator[TableChange]:
            nonlocal after
            while True:
                async for change in follower.table_feed(after):
                    after = change.next
                    yield change
                await async_sleep(poll_seconds)

        return self._through_outages(follow, poll_seconds)

    async def _through_outages(
        self, follow: "Callable[[AsyncConnection[Any], AsyncStore], AsyncIterator[T]]", retry_seconds: float
    ) -> AsyncGenerator[T, None]:
        await self._check_format()
        with translated():
            address, outage = await self._source.address(), Outage()
        while True:
            try:
                with translated():
                    async with await async_connect(address) as own:
                        async for change in follow(own, AsyncStore(own, decimals=self._decimals)):
                            yield change
            except Unavailable as error:
                outage.note(error)
                await async_sleep(retry_seconds)

    async def close(self) -> None:
        """Close the connection that the store opened itself. A lent one stays open."""
        await self._source.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
