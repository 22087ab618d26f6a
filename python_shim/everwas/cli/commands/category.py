"""`everwas category`."""

from pathlib import Path
from typing import Annotated, Any

import orjson
import typer

from everwas import Conflict, Invalid, connect
from everwas.activity.categories import read_categories
from everwas.cli import options as o
from everwas.cli.confirming import DryRun
from everwas.cli.moving import moving, with_moves
from everwas.cli.output import complain, print_json_text, print_result, print_results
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
        str | None, typer.Option(metavar="LIST", help="Only on these, of app,title,url,tab,domain,package,classname.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Add a rule. A category can have several."""
    tried_on = None if fields is None else fields.replace(",", " ").split()
    rule: dict[str, Any] = {"name": name, "pattern": pattern, "ignore_case": not match_case}
    rule |= {"priority": priority, "position": position, "fields": tried_on}
    with moving(context.obj, "add_category", rule, dry_run, as_json) as (store, moves):
        entity_id = store.add_category(**rule)
        spelt = store.get_entity(entity_id).content["name"]
    print_result(with_moves(moves, entityId=entity_id), as_json, f"Saved the rule {pattern} for {spelt}.")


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
def remove_category(
    context: typer.Context,
    name: Name,
    pattern: Annotated[str | None, typer.Argument(metavar="PATTERN", help="Only the rule with this pattern.")] = None,
    as_json: o.AsJson = False,
    dry_run: DryRun = False,
) -> None:
    """Remove a category's rules, or one of them. No activity is lost."""
    with moving(context.obj, "remove_category", {"name": name, "pattern": pattern}, dry_run, as_json) as (store, moves):
        removed = store.remove_category(name, pattern)
    print_result(with_moves(moves, rulesRemoved=removed), as_json, f"Rules of {name} removed: {removed}.")


@category.command("import", cls=o.CommandWithoutRepeats)
def import_categories(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Its export of categories, or its settings.json.")],
    as_json: o.AsJson = False,
    remove_others: Annotated[
        bool, typer.Option("--remove-others", help="Remove the categories that the file does not have.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Import ActivityWatch's categories. Each replaces the rules that have its name."""
    given = read_categories(file)
    if isinstance(given, dict) and (day_start := given.get("startOfDay")) not in (None, "00:00"):
        complain(f"The file's days start at {day_start}. For the same days, report with --day-start {day_start}.")
    setting = {"rules": given, "remove_others": remove_others}
    try:
        with moving(context.obj, "set_categories", setting, dry_run, as_json) as (store, moves):
            rules = store.set_categories(**setting)
    except Invalid as error:
        raise Invalid(f"{file}: {error.detail} Nothing was imported.") from error
    for rule in rules:
        if rule.problem:
            complain(f"{file}, {'always_active_pattern' if rule.name is None else rule.name}: {rule.problem}")
    names = {rule.name for rule in rules if not rule.problem}
    count = len(names - {None})
    presence = " Its always-active pattern is a presence rule now." if None in names else ""
    print_result(with_moves(moves, categories=count), as_json, f"Categories imported: {count}.{presence}")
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
        exported = store.export_categories()
    for each in exported["categories"]:
        if len({(part.get("priority"), str(part.get("fields"))) for part in each["rule"].get("parts", [])}) > 1:
            complain(
                f"The rules of {'/'.join(each['name'])} differ in priority or fields. ActivityWatch has one rule for a "
                "category, which gets the highest priority and all the fields."
            )
    text = orjson.dumps(exported, option=orjson.OPT_INDENT_2).decode()
    if file == "-":
        print_json_text(text)
    elif Path(file).is_file() and Path(file).stat().st_size and not force:
        raise Conflict(f"{file} exists. To replace it, add --force.")
    else:
        Path(file).write_text(f"{text}\n", encoding="utf-8")
