"""`everwas migrate`."""

from pathlib import Path
from typing import Annotated

import psycopg
import typer

from everwas import Store, Unavailable
from everwas.cli import options as o
from everwas.cli.output import print_result, working
from everwas.client.errors import translated
from everwas.embedded import install
from everwas.embedded.server import Server
from everwas.target import resolve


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
