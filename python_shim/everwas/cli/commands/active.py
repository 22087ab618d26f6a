"""`everwas active`."""

from typing import Annotated, Any

import typer

from everwas import connect
from everwas.cli import options as o
from everwas.cli.confirming import DryRun
from everwas.cli.moving import moving, with_moves
from everwas.cli.output import print_result, print_results
from everwas.client import activity_types
from everwas.ui.lookups import entities_of

active = o.group("Count some windows, such as those of calls, though the keyboard is idle.")
Pattern = Annotated[str, typer.Argument(metavar="PATTERN", help="A regular expression for application or title.")]


@active.command("add", cls=o.CommandWithoutRepeats)
def add_rule(
    context: typer.Context,
    pattern: Pattern,
    match_case: o.MatchCase = False,
    as_json: o.AsJson = False,
    dry_run: DryRun = False,
) -> None:
    """Count the windows that match whole, in the past too."""
    rule: dict[str, Any] = {"pattern": pattern, "ignore_case": not match_case}
    with moving(context.obj, "add_presence_rule", rule, dry_run, as_json) as (store, moves):
        entity_id = store.add_presence_rule(**rule)
    print_result(with_moves(moves, entityId=entity_id), as_json, f"A window that matches {pattern} now counts whole.")


@active.command("list", cls=o.CommandWithoutRepeats)
def list_rules(context: typer.Context, as_json: o.AsJson = False) -> None:
    """List the rules."""
    with connect(context.obj) as store:
        rules = [rule.content for rule in entities_of(store, activity_types.PRESENCE_RULES)]
    print_results(
        rules,
        as_json,
        ["CASE", "PATTERN"],
        lambda rule: ("any" if rule.get("ignoreCase") else "exact", rule.get("pattern")),
    )


@active.command("remove", cls=o.CommandWithoutRepeats)
def remove_rule(context: typer.Context, pattern: Pattern, as_json: o.AsJson = False, dry_run: DryRun = False) -> None:
    """Remove a rule. No activity is lost."""
    with moving(context.obj, "remove_presence_rule", {"pattern": pattern}, dry_run, as_json) as (store, moves):
        removed = store.remove_presence_rule(pattern)
    print_result(with_moves(moves, rulesRemoved=removed), as_json, "Removed the rule.")
