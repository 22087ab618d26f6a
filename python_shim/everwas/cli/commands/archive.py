"""`everwas archive`."""

from typing import Annotated
from uuid import UUID

import typer

from everwas.cli import options as o
from everwas.cli.output import print_result
from everwas.cli.waiting import writing


def archive(
    context: typer.Context,
    any_id: Annotated[UUID, typer.Argument(metavar="ID", help="An entity id, or the id of its current version.")],
    as_json: o.AsJson = False,
) -> None:
    """End an entity, and keep its history."""
    with writing(context.obj) as store:
        entity_id = store.entity_id_of(any_id)
        version = store.archive_entity(entity_id, None if any_id == entity_id else any_id)
    print_result(
        version, as_json, f"Archived {entity_id}. To bring it back: everwas revert {version.previous_version_id}"
    )
