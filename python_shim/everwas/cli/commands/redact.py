"""`everwas redact`."""

from collections import Counter
from typing import Annotated, Any
from uuid import UUID

import typer

from everwas.cli import options as o
from everwas.cli.confirming import DryRun, Yes, confirm_change, rehearsing
from everwas.cli.output import json_text, print_json, print_lines, shortened
from everwas.cli.waiting import writing

_SHOWN_VALUES = 20


def redact(
    context: typer.Context,
    entity_id: Annotated[UUID, typer.Argument(metavar="ENTITY_ID")],
    replacements: Annotated[
        Any,
        o.json_argument(
            "REPLACEMENTS", """Fields and their new values, such as '{"name": "erased"}'.""", may_be_array=True
        ),
    ],
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: o.AsJson = False,
) -> None:
    """Overwrite fields in every version of one entity or row, for good."""
    with writing(context.obj) as store:
        if dry_run or not yes:
            count, lines = _rehearsed(context.obj, entity_id, replacements)
        if not dry_run and (yes or count):
            if not yes:
                confirm_change(lines, is_final=True)
            count = store.redact(entity_id, replacements)
            lines = [
                f"Rewrote {count} of the versions of {entity_id}.",
                "The old values stay in the store's files until everwas scrub, and in earlier exports and backups.",
            ]
    if as_json:
        print_json({"versionsChanged": count})
    else:
        print_lines(lines)


def _rehearsed(target: str | None, entity_id: UUID, replacements: Any) -> tuple[int, list[str]]:
    """Only the store knows which replacement fits each version, so it redacts, and that is rolled back."""
    with rehearsing(target) as store:
        before = list(store.list_versions(entity_id))
        count = store.redact(entity_id, replacements)
        changes = Counter(
            f"{name}: {shortened(value)} → {shortened(new.content.get(name))}"
            for old, new in zip(before, store.list_versions(entity_id), strict=False)
            for name, value in old.content.items()
            if json_text(value) != json_text(new.content.get(name))
        )
    lines = [f"This would rewrite {count} of the versions of {entity_id}."]
    lines += [f"  {change}  (in {versions})" for change, versions in sorted(changes.items())[:_SHOWN_VALUES]]
    if len(changes) > _SHOWN_VALUES:
        lines.append(f"  and {len(changes) - _SHOWN_VALUES:,} more values")
    return count, lines
