"""`everwas undo`."""

from typing import Annotated, Any

import typer

from everwas import Store, UndoneEntity
from everwas.cli import options as o
from everwas.cli.confirming import SHOWN_MATCHES, DryRun, Yes, confirm_change
from everwas.cli.output import print_json, print_lines, shortened
from everwas.cli.waiting import writing

_OUTCOMES = {
    "reverted": "reverted to before those calls",
    "archived": "archived, because those calls made them",
    "left": "left alone, because they were changed since or are not business entities",
}


def undo(
    context: typer.Context,
    context_containing: Annotated[
        Any, o.json_argument("CONTEXT", """What the calls' context contains, such as '{"job": "import-7"}'.""")
    ],
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: o.AsJson = False,
) -> None:
    """Take back what the calls with some context saved, by new versions."""
    with writing(context.obj) as store:
        if not (yes or dry_run):
            planned = store.undo(context_containing, dry_run=True)
            if any(entity.outcome != "left" for entity in planned):
                confirm_change(_described(store, planned, "would be"), is_final=False)
            else:
                # Nothing was asked, so nothing that is saved meanwhile may be undone.
                dry_run = True
        undone = store.undo(context_containing, dry_run=dry_run)
        if as_json:
            for entity in undone:
                print_json(entity)
        else:
            print_lines(_described(store, undone, "would be" if dry_run else "were"))


def _described(store: Store, undone: list[UndoneEntity], verb: str) -> list[str]:
    lines = []
    for outcome, words in _OUTCOMES.items():
        ids = [entity.entity_id for entity in undone if entity.outcome == outcome]
        if ids:
            lines.append(f"Entities that {verb} {words}: {len(ids):,}")
        for entity_id in ids[:SHOWN_MATCHES]:
            lines.append(f"  {entity_id}  {shortened(store.get_entity(entity_id, include_archived=True).content)}")
        if ids[SHOWN_MATCHES:]:
            lines.append(f"  and {len(ids) - SHOWN_MATCHES:,} more; --json lists them all")
    return lines or ["No call with such a context saved an entity that still exists."]
