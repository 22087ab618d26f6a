"""Changes in words, on one line each."""

from typing import Any

from everwas import AuditEntry, HistoryEntry, TableChange
from everwas.cli.output import json_text, shortened, visible
from everwas.ui.clock import Clock
from everwas.ui.lookups import RowPlace


def heading_of(what: str, entry: HistoryEntry | AuditEntry | TableChange, clock: Clock) -> str:
    facts = [
        what,
        f"{clock.show(entry.recorded_at)} ({clock.name})",
        entry.saved_by and f"by {entry.saved_by}",
        None if entry.context is None else json_text(entry.context),
    ]
    return visible("  ".join(filter(None, facts)))


def described_difference(change: dict[str, Any]) -> str:
    if change["path"] == "":
        return visible(f"+ no longer archived  {json_text(change['after'])}") if "after" in change else "- archived"
    mark = "+" if "before" not in change else "-" if "after" not in change else "~"
    values = " → ".join(json_text(change[side]) for side in ("before", "after") if side in change)
    return visible(f"{mark} {change['path']}  {values}")


def row_named(change: TableChange | RowPlace) -> str:
    table = change.table_name or change.resource_name
    return f"{table} {json_text(change.key)}" if change.key else table


def described_change(change: TableChange) -> str:
    sides = [side for side in (change.before, change.after) if side is not None]
    columns = dict.fromkeys(name for side in sides for name in side if name not in (change.key or {}))
    values = ", ".join(f"{name}: {' → '.join(shortened(side.get(name)) for side in sides)}" for name in columns)
    facts = [f"{change.operation:6}", str(change.version_id or ""), row_named(change), values]
    return visible("  ".join(filter(None, facts)))
