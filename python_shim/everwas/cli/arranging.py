"""Commands that arrange activity: entries by hand, devices and categories."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from everwas import Invalid, NotFound, connect
from everwas.activity import add_entry
from everwas.activity.categories import read_categories
from everwas.cli import options as o
from everwas.cli.output import complain, print_result, print_results
from everwas.cli.waiting import writing
from everwas.clock import Clock, show_hours
from everwas.lookups import entities_of

commands = typer.Typer()
_PANEL = "Activity"
_CATEGORIES = "activity-categories"
devices = o.group(
    commands, "devices", _PANEL, "List each device's watchers and their days, or rename one.", runs_bare=True
)
category = o.group(commands, "category", _PANEL, "Sort activity into categories, by rules that apply to the past too.")

_OUTCOMES = {
    "added": "Added",
    "grown": "Lengthened",
    "shrunk": "Shortened",
    "already_there": "Already there:",
    "hidden": "Added, with its label hidden by a privacy rule:",
    "skipped": "Left out by a privacy rule:",
}
Name = Annotated[str, typer.Argument(metavar="NAME", help="Such as Work/Acme.")]


@commands.command(rich_help_panel=_PANEL)
def add(
    context: typer.Context,
    first: Annotated[str, typer.Argument(metavar="FROM", help="A local time: 14:00 today, or '2026-10-06 14:00'.")],
    last: Annotated[str, typer.Argument(metavar="TO", help="A time alone is on the day of FROM.")],
    label: Annotated[str, typer.Argument(metavar="LABEL")],
    device: Annotated[str | None, typer.Option(help="The device that it counts for.")] = None,
    time_zone: o.TimeZone = None,
    as_json: o.AsJson = False,
) -> None:
    """Add an entry by hand. The same start and label again corrects its end."""
    clock = Clock(time_zone)
    start = clock.moment_on(clock.today(), first)
    end = clock.moment_on(clock.day_of(start), last)
    if end <= start:
        raise Invalid(f"The end, {clock.show(end)}, is not after the start, {clock.show(start)}.")
    with writing(context.obj) as store:
        outcome = add_entry(store, start, end, label, device)
    length = show_hours(end - start)
    sentence = f"{_OUTCOMES[outcome]} {label}, {length} hours from {clock.show(start, '%Y-%m-%d %H:%M')}."
    print_result({"outcome": outcome}, as_json, sentence)


@devices.callback(invoke_without_command=True)
def list_devices(context: typer.Context, time_zone: o.TimeZone = None, as_json: o.AsJson = False) -> None:
    if context.invoked_subcommand is None:
        clock = Clock(time_zone)
        with connect(context.obj) as store:
            print_results(
                store.activity_observers(),
                as_json,
                ["DEVICE", "FIRST", "LAST", "TYPE", "BUCKET"],
                lambda w: (
                    w.device,
                    *(at and clock.show_day(at) for at in (w.first_at, w.last_at)),
                    w.resource_name,
                    w.bucket,
                ),
            )


@devices.command(cls=o.CommandWithoutRepeats)
def rename(
    context: typer.Context,
    old: Annotated[str, typer.Argument(metavar="OLD")],
    new: Annotated[str, typer.Argument(metavar="NEW")],
    bucket: Annotated[str | None, typer.Option(help="Only the watcher of this bucket.")] = None,
    as_json: o.AsJson = False,
) -> None:
    """Rename a device, or join its history to another's. Later imports follow."""
    with writing(context.obj) as store:
        moved = store.rename_device(old, new, bucket)
    print_result({"watchersMoved": moved}, as_json, f"Watchers moved from {old} to {new}: {moved}.")


@category.command("add", cls=o.CommandWithoutRepeats)
def add_category(
    context: typer.Context,
    name: Name,
    pattern: Annotated[
        str, typer.Argument(metavar="PATTERN", help="A regular expression for application, title or URL.")
    ],
    match_case: Annotated[bool, typer.Option("--match-case", help="Tell upper case from lower.")] = False,
    as_json: o.AsJson = False,
) -> None:
    """Add a rule. A category can have several."""
    with writing(context.obj) as store:
        entity_id = store.add_category(name, pattern, not match_case)
    print_result({"entityId": entity_id}, as_json, f"What matches {pattern} now counts as {name}.")


@category.command("list", cls=o.CommandWithoutRepeats)
def list_categories(context: typer.Context, as_json: o.AsJson = False) -> None:
    """List the rules."""
    with connect(context.obj) as store:
        rules = sorted(
            (rule.content for rule in entities_of(store, _CATEGORIES)), key=lambda rule: str(rule.get("name"))
        )
    print_results(
        rules,
        as_json,
        ["NAME", "CASE", "PATTERN"],
        lambda rule: (rule.get("name"), "any" if rule.get("ignoreCase") else "exact", rule.get("pattern")),
    )


@category.command("remove", cls=o.CommandWithoutRepeats)
def remove_category(context: typer.Context, name: Name, as_json: o.AsJson = False) -> None:
    """Remove a category's rules. No activity is lost."""
    with writing(context.obj) as store:
        rules = [rule for rule in entities_of(store, _CATEGORIES) if rule.content.get("name") == name]
        if not rules:
            raise NotFound(f"There is no category {name!r}; see everwas category list.")
        for rule in rules:
            store.delete_entity(rule.entity_id)
    print_result({"rulesRemoved": len(rules)}, as_json, f"Removed {name}.")


@category.command("import", cls=o.CommandWithoutRepeats)
def import_categories(
    context: typer.Context, file: Annotated[Path, typer.Argument(metavar="FILE")], as_json: o.AsJson = False
) -> None:
    """Import ActivityWatch's categories. Each replaces the rules that have its name."""
    imported, has_failed = 0, False
    by_name = itertools.groupby(sorted(read_categories(file)), lambda rule: rule.name)
    with writing(context.obj) as store:
        stored = entities_of(store, _CATEGORIES)
        for name, rules in by_name:
            try:
                kept = {store.add_category(*rule) for rule in rules}
            except Invalid as error:
                complain(f"{file}, {name}: {error.detail}")
                has_failed = True
                continue
            imported += 1
            for old in stored:
                if old.content.get("name") == name and old.entity_id not in kept:
                    store.delete_entity(old.entity_id)
    print_result({"categories": imported}, as_json, f"Categories imported: {imported}.")
    if has_failed:
        raise typer.Exit(1)
