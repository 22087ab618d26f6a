"""`everwas get`."""

import typer

from everwas import connect
from everwas.cli import options as o
from everwas.cli.describing import row_named
from everwas.cli.output import as_plain, json_text, print_json, visible
from everwas.ui.clock import Clock
from everwas.ui.lookups import find_version, is_archived, is_row_id, place_of, redactions_of


def get(
    context: typer.Context,
    any_id: o.AnyId,
    as_of: o.AsOf = None,
    time_zone: o.TimeZone = None,
    as_json: o.AsJson = False,
) -> None:
    """Show an entity's or a row's current version, or one version."""
    clock = Clock(time_zone)
    with connect(context.obj) as store:
        version = find_version(store, any_id)
        if as_of:
            version = store.get_entity(version.entity_id, as_of=clock.moment(as_of), include_archived=True)
        archived = is_archived(store, version)
        redactions = [] if as_json else redactions_of(store, version.entity_id)
        row = row_named(place_of(store, version.entity_id)) if is_row_id(version.entity_id) else None
    if as_json:
        print_json(as_plain(version) | ({"isArchived": True} if archived else {}))
        return
    for label, value in [
        ("row", row),
        ("entity", version.entity_id),
        ("version", version.version_id),
        ("previous", version.previous_version_id),
        ("category", version.category),
        ("schema", version.schema_version_id),
        ("recorded", f"{clock.show(version.recorded_at)} ({clock.name})"),
        ("archived", f"yes; this version {'deleted the row' if row else 'ended the entity'}" if archived else None),
        ("redacted", f"{clock.show(redactions[-1].recorded_at)} ({clock.name})" if redactions else None),
        ("content", json_text(version.content)),
    ]:
        if value is not None:
            print(f"{label:10}{visible(str(value))}")
