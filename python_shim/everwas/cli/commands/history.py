"""`everwas history`."""

from typing import Any
from uuid import UUID

import typer

from everwas import AuditEntry, HistoryEntry, Version, connect
from everwas.cli import options as o
from everwas.cli.output import as_plain, json_text, print_json, visible
from everwas.ui.clock import Clock
from everwas.ui.lookups import redactions_of


def history(context: typer.Context, any_id: o.AnyId, time_zone: o.TimeZone = None, as_json: o.AsJson = False) -> None:
    """Show who saved each version of an entity, why, and what it changed."""
    clock = Clock(time_zone)
    with connect(context.obj) as store:
        entity_id = store.entity_id_of(any_id)
        entries = store.history(entity_id)
        versions: dict[UUID | None, Version] = {}
        if as_json and entries[0].version_id:
            versions = {version.version_id: version for version in store.list_versions(entity_id)}
        redactions = [] if as_json else redactions_of(store, entity_id)
    for entry in entries:
        if as_json:
            print_json(as_plain(versions.get(entry.version_id, {"entityId": entity_id})) | as_plain(entry))
        else:
            _print_heading(f"{entry.ordinal}  {entry.version_id}" if entry.version_id else "Deleted", entry, clock)
            for change in entry.changes or []:
                print(f"    {described(change)}")
    for redaction in redactions:
        _print_heading("Redacted", redaction, clock)


def _print_heading(what: str, entry: HistoryEntry | AuditEntry, clock: Clock) -> None:
    facts = [
        what,
        f"{clock.show(entry.recorded_at)} ({clock.name})",
        entry.saved_by and f"by {entry.saved_by}",
        None if entry.context is None else json_text(entry.context),
    ]
    print(visible("  ".join(filter(None, facts))))


def described(change: dict[str, Any]) -> str:
    if change["path"] == "":
        return visible(f"+ no longer archived  {json_text(change['after'])}") if "after" in change else "- archived"
    mark = "+" if "before" not in change else "-" if "after" not in change else "~"
    values = " → ".join(json_text(change[side]) for side in ("before", "after") if side in change)
    return visible(f"{mark} {change['path']}  {values}")
