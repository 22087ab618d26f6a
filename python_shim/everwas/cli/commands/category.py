"""`everwas category`."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from everwas import Invalid, NotFound, connect
from everwas.activity.categories import read_categories
from everwas.cli import options as o
from everwas.cli.output import complain, print_result, print_results
from everwas.cli.waiting import writing
from everwas.client import activity_types
from everwas.ui.lookups import entities_of

category = o.group("Sort activity into categories, by rules that apply to the past too.")
Name = Annotated[str, typer.Argument(metavar="NAME", help="Such as Work/Acme.")]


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
            (rule.content for rule in entities_of(store, activity_types.CATEGORIES)),
            key=lambda rule: str(rule.get("name")),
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
        rules = [rule for rule in entities_of(store, activity_types.CATEGORIES) if rule.content.get("name") == name]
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
        stored = entities_of(store, activity_types.CATEGORIES)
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
