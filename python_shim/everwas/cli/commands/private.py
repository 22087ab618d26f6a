"""`everwas private`."""

import itertools
from typing import Annotated

import typer

from everwas import Invalid, Store, connect
from everwas.cli import options as o
from everwas.cli.commands.search import print_found
from everwas.cli.confirming import SHOWN_MATCHES, DryRun, Yes, confirm
from everwas.cli.moving import moving, tell_moves, with_moves
from everwas.cli.output import as_plain, complain, print_lines, print_result, print_results, working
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
    remove_mentions: Annotated[
        bool, typer.Option("--remove-mentions", help="Take the text out of rules and notes too, without asking.")
    ] = False,
) -> None:
    """Hide the text of events that match, in the past and from now on."""
    pattern = _pattern(pattern, incognito)
    action, fate = ("skip", "deleted") if skip else ("hide", "stripped of their text")
    caveat = "If a browser's tab matches, its window loses its title too."
    if not incognito:
        caveat += " The pattern itself stays in the store and its exports."
    with writing(context.obj) as store:
        moves = tell_moves(store, "add_privacy_rule", {"pattern": pattern, "action": action}, as_json)
        mentions = store.private_mentions(pattern)
        if not as_json:
            print_lines(f"The {each.kind} {each.mention} has that text too." for each in mentions)
        told = with_moves(moves, mentions=[as_plain(each) for each in mentions])
        if dry_run or not yes:
            matched = store.add_privacy_rule(pattern, action, dry_run=True)
            if matched and not as_json:
                matches = store.search_activity(pattern, is_pattern=True, page_size=SHOWN_MATCHES)
                print_found(Clock(time_zone), list(itertools.islice(matches, SHOWN_MATCHES)))
            sentence = f"Stored events that match: {matched}. These, and all later ones, would be {fate}. {caveat}"
            if dry_run:
                print_result({"eventsMatched": matched} | told, as_json, sentence)
                return
            confirm(sentence)
        with working("Applying") as say:
            matched = store.add_privacy_rule(pattern, action, on_notice=say, on_warning=complain)
        refresh_reports(store)
        if any(each.kind not in ("category", "device") for each in mentions):
            _offer_removal(store, pattern, is_wanted=remove_mentions, may_ask=not yes, as_json=as_json)
    advice = " To clear them from the disk too, run everwas scrub." if matched else ""
    sentence = f"Saved the rule. Events {fate}: {matched}.{advice} {caveat}"
    print_result({"eventsMatched": matched} | told, as_json, sentence)


def _offer_removal(store: Store, pattern: str, *, is_wanted: bool, may_ask: bool, as_json: bool) -> None:
    if is_wanted or may_ask:
        if not as_json:
            print("Next, the text can be taken out of those rules and notes.")
        tell_moves(store, "remove_private_mentions", {"pattern": pattern}, as_json)
        if is_wanted or typer.confirm("Take it out?", err=True):
            store.remove_private_mentions(pattern)
            refresh_reports(store)
            return
    complain("Rules or notes still have that text. To take it out, run this again with --remove-mentions.")


@private.command("list", cls=o.CommandWithoutRepeats)
def list_rules(context: typer.Context, as_json: o.AsJson = False) -> None:
    """List the rules."""
    with connect(context.obj) as store:
        rules = [rule.content for rule in entities_of(store, activity_types.PRIVACY_RULES)]
    print_results(rules, as_json, ["ACTION", "PATTERN"], lambda rule: (rule.get("action"), rule.get("pattern")))


@private.command("remove", cls=o.CommandWithoutRepeats)
def remove_rule(
    context: typer.Context,
    pattern: Pattern = None,
    incognito: Incognito = False,
    as_json: o.AsJson = False,
    dry_run: DryRun = False,
) -> None:
    """Remove a rule. What it has removed stays gone."""
    pattern = _pattern(pattern, incognito)
    with moving(context.obj, "remove_privacy_rule", {"pattern": pattern}, dry_run, as_json) as (store, moves):
        removed = store.remove_privacy_rule(pattern)
    print_result(with_moves(moves, rulesRemoved=removed), as_json, "Removed the rule.")
