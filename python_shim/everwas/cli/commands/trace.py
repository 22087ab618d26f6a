"""`everwas trace`."""

from collections import defaultdict
from typing import Annotated
from uuid import UUID

import typer

from everwas import TraceStep, connect
from everwas.cli import options as o
from everwas.cli.output import print_json, visible
from everwas.ui.lookups import find_version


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
