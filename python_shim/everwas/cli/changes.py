"""Commands that show what changed."""

import itertools
import sys
from typing import Annotated, Any
from uuid import UUID

import typer

from everwas import Change, Difference, HistoryEntry, Version, connect
from everwas.cli import options as o
from everwas.cli.output import as_plain, json_text, print_json, visible
from everwas.clock import Clock
from everwas.lookups import find_version

commands = typer.Typer()
_PANEL = "Reading"


@commands.command(rich_help_panel=_PANEL)
def history(context: typer.Context, any_id: o.AnyId, time_zone: o.TimeZone = None, as_json: o.AsJson = False) -> None:
    """Show who saved each version of an entity, why, and what it changed."""
    clock = Clock(time_zone)
    with connect(context.obj) as store:
        entity_id = store.entity_id_of(any_id)
        entries = store.history(entity_id)
        versions: dict[UUID | None, Version] = {}
        if as_json and entries[0].version_id:
            versions = {version.version_id: version for version in store.list_versions(entity_id)}
    for entry in entries:
        if as_json:
            print_json(as_plain(versions.get(entry.version_id, {"entityId": entity_id})) | as_plain(entry))
        else:
            _print_entry(entry, clock)


def _print_entry(entry: HistoryEntry, clock: Clock) -> None:
    facts = [
        f"{entry.ordinal}  {entry.version_id}" if entry.version_id else "Deleted",
        f"{clock.show(entry.recorded_at)} ({clock.name})",
        entry.saved_by and f"by {entry.saved_by}",
        None if entry.context is None else json_text(entry.context),
    ]
    print(visible("  ".join(filter(None, facts))))
    for change in entry.changes or []:
        print(f"    {_described(change)}")


def _described(change: dict[str, Any]) -> str:
    mark = "+" if "before" not in change else "-" if "after" not in change else "~"
    values = " → ".join(json_text(change[side]) for side in ("before", "after") if side in change)
    return visible(f"{mark} {change['path']}  {values}")


def _as_change(difference: Difference) -> dict[str, Any]:
    absent = {"before"} if difference.is_added else {"after"} if difference.is_removed else set()
    return {name: getattr(difference, name) for name in ("path", "before", "after") if name not in absent}


@commands.command(rich_help_panel=_PANEL)
def diff(
    context: typer.Context,
    any_id: o.AnyId,
    other_id: Annotated[
        UUID | None, typer.Argument(metavar="LATER_ID", help="By default, show what ID changed.")
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """Show where the contents of two versions differ."""
    with connect(context.obj) as store:
        version = find_version(store, any_id)
        if other_id:
            found = list(map(_as_change, store.diff(version.version_id, find_version(store, other_id).version_id)))
        elif version.previous_version_id:
            found = list(map(_as_change, store.diff(version.previous_version_id, version.version_id)))
        else:
            found = store.history(version.entity_id)[0].changes or []
    for change in found:
        if as_json:
            print_json(change)
        else:
            print(_described(change))
    if not (found or as_json):
        print("The contents are equal.")


@commands.command(rich_help_panel=_PANEL)
def changes(
    context: typer.Context,
    after: Annotated[int, typer.Option(metavar="SEQ", help="Only what came after this seq.")] = 0,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more, until interrupted.")] = False,
    limit: o.Limit = None,
    as_json: o.AsJson = False,
) -> None:
    """List what was saved, deleted or retired, in commit order."""

    def line(change: Change) -> str:
        what = json_text(change.content) if change.content is not None else change.path or ""
        return visible(f"{change.seq}  {change.kind:7}  {change.entity_id}  {what}".rstrip())

    with connect(context.obj) as store:
        for change in itertools.islice(
            store.follow_changes(after) if follow else store.changes(after, page_size=o.page_size(limit)), limit
        ):
            if as_json:
                print_json(change)
            else:
                print(line(change))
            if follow:
                sys.stdout.flush()
