"""Commands that remove things for good."""

import functools
import sys
from typing import Annotated
from uuid import UUID

import typer

from everwas import Forgotten, Invalid, NotFound
from everwas.cli import options as o
from everwas.cli.clock import Clock
from everwas.cli.output import complain, print_result, visible, working
from everwas.cli.waiting import writing

commands = typer.Typer()
_PANEL = "Removing"

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")]


def _confirm(what: str) -> None:
    if not sys.stdin.isatty():
        raise Invalid(f"{what} There is no terminal to ask on, so nothing was removed; add --yes to go ahead.")
    typer.confirm(f"{visible(what)}\nThis cannot be undone. Go ahead?", abort=True, err=True)


@commands.command(rich_help_panel=_PANEL)
def delete(
    context: typer.Context,
    entity_id: Annotated[UUID, typer.Argument(metavar="ENTITY_ID")],
    as_json: o.AsJson = False,
) -> None:
    """Delete an entity with all its versions, for good."""
    with writing(context.obj) as store:
        try:
            store.delete_entity(entity_id)
        except NotFound:
            owner = o.find_version(store, entity_id).entity_id
            raise Invalid(f"That is a version id; to delete all versions of its entity, give {owner}.") from None
    print_result({"deleted": entity_id}, as_json, f"Deleted {entity_id}.")


@commands.command(rich_help_panel=_PANEL)
def forget(
    context: typer.Context,
    first: o.From,
    last: o.To = None,
    resource_name: o.OfType = None,
    containing: o.Containing = None,
    matching: o.Matching = None,
    referring_to: o.ReferringTo = None,
    observer: o.Observer = None,
    time_zone: o.TimeZone = None,
    batch_size: o.BatchSize = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: o.AsJson = False,
) -> None:
    """Delete the observations in a range of time, and the contents that nothing else refers to."""
    clock = Clock(time_zone)
    start, end = clock.range_to_delete(first, last)

    def described(verb: str, counts: Forgotten) -> str:
        return (
            f"{verb} {counts.observations_deleted} observations and {counts.contents_deleted} contents from "
            f"{clock.show_range(start, end)}, keeping {counts.contents_kept} contents that something else refers to."
        )

    with writing(context.obj) as store:
        run = functools.partial(
            store.forget,
            start,
            end,
            resource_name,
            containing=containing,
            matching=matching,
            referring_to=referring_to,
            observer_id=observer,
            batch_size=batch_size,
        )
        if not (yes or dry_run):
            _confirm(described("This would delete", run(dry_run=True)))
        with working("Forgetting") as say:
            counts = run(dry_run=dry_run, on_notice=say, on_warning=complain)
    print_result(counts, as_json, described("This would delete" if dry_run else "Deleted", counts))


@commands.command("retire-field", rich_help_panel=_PANEL)
def retire_field(
    context: typer.Context,
    resource_name: o.TypeName,
    path: Annotated[str, typer.Argument(metavar="POINTER", help="The field, such as /title or '/tabs/*/title'.")],
    batch_size: o.BatchSize = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: o.AsJson = False,
) -> None:
    """Remove one field from a type's whole history, and from all that arrives later."""

    def described(verb: str, count: int) -> str:
        return f"{verb} {path} from {count} versions of {resource_name}, and from all that arrive later."

    with writing(context.obj) as store:
        run = functools.partial(store.retire_field, resource_name, path, batch_size=batch_size)
        if not (yes or dry_run):
            _confirm(described("This would remove", run(dry_run=True)))
        with working("Retiring") as say:
            count = run(dry_run=dry_run, on_notice=say)
    print_result({"versionsChanged": count}, as_json, described("This would remove" if dry_run else "Removed", count))
