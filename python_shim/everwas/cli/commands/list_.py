"""`everwas list`."""

import itertools
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from everwas import Version, connect
from everwas.cli import options as o
from everwas.cli.output import json_text, print_results
from everwas.client import exact_json
from everwas.ui.clock import Clock


def _bound(text: str | None) -> Any:
    """JSON, or else the text as it is."""
    try:
        return text and exact_json.loads(text)
    except (ValueError, ArithmeticError, RecursionError):
        return text


def _print_entities(versions: Iterable[Version], as_json: bool) -> None:
    print_results(
        versions, as_json, ["ENTITY", "CATEGORY", "CONTENT"], lambda v: (v.entity_id, v.category, json_text(v.content))
    )


def list_entities(
    context: typer.Context,
    resource_name: o.OfType = None,
    category: Annotated[str | None, typer.Option(help="entity_schema, business, observation or input_set.")] = None,
    containing: o.Containing = None,
    matching: o.Matching = None,
    referring_to: o.ReferringTo = None,
    as_of: o.AsOf = None,
    time_zone: o.TimeZone = None,
    order_by: Annotated[str | None, typer.Option(metavar="FIELD", help="Sort one type by this field.")] = None,
    descending: o.Descending = False,
    at_least: Annotated[
        str | None, typer.Option(metavar="VALUE", help="Only where that field is this or more.")
    ] = None,
    below: Annotated[str | None, typer.Option(metavar="VALUE", help="Only where that field is less.")] = None,
    limit: o.Limit = None,
    as_json: o.AsJson = False,
) -> None:
    """List entities by their current versions."""
    then = Clock(time_zone).optional_moment(as_of)
    with connect(context.obj) as store:
        found = store.list_entities(
            category,
            resource_name,
            as_of=then,
            containing=containing,
            matching=matching,
            referring_to=referring_to,
            order_by=order_by,
            descending=descending,
            at_least=_bound(at_least),
            below=_bound(below),
            page_size=o.page_size(limit),
        )
        _print_entities(itertools.islice(found, limit), as_json)
