"""Commands that read entities."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Any
from uuid import UUID

import typer

from everwas import Observation, TraceStep, Version, connect
from everwas.cli import hints
from everwas.cli import options as o
from everwas.cli.output import json_text, print_json, print_results, visible
from everwas.client import exact_json
from everwas.clock import Clock, show_duration
from everwas.lookups import find_version

commands = typer.Typer()
_PANEL = "Reading"

Descending = Annotated[bool, typer.Option("--descending", help="In reverse order.")]


@commands.command(rich_help_panel=_PANEL)
def get(
    context: typer.Context,
    any_id: o.AnyId,
    as_of: o.AsOf = None,
    time_zone: o.TimeZone = None,
    as_json: o.AsJson = False,
) -> None:
    """Show an entity's current version, or one version."""
    clock = Clock(time_zone)
    with connect(context.obj) as store:
        version = find_version(store, any_id)
        if as_of:
            version = store.get_entity(version.entity_id, as_of=clock.moment(as_of))
    if as_json:
        print_json(version)
        return
    for label, value in [
        ("entity", version.entity_id),
        ("version", version.version_id),
        ("previous", version.previous_version_id),
        ("category", version.category),
        ("schema", version.schema_version_id),
        ("recorded", f"{clock.show(version.recorded_at)} ({clock.name})"),
        ("content", json_text(version.content)),
    ]:
        if value is not None:
            print(f"{label:10}{visible(str(value))}")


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


@commands.command("list", rich_help_panel=_PANEL)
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
    descending: Descending = False,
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


@commands.command(rich_help_panel=_PANEL)
def observations(
    context: typer.Context,
    first: o.From = "today",
    last: o.To = None,
    resource_name: o.OfType = None,
    containing: o.Containing = None,
    matching: o.Matching = None,
    referring_to: o.ReferringTo = None,
    observer: o.Observer = None,
    as_of: o.AsOf = None,
    time_zone: o.TimeZone = None,
    descending: Descending = False,
    limit: o.Limit = None,
    as_json: o.AsJson = False,
) -> None:
    """List what was observed in a range of time."""
    clock = Clock(time_zone)
    start, end = clock.range(first, last)

    def row(observation: Observation) -> tuple[object, ...]:
        began, ended = observation.fact_range.lower, observation.fact_range.upper
        assert began and ended
        seen = "(deleted)" if observation.observed is None else json_text(observation.observed)
        return clock.show(began), show_duration(ended - began), observation.content["contentVersionId"], seen

    with connect(context.obj) as store:
        found = store.list_observations(
            start,
            end,
            resource_name,
            as_of=clock.optional_moment(as_of),
            containing=containing,
            matching=matching,
            referring_to=referring_to,
            observer_ids=hints.observers_named(store, observer),
            descending=descending,
            page_size=o.page_size(limit),
        )
        headers = [f"START ({clock.name})", "LASTED", "CONTENT VERSION", "OBSERVED"]
        rows = itertools.islice(found, limit)
        head = list(itertools.islice(rows, 1))
        print_results(itertools.chain(head, rows), as_json, headers, row)
        if not head:
            hints.tell_where_observations_are(store, clock, resource_name)


@commands.command(rich_help_panel=_PANEL)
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


@commands.command(rich_help_panel=_PANEL)
def trace(
    context: typer.Context,
    any_id: o.AnyId,
    depth: Annotated[int, typer.Option(help="How many references deep to go.")] = 10,
    as_json: o.AsJson = False,
) -> None:
    """Show, as a tree, what a version rests on."""
    with connect(context.obj) as store:
        root = find_version(store, any_id).version_id
        steps = store.trace(root, depth)
    if as_json:
        for step in steps:
            print_json(step)
    else:
        _print_tree(root, steps)


def _print_tree(root: UUID, steps: list[TraceStep]) -> None:
    branches: dict[UUID, list[TraceStep]] = defaultdict(list)
    for step in steps:
        branches[step.version_id].append(step)
    drawn = set()
    print(root)
    pending = [("", branches[root][::-1])]
    while pending:
        indent, siblings = pending[-1]
        if not siblings:
            pending.pop()
            continue
        step = siblings.pop()
        target, below = step.target_version_id, branches[step.target_version_id]
        # A version's references are drawn once, where it is nearest to the root.
        is_drawn_here = bool(below) and below[0].depth == step.depth + 1 and target not in drawn
        note = " (deleted)" if step.deleted else " (shown elsewhere)" if below and not is_drawn_here else ""
        print(f"{indent}{'├─' if siblings else '└─'} {visible(step.path)}  {target}{note}")
        if is_drawn_here:
            drawn.add(target)
            pending.append((indent + ("│  " if siblings else "   "), below[::-1]))
