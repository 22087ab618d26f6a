"""`everwas private`."""

import itertools
from typing import Annotated

import typer

from everwas import Invalid, connect
from everwas.cli import options as o
from everwas.cli.commands.search import print_found
from everwas.cli.confirming import SHOWN_MATCHES, DryRun, Yes, confirm
from everwas.cli.output import complain, print_result, print_results, working
from everwas.cli.refreshing import refresh_reports
from everwas.cli.waiting import writing
from everwas.client import activity_types
from everwas.ui.clock import Clock
from everwas.ui.lookups import entities_of

private = o.group("Keep activity that matches a pattern out of the store.")

Pattern = Annotated[str | None, typer.Argument(metavar="PATTERN", help="A regular expression, matched in any case.")]
Incognito = Annotated[bool, typer.Option("--incognito", help="In place of a pattern: every private tab.")]


def _pattern(given: str | None, incognito: bool) -> str:
    if (given is not None) == incognito:
        raise Invalid("Give either a PATTERN or --incognito.")
    return activity_types.INCOGNITO if given is None else given


@private.command("add", cls=o.CommandWithoutRepeats)
def add_rule(
    context: typer.Context,
    pattern: Pattern = None,
    incognito: Incognito = False,
    skip: Annotated[
        bool, typer.Option("--skip", help="Keep nothing of such events, and only the times of a tab.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    time_zone: o.TimeZone = None,
    as_json: o.AsJson = False,
) -> None:
    """Hide the text of events that match, in the past and from now on."""
    pattern = _pattern(pattern, incognito)
    action, fate = (
        ("skip", "deleted")
        if skip
        else ("hide", "stripped of their text, and of any category or call that rests on it")
    )
    caveat = "If a browser's tab matches, its window loses its title too."
    if not incognito:
        caveat += " The pattern itself stays in the store and its exports."
    with writing(context.obj) as store:
        if dry_run or not yes:
            matched = store.add_privacy_rule(pattern, action, dry_run=True)
            if matched and not as_json:
                matches = store.search_activity(pattern, is_pattern=True, page_size=SHOWN_MATCHES)
                print_found(Clock(time_zone), list(itertools.islice(matches, SHOWN_MATCHES)))
            sentence = f"Stored events that match: {matched}. These, and all later ones, would be {fate}. {caveat}"
            if dry_run:
                print_result({"eventsMatched": matched}, as_json, sentence)
                return
            confirm(sentence)
        with working("Applying") as say:
            matched = store.add_privacy_rule(pattern, action, on_notice=say, on_warning=complain)
        refresh_reports(store)
    advice = " To clear them from the disk too, run everwas scrub." if matched else ""
    print_result({"eventsMatched": matched}, as_json, f"Saved the rule. Events {fate}: {matched}.{advice} {caveat}")


@private.command("list", cls=o.CommandWithoutRepeats)
def list_rules(context: typer.Context, as_json: o.AsJson = False) -> None:
    """List the rules."""
    with connect(context.obj) as store:
        rules = [rule.content for rule in entities_of(store, activity_types.PRIVACY_RULES)]
    print_results(rules, as_json, ["ACTION", "PATTERN"], lambda rule: (rule.get("action"), rule.get("pattern")))


@private.command("remove", cls=o.CommandWithoutRepeats)
def remove_rule(
    context: typer.Context, pattern: Pattern = None, incognito: Incognito = False, as_json: o.AsJson = False
) -> None:
    """Remove a rule. What it has removed stays gone."""
    pattern = _pattern(pattern, incognito)
    with writing(context.obj) as store:
        removed = store.remove_privacy_rule(pattern)
    print_result({"rulesRemoved": removed}, as_json, "Removed the rule.")
