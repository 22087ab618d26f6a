"""Asking before something is removed for good."""

import sys
from typing import Annotated

import typer

from everwas import Invalid
from everwas.cli.output import visible

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")]
SHOWN_MATCHES = 5


def confirm(what: str) -> None:
    if not sys.stdin.isatty():
        raise Invalid(f"{what} There is no terminal to ask on, so nothing was removed; add --yes to go ahead.")
    typer.confirm(f"{visible(what)}\nThis cannot be undone. Go ahead?", abort=True, err=True)
