# Generated from ../asynchronous by `make generate`; do not edit.
"""The client, put together."""

from collections.abc import Iterator
from typing import Self

from everwas.client.errors import Unavailable, translated
from everwas.client.results import Change
from everwas.client.running import LISTEN, POLL_SECONDS, Outage
from everwas.client.synchronous.connections import connect
from everwas.client.synchronous.questions import Questions
from everwas.client.synchronous.reads import Reads
from everwas.client.synchronous.upkeep import Upkeep
from everwas.client.synchronous.writes import Writes
from everwas.client.twins import sleep


class Store(Writes, Reads, Questions, Upkeep):
    """A store, reached through the application's own connection or pool, and in its transaction."""

    def follow_changes(self, after: int = 0, *, poll_seconds: float = POLL_SECONDS) -> Iterator[Change]:
        """Yield changes for ever, on a connection of its own, which it opens again after a server restart."""
        self._check_format()
        with translated():
            address, outage = self._source.address(), Outage()
        while True:
            try:
                with translated():
                    with connect(address) as own:
                        own.execute(LISTEN)
                        follower = Store(own)
                        while True:
                            for change in follower.changes(after):
                                after = change.seq
                                yield change
                            for _ in own.notifies(timeout=poll_seconds, stop_after=1):
                                pass
            except Unavailable as error:
                outage.note(error)
                sleep(poll_seconds)

    def close(self) -> None:
        """Close the connection that the store opened itself. A lent one stays open."""
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
