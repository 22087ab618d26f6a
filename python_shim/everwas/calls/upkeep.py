"""Maintenance."""

from collections.abc import Callable
from typing import Any

from everwas.calls.call import Call, Id, Moment, OnNotice, T, filters, invocation, many, moment, scalar
from everwas.results import Fault, Forgotten

EXPORT = "SELECT record::text FROM everwas.export() record"

# A restore streams its lines into a table, as it does from psql.
RESTORE_TABLE = "CREATE TEMPORARY TABLE everwas_restored_lines (line text)"
RESTORE_COPY = "COPY pg_temp.everwas_restored_lines FROM STDIN"
RESTORE: Call[dict[str, int]] = scalar("restore", records="pg_temp.everwas_restored_lines")
RESTORE_CLEAN_UP = "DROP TABLE pg_temp.everwas_restored_lines"


def _procedure(name: str, make: Callable[..., T], on_notice: OnNotice | None, /, **arguments: Any) -> Call[T]:
    source, values = invocation(name, arguments)
    return Call(f"CALL {source}", values, lambda rows: make(*rows[0]), not arguments.get("dry_run"), on_notice)


def format_version() -> Call[int]:
    """The last format step that was applied in full."""
    return scalar("format_version")


def last_breaking_step() -> Call[int]:
    """The last format step that older clients cannot work with."""
    return scalar("last_breaking_step")


def verify() -> Call[list[Fault]]:
    """Every fault in the store; none if it is sound."""
    return many("verify", Fault)


def stats() -> Call[dict[str, Any]]:
    """Counts and sizes."""
    return scalar("stats")


def rebuild(batch_size: int | None = None, *, on_notice: OnNotice | None = None) -> Call[int]:
    """Mend every derived row, and return how many needed it."""
    return _procedure("rebuild", lambda mended, *_: int(mended), on_notice, batch_size=batch_size)


def forget(
    from_at: Moment,
    to_at: Moment,
    resource_name: str | None = None,
    *,
    containing: Any = None,
    matching: str | None = None,
    referring_to: Id | None = None,
    observer_id: Id | None = None,
    batch_size: int | None = None,
    dry_run: bool = False,
    on_notice: OnNotice | None = None,
) -> Call[Forgotten]:
    """Delete the observations that list_observations would return, and contents that nothing else refers to."""
    return _procedure(
        "forget",
        lambda *counts: Forgotten(*counts[:3]),
        on_notice,
        from_at=moment(from_at),
        to_at=moment(to_at),
        resource_name=resource_name,
        **filters(containing, matching, referring_to),
        observer_id=observer_id,
        batch_size=batch_size,
        dry_run=dry_run,
    )


def retire_field(
    resource_name: str,
    path: str,
    *,
    batch_size: int | None = None,
    dry_run: bool = False,
    on_notice: OnNotice | None = None,
) -> Call[int]:
    """Remove one field from a type's whole history, and return how many versions had it."""
    return _procedure(
        "retire_field",
        lambda changed, *_: int(changed),
        on_notice,
        resource_name=resource_name,
        path=path,
        batch_size=batch_size,
        dry_run=dry_run,
    )
