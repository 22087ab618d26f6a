"""Saying first which hours a command moves."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import typer

from everwas import Store
from everwas.cli.glance import UNCATEGORISED
from everwas.cli.output import as_plain, print_json, print_lines, working
from everwas.cli.refreshing import refresh_reports
from everwas.cli.waiting import writing
from everwas.client.activity_results import Move
from everwas.ui.clock import show_hours
from everwas.ui.moves import named_ends


def tell_moves(store: Store, routine: str, arguments: Mapping[str, Any], as_json: bool) -> list[Move]:
    with working("Working out what moves"):
        moves = store.preview_change(routine, arguments)
    if not as_json:
        total = sum((move.moved for move in moves), timedelta())
        print_lines([f"This moves {show_hours(total)} hours:" if moves else "This moves no hours."])
        for move in moves:
            ends = " ".join(f"{words} {name}" for words, name in named_ends(move, UNCATEGORISED))
            print_lines([f"{show_hours(move.moved):>7} {ends}"])
    return moves


def with_moves(moves: list[Move], **members: Any) -> dict[str, Any]:
    return members | {"moves": [as_plain(move) for move in moves]}


@contextmanager
def moving(
    target: str | None, routine: str, arguments: Mapping[str, Any], dry_run: bool, as_json: bool
) -> Iterator[tuple[Store, list[Move]]]:
    """The store, once the preview of that call is shown. A dry run ends the command there."""
    with writing(target) as store:
        moves = tell_moves(store, routine, arguments, as_json)
        if dry_run:
            if as_json:
                print_json(with_moves(moves))
            raise typer.Exit
        yield store, moves
        refresh_reports(store)
