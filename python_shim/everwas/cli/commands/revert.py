"""`everwas revert`."""

from typing import Annotated
from uuid import UUID

import typer

from everwas import Invalid
from everwas.cli import options as o
from everwas.cli.describing import row_named
from everwas.cli.output import print_result
from everwas.cli.waiting import writing
from everwas.ui.lookups import is_archived, is_row_id, place_of


def revert(
    context: typer.Context,
    version_id: Annotated[UUID, typer.Argument(metavar="VERSION_ID", help="The version to go back to.")],
    fill: o.Fill = None,
    as_json: o.AsJson = False,
) -> None:
    """Save an earlier version's content again, as its entity's next version, or write it to its row."""
    with writing(context.obj) as store:
        if store.entity_id_of(version_id) == version_id:
            raise Invalid(f"That is an entity id; choose one of its versions from everwas history {version_id}.")
        version = store.revert_entity(version_id, fill=fill)
        if is_row_id(version.entity_id):
            subject, ended = f"row {row_named(place_of(store, version.entity_id))}", "is deleted by"
        else:
            subject, ended = f"entity {version.entity_id}", "is archived by"
        state = ended if is_archived(store, version) else "has that content again, in"
    print_result(version, as_json, f"The {subject} {state} the version {version.version_id}.")
