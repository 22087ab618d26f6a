"""`everwas delete`."""

from typing import Annotated
from uuid import UUID

import typer

from everwas import Invalid, NotFound
from everwas.cli import options as o
from everwas.cli.output import print_result
from everwas.cli.waiting import writing
from everwas.ui.lookups import find_version


def delete(
    context: typer.Context,
    entity_id: Annotated[UUID, typer.Argument(metavar="ENTITY_ID")],
    as_json: o.AsJson = False,
) -> None:
    """Delete an entity with all its versions, or a deleted row's whole past, for good."""
    with writing(context.obj) as store:
        try:
            store.delete_entity(entity_id)
        except NotFound:
            owner = find_version(store, entity_id).entity_id
            raise Invalid(f"That is a version id; to delete all versions of its entity, give {owner}.") from None
    print_result({"deleted": entity_id}, as_json, f"Deleted {entity_id}.")
