"""`everwas diff`."""

from typing import Annotated, Any
from uuid import UUID

import typer

from everwas import Difference, connect
from everwas.cli import options as o
from everwas.cli.describing import described_difference
from everwas.cli.output import print_json
from everwas.ui.lookups import find_version


def _as_change(difference: Difference) -> dict[str, Any]:
    absent = {"before"} if difference.is_added else {"after"} if difference.is_removed else set()
    return {name: getattr(difference, name) for name in ("path", "before", "after") if name not in absent}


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
            print(described_difference(change))
    if not (found or as_json):
        print("The contents are equal.")
