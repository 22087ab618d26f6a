# Generated from ../asynchronous by `make generate`; do not edit.
"""The client, put together."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, Self

from psycopg import Connection

from everwas.client import context
from everwas.client.blocks import Block
from everwas.client.calls import T
from everwas.client.errors import Unavailable, translated
from everwas.client.results import Change, TableChange
from everwas.client.running import LISTEN, POLL_SECONDS, Outage
from everwas.client.synchronous.activity import Activity
from everwas.client.synchronous.connections import connect
from everwas.client.synchronous.defining import define_model
from everwas.client.synchronous.history import History
from everwas.client.synchronous.hours import Hours
from everwas.client.synchronous.keys import Keys
from everwas.client.synchronous.migrating import Migrating
from everwas.client.synchronous.model import M, Model
from everwas.client.synchronous.questions import Questions
from everwas.client.synchronous.reads import Reads
from everwas.client.synchronous.table_reads import TableReads
from everwas.client.synchronous.tables import Tables
from everwas.client.synchronous.undoing import Undoing
from everwas.client.synchronous.upkeep import Upkeep
from everwas.client.synchronous.writes import Writes
from everwas.client.twins import sleep


class Store(
    Writes,
    Reads,
    Keys,
    History,
    Undoing,
    Migrating,
    Tables,
    TableReads,
    Questions,
    Upkeep,
    Activity,
    Hours,
):
    """A store, reached through the application's own connection or pool, and in its transaction."""

    def model(
        self,
        resource_name: str,
        model: type[M],
        *,
        unique: Iterable[str | Sequence[str]] = (),
        indexes: Iterable[str | Sequence[str]] = (),
        upgrade: Callable[..., Any] | None = None,
    ) -> Model[M]:
        """Define a type from a Pydantic model or a dataclass. Each index is one field, or a tuple of them.

        `upgrade` turns the content of any earlier Schema version into this model's. It may take that version's ordinal.
        """
        self._check_format()
        return define_model(self._exact_twin(self._source), resource_name, model, unique, indexes, upgrade)

    def context(self, **members: Any) -> Block:
        """Record these members, and those of outer blocks, with what this thread or task writes inside the block."""
        return context.context(**members)

    def follow_changes(self, after: int = 0, *, poll_seconds: float = POLL_SECONDS) -> Generator[Change, None, None]:
        """Yield changes for ever, on a connection of its own, which it opens again after a server restart."""

        def follow(own: Connection[Any], follower: Store) -> Iterator[Change]:
            nonlocal after
            own.execute(LISTEN)
            while True:
                for change in follower.changes(after):
                    after = change.seq
                    yield change
                # Switching notifications off sends a last one, which ends a long wait.
                must_poll = poll_seconds > POLL_SECONDS and not follower.notifies()
                for _ in own.notifies(timeout=POLL_SECONDS if must_poll else poll_seconds, stop_after=1):
                    pass

        return self._through_outages(follow, poll_seconds)

    def follow_tables(
        self, after: str | None = None, *, poll_seconds: float = POLL_SECONDS
    ) -> Generator[TableChange, None, None]:
        """Like `follow_changes`, for tracked tables. `after` is the `next` of the last change that you handled."""

        def follow(own: Connection[Any], follower: Store) -> Iterator[TableChange]:
            nonlocal after
            while True:
                for change in follower.table_feed(after):
                    after = change.next
                    yield change
                sleep(poll_seconds)

        return self._through_outages(follow, poll_seconds)

    def _through_outages(
        self, follow: "Callable[[Connection[Any], Store], Iterator[T]]", retry_seconds: float
    ) -> Generator[T, None, None]:
        self._check_format()
        with translated():
            address, outage = self._source.address(), Outage()
        while True:
            try:
                with translated():
                    with connect(address) as own:
                        for change in follow(own, Store(own, decimals=self._decimals)):
                            yield change
            except Unavailable as error:
                outage.note(error)
                sleep(retry_seconds)

    def close(self) -> None:
        """Close the connection that the store opened itself. A lent one stays open."""
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
