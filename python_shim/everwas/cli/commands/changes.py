"""`everwas changes`."""

import itertools
import sys
from typing import Annotated

import typer

from everwas import Change, connect
from everwas.cli import options as o
from everwas.cli.output import json_text, print_json, visible


def changes(
    context: typer.Context,
    after: Annotated[int, typer.Option(metavar="SEQ", help="Only what came after this seq.")] = 0,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more, until interrupted.")] = False,
    limit: o.Limit = None,
    as_json: o.AsJson = False,
) -> None:
    """List what was saved, archived, redacted, deleted or retired, in commit order."""

    def line(change: Change) -> str:
        what = json_text(change.content) if change.content is not None else change.path or ""
        return visible(f"{change.seq}  {change.kind:8}  {change.entity_id}  {what}".rstrip())

    with connect(context.obj) as store:
        for change in itertools.islice(
            store.follow_changes(after) if follow else store.changes(after, page_size=o.page_size(limit)), limit
        ):
            if as_json:
                print_json(change)
            else:
                print(line(change))
            if follow:
                sys.stdout.flush()
