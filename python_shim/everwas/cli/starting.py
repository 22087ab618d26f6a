"""Commands for getting started."""

import os
import shutil
import sys
import tempfile
import threading
import webbrowser
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import psycopg
import typer
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from everwas import Error, Invalid, Store, Unavailable, connect
from everwas.cli import options as o
from everwas.cli.demo import show_demo, show_week
from everwas.cli.output import complain, print_result, working
from everwas.client.errors import translated
from everwas.clock import Clock
from everwas.embedded import install
from everwas.embedded.server import Server
from everwas.target import resolve

commands = typer.Typer()
_PANEL = "Starting"


@commands.command(rich_help_panel=_PANEL)
def demo(context: typer.Context) -> None:
    """Save a made-up day and show what the store is for. Without --db, it uses a temporary store."""

    def show(target: str | Path) -> None:
        with connect(target) as store:
            show_demo(store)
        with install.environment_for(target):
            show_week(install.ready_dsn(target))

    if context.obj is not None:
        show(context.obj)
        return
    with tempfile.TemporaryDirectory(prefix="everwas-demo-") as folder:
        try:
            show(Path(folder))
        finally:
            Server(Path(folder)).stop()


@commands.command(rich_help_panel=_PANEL)
def migrate(
    context: typer.Context,
    check: Annotated[bool, typer.Option("--check", help="Change nothing, and fail if a migration is due.")] = False,
    as_json: o.AsJson = False,
) -> None:
    """Install the store in a database, or upgrade it."""
    place = resolve(context.obj)
    if not check:
        with working("Migrating"):
            install.migrate(place)
    elif isinstance(place, Path) and not Server(place).exists():
        raise Unavailable(f"There is no store in {place}; run everwas migrate.")
    with translated(), install.environment_for(place), psycopg.connect(install.started_dsn(place)) as connection:
        version = Store(connection).format_version()
    print_result({"formatVersion": version}, as_json, f"The store is up to date, at format {version}.")


def _open_dsn(place: str | Path) -> str:
    """Like `ready_dsn`, but an upgrade that fails must not shut the ways to its remedy."""
    dsn = install.started_dsn(place)
    try:
        install.ready_dsn(place)
    except (Error, psycopg.Error) as error:
        complain(f"The store is not upgraded: {error}")
    return dsn


@commands.command(rich_help_panel=_PANEL, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def psql(context: typer.Context) -> None:
    """Open psql on the store. Further arguments go to psql."""
    place = resolve(context.obj)
    options = conninfo_to_dict(_open_dsn(place))
    program = shutil.which("psql", path=Server(place).programs() if isinstance(place, Path) else None)
    if program is None:
        raise Unavailable("psql is not installed; install PostgreSQL's client programs.")
    # Other users can read a process's arguments.
    if password := options.pop("password", None):
        os.environ["PGPASSWORD"] = str(password)
    with install.environment_for(place):
        os.execv(program, [program, "--dbname", make_conninfo("", **options), *context.args])


@commands.command(rich_help_panel=_PANEL)
def serve(
    context: typer.Context,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="By default 5680, or else any free one.")] = None,
    timeout: Annotated[float | None, o.seconds_option("How long a question may take; 60 by default.")] = None,
    day_start: o.DayStart = o.MIDNIGHT,
    time_zone: o.TimeZone = None,
) -> None:
    """Show the store in a browser on this machine. It changes nothing."""
    # Only now, since every other command would pay for loading the web server.
    from everwas.web import serve as serve_pages

    def announce(address: str) -> None:
        print(address, flush=True)
        if sys.stdout.isatty():
            complain("Press Ctrl-C to stop.")
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    serve_pages(context.obj, port, Clock(time_zone, day_start), timeout or 60, announce)


class Action(StrEnum):
    start = "start"
    stop = "stop"
    status = "status"
    dsn = "dsn"


@commands.command(rich_help_panel=_PANEL)
def server(context: typer.Context, action: Action, as_json: o.AsJson = False) -> None:
    """Start or stop the embedded server, say whether it runs, or start it and print its DSN."""
    place = resolve(context.obj)
    if isinstance(place, str):
        raise Invalid("This command is for the embedded server, so the database must be a folder and not a DSN.")
    embedded = Server(place)
    if action in (Action.start, Action.dsn):
        _open_dsn(place)
    elif action == Action.stop:
        embedded.stop()
    dsn = embedded.dsn() if embedded.is_running() else None
    if not embedded.exists():
        sentence = f"There is no store in {embedded.folder}."
    elif dsn and action == Action.dsn:
        sentence = dsn
    else:
        sentence = f"The server in {embedded.folder} is {'running' if dsn else 'stopped'}."
    print_result({"folder": str(embedded.folder), "running": dsn is not None, "dsn": dsn}, as_json, sentence)
