"""`everwas referrers`."""

import itertools
from typing import Annotated

import typer

from everwas import connect
from everwas.cli import options as o
from everwas.cli.output import json_text, print_results


def referrers(
    context: typer.Context,
    any_id: o.AnyId,
    all_versions: Annotated[bool, typer.Option("--all", help="Include referrers' older versions.")] = False,
    limit: o.Limit = None,
    as_json: o.AsJson = False,
) -> None:
    """List what refers to any version of an entity."""
    with connect(context.obj) as store:
        entity_id = store.entity_id_of(any_id)
        print_results(
            itertools.islice(
                store.list_referrers(entity_id, "all" if all_versions else "current", page_size=o.page_size(limit)),
                limit,
            ),
            as_json,
            ["ENTITY", "CATEGORY", "AT", "CONTENT"],
            lambda r: (r.entity_id, r.category, " ".join(ref.path for ref in r.refs), json_text(r.content)),
        )
