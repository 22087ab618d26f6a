"""`everwas category`."""

from pathlib import Path
from typing import Annotated

import orjson
import typer

from everwas import Conflict, Invalid, connect
from everwas.activity.categories import read_categories
from everwas.cli import options as o
from everwas.cli.output import complain, print_json_text, print_result, print_results
from everwas.cli.refreshing import refresh_reports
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
    match_case: o.MatchCase = False,
    as_json: o.AsJson = False,
    priority: Annotated[
        int | None, typer.Option(min=-(10**9), max=10**9, metavar="N", help="The highest wins; 10 for each level.")
    ] = None,
    position: Annotated[
        int | None, typer.Option(min=-(10**9), max=10**9, metavar="N", help="Of equal priority, the highest wins.")
    ] = None,
    fields: Annotated[
        str | None, typer.Option(metavar="LIST", help="Try it only on these, of app,title,url,tab,domain.")
    ] = None,
) -> None:
    """Add a rule. A category can have several."""
    tried_on = None if fields is None else fields.replace(",", " ").split()
    with writing(context.obj) as store:
        entity_id = store.add_category(
            name, pattern, not match_case, priority=priority, position=position, fields=tried_on
        )
        refresh_reports(store)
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
        ["NAME", "PRIORITY", "POSITION", "FIELDS", "CASE", "PATTERN"],
        lambda rule: (
            rule.get("name"),
            rule.get("priority"),
            rule.get("position"),
            ",".join(rule.get("fields", [])),
            "any" if rule.get("ignoreCase") else "exact",
            rule.get("pattern"),
        ),
    )


@category.command("remove", cls=o.CommandWithoutRepeats)
def remove_category(context: typer.Context, name: Name, as_json: o.AsJson = False) -> None:
    """Remove a category's rules. No activity is lost."""
    with writing(context.obj) as store:
        removed = store.remove_category(name)
        refresh_reports(store)
    print_result({"rulesRemoved": removed}, as_json, f"Removed {name}.")


@category.command("import", cls=o.CommandWithoutRepeats)
def import_categories(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Its export of categories, or its settings.json.")],
    as_json: o.AsJson = False,
    remove_others: Annotated[
        bool, typer.Option("--remove-others", help="Remove the categories that the file does not have.")
    ] = False,
) -> None:
    """Import ActivityWatch's categories. Each replaces the rules that have its name."""
    given = read_categories(file)
    with writing(context.obj) as store:
        try:
            rules = store.set_categories(given, remove_others=remove_others)
        except Invalid as error:
            raise Invalid(f"{file}: {error.detail} Nothing was imported.") from error
        refresh_reports(store)
    for rule in rules:
        if rule.problem:
            complain(f"{file}, {'always_active_pattern' if rule.name is None else rule.name}: {rule.problem}")
    names = {rule.name for rule in rules if not rule.problem}
    count = len(names - {None})
    presence = " Its always-active pattern is a presence rule now." if None in names else ""
    print_result({"categories": count}, as_json, f"Categories imported: {count}.{presence}")
    if any(rule.problem for rule in rules):
        raise typer.Exit(1)


@category.command("export", cls=o.CommandWithoutRepeats)
def export_categories(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="By default, standard output.")] = "-",
    force: Annotated[bool, typer.Option("--force", help="Replace FILE.")] = False,
) -> None:
    """Write the rules as ActivityWatch exports its categories."""
    with connect(context.obj) as store:
        text = orjson.dumps(store.export_categories(), option=orjson.OPT_INDENT_2).decode()
    if file == "-":
        print_json_text(text)
    elif Path(file).is_file() and Path(file).stat().st_size and not force:
        raise Conflict(f"{file} exists. To replace it, add --force.")
    else:
        Path(file).write_text(f"{text}\n", encoding="utf-8")
