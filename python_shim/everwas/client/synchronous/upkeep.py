# Generated from ../asynchronous by `make generate`; do not edit.
"""Maintenance."""

from collections.abc import Generator, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from psycopg import Cursor

from everwas.client.calls import Call, Id, Moment, OnNotice, filters, many, moment, procedure, scalar, statement, void
from everwas.client.context import current as current_context
from everwas.client.errors import translated
from everwas.client.results import Fault, Finding, Forgotten, Writer
from everwas.client.synchronous.connections import Owned, turn_on
from everwas.client.synchronous.runner import Runner
from everwas.client.twins import call, each


class Upkeep(Runner):
    def format_version(self) -> int:
        """The last format step that was applied in full."""
        return self._run(scalar("format_version"))

    def last_breaking_step(self) -> int:
        """The last format step that older clients cannot work with."""
        return self._run(scalar("last_breaking_step"))

    def verify(self) -> list[Fault]:
        """Every fault in the store; none if it is sound."""
        return self._run(many("verify", Fault))

    def health(self) -> list[Finding]:
        """What needs attention; nothing if the store is healthy. It reads no data, so it can be asked often."""
        return self._run(many("health", Finding))

    def stats(self) -> dict[str, Any]:
        """Counts and sizes."""
        return self._run(scalar("stats"))

    def set_writers(self, mode: Literal["serial", "parallel"], notify: bool | None = None) -> None:
        """Choose whether writers take turns, or wait only for those that they conflict with.

        `notify` switches their notifications on or off, and None leaves that as it is.
        """
        self._write(void("set_writers", mode=mode, notify=notify))

    def notifies(self) -> bool:
        """Whether writers send a notification when they commit."""
        return self._run(scalar("notifies"))

    def writers(self) -> list[Writer]:
        """The sessions that hold the writers' lock or wait for it."""
        return self._run(many("writers", Writer))

    def rebuild(
        self, batch_size: int | None = None, *, on_notice: OnNotice | None = None, on_warning: OnNotice | None = None
    ) -> int:
        """Mend every derived row, and return how many needed it. Each damaged version is a warning."""
        call = procedure("rebuild", lambda mended, *_: int(mended), batch_size=batch_size)
        return self._run(replace(call, on_notice=on_notice, on_warning=on_warning))

    def forget(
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
        return self._run(replace(call, on_notice=on_notice, on_warning=on_warning))

    def retire_field(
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
        return self._run(replace(call, on_notice=on_notice))

    def export(self) -> Generator[str, None, None]:
        """Yield the whole store, from one snapshot, as lines of JSON without their line ends."""
        # A record can be ten mebibytes.
        return self._streamed("SELECT record::text FROM everwas.export() record", [], 25)

    def restore(self, lines: Iterable[str]) -> dict[str, int]:
        """Load an export into an empty store, all or nothing, and return its counts."""
        restore: Call[dict[str, int]] = scalar("restore", records="pg_temp.everwas_restored_lines")
        with translated():
            self._source.before_write()
        with self._job() as connection, turn_on(connection), Cursor(connection) as cursor:
            # Outside autocommit this statement opens the application's transaction, which the block then joins.
            cursor.execute("SELECT", prepare=False)
            with connection.transaction():
                cursor.execute("CREATE TEMPORARY TABLE everwas_restored_lines (line text)", prepare=False)
                with cursor.copy("COPY pg_temp.everwas_restored_lines FROM STDIN") as copy:
                    for line in each(lines):
                        copy.write_row((line,))
                counts = restore.decode(self._fetch(connection, restore))
                cursor.execute("DROP TABLE pg_temp.everwas_restored_lines", prepare=False)
                return counts

    def trim_log(self) -> None:
        """After a large job, shrink an embedded store's write-ahead log. On any other server this does nothing."""
        if isinstance(self._source, Owned):
            call(self._source.address().trim_log)

    def require_autocommit(self) -> None:
        """Refuse a connection on which a long job, such as an import, could not commit as it goes."""
        self._run(replace(statement("SELECT"), commits=True))
