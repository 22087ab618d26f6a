"""`everwas server`."""

from enum import StrEnum
from pathlib import Path

import psycopg
import typer

from everwas import Error, Invalid
from everwas.cli import options as o
from everwas.cli.output import complain, print_result
from everwas.embedded import install
from everwas.embedded.server import Server
from everwas.target import resolve


class Action(StrEnum):
    start = "start"
    stop = "stop"
    status = "status"
    dsn = "dsn"


def server(context: typer.Context, action: Action, as_json: o.AsJson = False) -> None:
    """Start or stop the embedded server, say whether it runs, or start it and print its DSN."""
    place = resolve(context.obj)
    if isinstance(place, str):
        raise Invalid("This command is for the embedded server, so the database must be a folder and not a DSN.")
    embedded = Server(place)
    if action in (Action.start, Action.dsn):
        open_dsn(place)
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


def open_dsn(place: str | Path) -> str:
    """Like `ready_dsn`, but an upgrade that fails must not shut the ways to its remedy."""
    dsn = install.started_dsn(place)
    try:
        install.ready_dsn(place)
    except (Error, psycopg.Error) as error:
        complain(f"The store is not upgraded: {error}")
    return dsn
