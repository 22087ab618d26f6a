"""`everwas psql`."""

import os
import shutil
from pathlib import Path

import typer
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from everwas import Unavailable
from everwas.cli.commands.server import open_dsn
from everwas.embedded import install
from everwas.embedded.server import Server
from everwas.target import resolve


def psql(context: typer.Context) -> None:
    """Open psql on the store. Further arguments go to psql."""
    place = resolve(context.obj)
    options = conninfo_to_dict(open_dsn(place))
    program = shutil.which("psql", path=Server(place).programs() if isinstance(place, Path) else None)
    if program is None:
        raise Unavailable("psql is not installed; install PostgreSQL's client programs.")
    # Other users can read a process's arguments.
    if password := options.pop("password", None):
        os.environ["PGPASSWORD"] = str(password)
    with install.environment_for(place):
        os.execv(program, [program, "--dbname", make_conninfo("", **options), *context.args])
