"""`everwas list`."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import typer

from everwas import Store, Version, connect
from everwas.cli import options as o
from everwas.cli.output import as_plain, json_text, print_json, print_table
from everwas.client import exact_json
from everwas.ui.clock import Clock

_ASKED_AT_ONCE = 25


def _bound(text: str | None) -> Any:
    """JSON, or else the text as it is."""
    try:
        return text and exact_json.loads(text)
    except (ValueError, ArithmeticError, RecursionError):
        return text


def _marked(store: Store, versions: Iterator[Version], include_archived: bool) -> Iterator[tuple[Version, bool]]:
    """Each version, and whether it is archived."""
    while some := list(itertools.islice(versions, _ASKED_AT_ONCE if include_archived else 1)):
        archived = store.archived_among(each.version_id for each in some) if include_archived else set()
        yield from ((version, version.version_id in archived) for version in some)


def _print_entities(marked: Iterable[tuple[Version, bool]], as_json: bool) -> None:
    if as_json:
        for version, is_archived in marked:
            print_json(as_plain(version) | ({"isArchived": True} if is_archived else {}))
        return
    print_table(
        ["ENTITY", "CATEGORY", "CONTENT"],
        ((v.entity_id, f"{v.category}{', archived' * is_archived}", json_text(v.content)) for v, is_archived in marked),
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
    include_archived: Annotated[bool, typer.Option("--include-archived", help="Also archived entities.")] = False,
    outdated: Annotated[
        bool, typer.Option("--outdated", help="Only those saved under an earlier Schema version.")
    ] = False,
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
            include_archived=include_archived,
            outdated=outdated,
            page_size=o.page_size(limit),
        )
        _print_entities(_marked(store, itertools.islice(found, limit), include_archived), as_json)
