"""`everwas history`."""

from uuid import UUID

import typer

from everwas import Version, connect
from everwas.cli import options as o
from everwas.cli.describing import described_difference, heading_of
from everwas.cli.output import as_plain, print_json
from everwas.ui.clock import Clock
from everwas.ui.lookups import redactions_of


def history(context: typer.Context, any_id: o.AnyId, time_zone: o.TimeZone = None, as_json: o.AsJson = False) -> None:
    """Show who saved each version of an entity or a row, why, and what it changed."""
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
            print(heading_of(f"{entry.ordinal}  {entry.version_id}" if entry.version_id else "Deleted", entry, clock))
            for change in entry.changes or []:
                print(f"    {described_difference(change)}")
    for redaction in redactions:
        print(heading_of("Redacted", redaction, clock))
