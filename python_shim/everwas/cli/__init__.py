"""The `everwas` command."""

import io
import os
import signal
import sys
from importlib import metadata
from pathlib import Path
from typing import Annotated, cast

import psycopg
import typer

from everwas import Error
from everwas.cli.commands import PANELS
from everwas.cli.options import CommandWithoutRepeats, Group
from everwas.cli.output import complain
from everwas.cli.wording import for_the_command_line
from everwas.client.errors import cause_of
from everwas.client.store_format import FORMAT_VERSION
from everwas.embedded.server import Server
from everwas.target import resolve

app = typer.Typer(cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"everwas {metadata.version('everwas')} (format {FORMAT_VERSION})")
        raise typer.Exit


def _tell_if_made(server: Server) -> None:
    if server.exists():
        complain(f"Made a new store in {server.folder}.")


@app.callback()
def _options(
    context: typer.Context,
    db: Annotated[
        str | None,
        typer.Option(
            metavar="DSN|FOLDER",
            help="A PostgreSQL DSN, or a folder for an embedded server. By default $EVERWAS_DB, then your data folder.",
        ),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version and its format.")
    ] = False,
) -> None:
    """A store for facts that change over time, inside plain PostgreSQL."""
    context.obj = db
    if isinstance(place := resolve(db), Path) and not Server(place).exists():
        context.call_on_close(lambda: _tell_if_made(Server(place)))


def _add_commands() -> None:
    for panel, commands in PANELS.items():
        for name, command in commands.items():
            if isinstance(command, typer.Typer):
                app.add_typer(command, name=name, rich_help_panel=panel)
            else:
                passed_on = {"allow_extra_args": True, "ignore_unknown_options": True} if name == "psql" else None
                app.command(name, cls=CommandWithoutRepeats, rich_help_panel=panel, context_settings=passed_on)(command)


_add_commands()


def _open_closed_streams() -> None:
    """Otherwise the next file or connection would take a closed one's number, and be read or written in its place."""
    for name, mode in [("stdin", "r"), ("stdout", "w"), ("stderr", "w")]:
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115


def main() -> None:
    has_output = sys.stdout is not None
    _open_closed_streams()
    if not has_output:
        complain("Standard output is closed; to discard it, send it to /dev/null.")
        sys.exit(1)
    # As for Ctrl-C, the driver then cancels the statement that is under way.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    # A terminal that lacks a character shows its escape.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        app(prog_name="everwas")
    except Error as error:
        complain(str(for_the_command_line(error, sys.argv[1:])))
    except psycopg.errors.InsufficientPrivilege as error:
        # What the store or its installer raises itself says what to do.
        advice = "Connect as the owner, or ask for one of the everwas roles."
        is_ours = error.diag.source_function == "exec_stmt_raise"
        complain(
            " ".join(filter(None, [error.diag.message_primary, error.diag.message_hint]))
            if is_ours
            else f"{cause_of(error)}. {advice}"
        )
    except psycopg.Error as error:
        complain(f"PostgreSQL reports: {cause_of(error)}.")
    except OverflowError:
        complain("A time is too near the year 0001 or 9999 to convert; give one further in.")
    except OSError as error:
        complain(f"{error.filename or 'The output'}: {error.strerror or error}.")
        # What is still buffered cannot be written either.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(1)
