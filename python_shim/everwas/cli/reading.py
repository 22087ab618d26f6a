"""Commands that read entities and the feed."""

import itertools
import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated
from uuid import UUID

import typer

from everwas import Change, Observation, TraceStep, Version, connect
from everwas.cli import options as o
from everwas.cli.clock import Clock, show_duration
from everwas.cli.output import json_text, print_json, print_results, visible
from everwas.client.calls import PAGE_SIZE

commands = typer.Typer()
_PANEL = "Reading"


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
        version = o.find_version(store, any_id)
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


@commands.command(rich_help_panel=_PANEL)
def history(context: typer.Context, any_id: o.AnyId, time_zone: o.TimeZone = None, as_json: o.AsJson = False) -> None:
    """List an entity's versions, from the first to the current one."""
    clock = Clock(time_zone)
    with connect(context.obj) as store:
        print_results(
            store.list_versions(o.find_version(store, any_id).entity_id),
            as_json,
            ["VERSION", f"RECORDED ({clock.name})", "CONTENT"],
            lambda v: (v.version_id, clock.show(v.recorded_at), json_text(v.content)),
        )


def _page_size(limit: int | None) -> int:
    return min(limit or PAGE_SIZE, PAGE_SIZE)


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
            page_size=_page_size(limit),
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
            observer_id=observer,
            page_size=_page_size(limit),
        )
        headers = [f"START ({clock.name})", "LASTED", "CONTENT VERSION", "OBSERVED"]
        print_results(itertools.islice(found, limit), as_json, headers, row)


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
                store.list_referrers(entity_id, "all" if all_versions else "current", page_size=_page_size(limit)),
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
        root = o.find_version(store, any_id).version_id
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
            store.follow_changes(after) if follow else store.changes(after, page_size=_page_size(limit)), limit
        ):
            if as_json:
                print_json(change)
            else:
                print(line(change))
            if follow:
                sys.stdout.flush()
