"""The client, put together."""

from collections.abc import AsyncIterator
from typing import Self

from everwas.client.asynchronous.connections import async_connect
from everwas.client.asynchronous.questions import AsyncQuestions
from everwas.client.asynchronous.reads import AsyncReads
from everwas.client.asynchronous.upkeep import AsyncUpkeep
from everwas.client.asynchronous.writes import AsyncWrites
from everwas.client.errors import Unavailable, translated
from everwas.client.results import Change
from everwas.client.running import LISTEN, POLL_SECONDS, Outage
from everwas.client.twins import async_sleep


class AsyncStore(AsyncWrites, AsyncReads, AsyncQuestions, AsyncUpkeep):
    """A store, reached through the application's own connection or pool, and in its transaction."""

    async def follow_changes(self, after: int = 0, *, poll_seconds: float = POLL_SECONDS) -> AsyncIterator[Change]:
        """Yield changes for ever, on a connection of its own, which it opens again after a server restart."""
        await self._check_format()
        with translated():
            address, outage = await self._source.address(), Outage()
        while True:
            try:
                with translated():
                    async with await async_connect(address) as own:
                        await own.execute(LISTEN)
                        follower = AsyncStore(own)
                        while True:
                            async for change in follower.changes(after):
                                after = change.seq
                                yield change
                            async for _ in own.notifies(timeout=poll_seconds, stop_after=1):
                                pass
            except Unavailable as error:
                outage.note(error)
                await async_sleep(poll_seconds)

    async def close(self) -> None:
        """Close the connection that the store opened itself. A lent one stays open."""
        await self._source.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
