"""Asking before something is removed or changed."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import psycopg
import typer

from everwas import Invalid, Store
from everwas.cli.output import visible
from everwas.client.errors import translated
from everwas.client.running import OWN_CONNECTION
from everwas.embedded.install import environment_for, ready_dsn
from everwas.target import Target

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would happen.")]
SHOWN_MATCHES = 5


def confirm(what: str) -> None:
    if not sys.stdin.isatty():
        raise Invalid(f"{what} There is no terminal to ask on, so nothing was removed; add --yes to go ahead.")
    typer.confirm(f"{visible(what)}\nThis cannot be undone. Go ahead?", abort=True, err=True)


def confirm_change(lines: Sequence[str], *, is_final: bool) -> None:
    print(*map(visible, lines), sep="\n", file=sys.stderr)
    if not sys.stdin.isatty():
        raise Invalid("There is no terminal to ask on, so nothing was changed; add --yes to go ahead.")
    typer.confirm("This cannot be undone. Go ahead?" if is_final else "Go ahead?", abort=True, err=True)


@contextmanager
def connected(target: Target) -> Iterator[psycopg.Connection[Any]]:
    """A connection in autocommit, for a command that makes transactions of its own."""
    dsn = ready_dsn(target)
    with translated(), environment_for(target), psycopg.connect(dsn, **OWN_CONNECTION) as connection:
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        yield connection


@contextmanager
def rehearsing(target: Target) -> Iterator[Store]:
    """The store in a transaction that is rolled back, to learn what a call without a dry run would do."""
    with connected(target) as connection, connection.transaction(force_rollback=True):
        yield Store(connection)
