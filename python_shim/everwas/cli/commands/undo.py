"""`everwas undo`."""

import functools
from typing import Annotated, Any
from uuid import UUID

import typer

from everwas import Invalid, Store, UndoneEntity
from everwas.cli import options as o
from everwas.cli.confirming import SHOWN_MATCHES, DryRun, Yes, confirm_change
from everwas.cli.describing import row_named
from everwas.cli.output import complain, print_json, print_lines, shortened
from everwas.cli.waiting import writing
from everwas.ui.lookups import is_row_id, place_of

_OUTCOMES = {
    "reverted": "reverted to before those calls",
    "archived": "archived, because those calls made them",
    "left": "left alone, because they were changed since or are not business entities",
}
_OUTCOMES_OF_ROWS = {
    "reverted": "reverted to before those changes",
    "archived": "deleted, because those changes inserted them",
    "left": "left alone",
}


def undo(
    context: typer.Context,
    context_containing: Annotated[
        Any, o.json_argument("CONTEXT", """What the calls' context contains, such as '{"job": "import-7"}'.""")
    ] = None,
    transaction: Annotated[
        str | None, typer.Option(metavar="ID", help="In place of CONTEXT: a transaction that everwas changes names.")
    ] = None,
    fill: o.Fill = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: o.AsJson = False,
) -> None:
    """Take back what was saved with some context, or what one transaction did to tracked tables."""
    if (context_containing is None) == (transaction is None):
        raise Invalid("Give either CONTEXT or --transaction.")
    with writing(context.obj) as store:
        causes: list[str] = []
        run = functools.partial(
            store.undo, context_containing, transaction_id=transaction, fill=fill, on_warning=causes.append
        )
        if not (yes or dry_run):
            planned = run(dry_run=True)
            if any(entity.outcome != "left" for entity in planned):
                confirm_change(_described(store, planned, "would be") + _first_of(causes), is_final=False)
            else:
                # Nothing was asked, so nothing that is saved meanwhile may be undone.
                dry_run = True
            causes.clear()
        undone = run(dry_run=dry_run)
        if as_json:
            for entity in undone:
                print_json(entity)
            for cause in causes:
                complain(cause)
        elif undone:
            print_lines(_described(store, undone, "would be" if dry_run else "were") + _first_of(causes))
        elif transaction:
            print("That transaction changed no row that can be taken back.")
        else:
            print("No call with such a context saved an entity that still exists.")


def _first_of(causes: list[str]) -> list[str]:
    more = len(causes) - SHOWN_MATCHES
    return causes[:SHOWN_MATCHES] + [f"For the other {more:,} causes, add --json."] * (more > 0)


def _described(store: Store, undone: list[UndoneEntity], verb: str) -> list[str]:
    lines = []
    for kind, of_rows, outcomes in [("Entities", False, _OUTCOMES), ("Rows", True, _OUTCOMES_OF_ROWS)]:
        for outcome, words in outcomes.items():
            ids = [e.entity_id for e in undone if e.outcome == outcome and is_row_id(e.entity_id) == of_rows]
            if ids:
                lines.append(f"{kind} that {verb} {words}: {len(ids):,}")
            lines += [f"  {entity_id}  {_named(store, entity_id)}" for entity_id in ids[:SHOWN_MATCHES]]
            if ids[SHOWN_MATCHES:]:
                lines.append(f"  and {len(ids) - SHOWN_MATCHES:,} more; --json lists them all")
    return lines


def _named(store: Store, entity_id: UUID) -> str:
    if is_row_id(entity_id):
        return row_named(place_of(store, entity_id))
    return shortened(store.get_entity(entity_id, include_archived=True).content)
