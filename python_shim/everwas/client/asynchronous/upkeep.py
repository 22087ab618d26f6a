"""Maintenance."""

from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from psycopg import AsyncCursor

from everwas.client.asynchronous.connections import AsyncOwned, turn_on
from everwas.client.asynchronous.runner import AsyncRunner
from everwas.client.calls import Call, Id, Moment, OnNotice, filters, many, moment, procedure, scalar, statement, void
from everwas.client.context import current as current_context
from everwas.client.errors import translated
from everwas.client.results import Fault, Finding, Forgotten, Writer
from everwas.client.twins import async_call, async_each


class AsyncUpkeep(AsyncRunner):
    async def format_version(self) -> int:
        """The last format step that was applied in full."""
        return await self._run(scalar("format_version"))

    async def last_breaking_step(self) -> int:
        """The last format step that older clients cannot work with."""
        return await self._run(scalar("last_breaking_step"))

    async def verify(self) -> list[Fault]:
        """Every fault in the store; none if it is sound."""
        return await self._run(many("verify", Fault))

    async def health(self) -> list[Finding]:
        """What needs attention; nothing if the store is healthy. It reads no data, so it can be asked often."""
        return await self._run(many("health", Finding))

    async def stats(self) -> dict[str, Any]:
        """Counts and sizes."""
        return await self._run(scalar("stats"))

    async def set_writers(self, mode: Literal["serial", "parallel"], notify: bool | None = None) -> None:
        """Choose whether writers take turns, or wait only for those that they conflict with.

        `notify` switches their notifications on or off, and None leaves that as it is.
        """
        await self._write(void("set_writers", mode=mode, notify=notify))

    async def notifies(self) -> bool:
        """Whether writers send a notification when they commit."""
        return await self._run(scalar("notifies"))

    async def writers(self) -> list[Writer]:
        """The sessions that hold the writers' lock or wait for it."""
        return await self._run(many("writers", Writer))

    async def rebuild(
        self, batch_size: int | None = None, *, on_notice: OnNotice | None = None, on_warning: OnNotice | None = None
    ) -> int:
        """Mend every derived row, and return how many needed it. Each damaged version is a warning."""
        call = procedure("rebuild", lambda mended, *_: int(mended), batch_size=batch_size)
        return await self._run(replace(call, on_notice=on_notice, on_warning=on_warning))

    async def forget(
        self,
        from_at: Moment,
        to_at: Moment,
        resource_name: str | None = None,
        *,
        containing: Any = None,
        matching: str | None = None,
        referring_to: Id | None = None,
        observer_id: Id | None = None,
        observer_ids: list[Id] | None = None,
        batch_size: int | None = None,
        dry_run: bool = False,
        context: Mapping[str, Any] | None = None,
        on_notice: OnNotice | None = None,
        on_warning: OnNotice | None = None,
    ) -> Forgotten:
        """Delete the observations that list_observations would return, and contents that nothing else refers to.

        A warning says how many observations stay because a reference with onDelete restrict holds them.
        """
        call = procedure(
            "forget",
            lambda *counts: Forgotten(*counts[:3]),
            from_at=moment(from_at),
            to_at=moment(to_at),
            resource_name=resource_name,
            **filters(containing, matching, referring_to),
            observer_id=observer_id,
            observer_ids=observer_ids,
            batch_size=batch_size,
            dry_run=dry_run,
            context=current_context(context),
        )
        return await self._run(replace(call, on_notice=on_notice, on_warning=on_warning))

    async def retire_field(
        self,
        resource_name: str,
        path: str,
        *,
        batch_size: int | None = None,
        dry_run: bool = False,
        context: Mapping[str, Any] | None = None,
        on_notice: OnNotice | None = None,
    ) -> int:
        """Remove one field from a type's whole history, and return how many versions had it."""
        arguments = {"resource_name": resource_name, "path": path, "batch_size": batch_size, "dry_run": dry_run}
        call = procedure(
            "retire_field", lambda changed, *_: int(changed), **arguments, context=current_context(context)
        )
        return await self._run(replace(call, on_notice=on_notice))

    def export(self) -> AsyncGenerator[str, None]:
        """Yield the whole store, from one snapshot, as lines of JSON without their line ends."""
        # A record can be ten mebibytes.
        return self._streamed("SELECT record::text FROM everwas.export() record", [], 25)

    async def restore(self, lines: Iterable[str] | AsyncIterable[str]) -> dict[str, int]:
        """Load an export into an empty store, all or nothing, and return its counts."""
        restore: Call[dict[str, int]] = scalar("restore", records="pg_temp.everwas_restored_lines")
        with translated():
            await self._source.before_write()
        async with self._job() as connection, turn_on(connection), AsyncCursor(connection) as cursor:
            # Outside autocommit this statement opens the application's transaction, which the block then joins.
            await cursor.execute("SELECT", prepare=False)
            async with connection.transaction():
                await cursor.execute("CREATE TEMPORARY TABLE everwas_restored_lines (line text)", prepare=False)
                async with cursor.copy("COPY pg_temp.everwas_restored_lines FROM STDIN") as copy:
                    async for line in async_each(lines):
                        await copy.write_row((line,))
                counts = restore.decode(await self._fetch(connection, restore))
                await cursor.execute("DROP TABLE pg_temp.everwas_restored_lines", prepare=False)
                return counts

    async def trim_log(self) -> None:
        """After a large job, shrink an embedded store's write-ahead log. On any other server this does nothing."""
        if isinstance(self._source, AsyncOwned):
            await async_call((await self._source.address()).trim_log)

    async def require_autocommit(self) -> None:
        """Refuse a connection on which a long job, such as an import, could not commit as it goes."""
        await self._run(replace(statement("SELECT"), commits=True))
