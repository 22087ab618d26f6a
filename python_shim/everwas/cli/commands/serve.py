"""`everwas serve`."""

import sys
import threading
import webbrowser
from typing import Annotated

import typer

from everwas.cli import options as o
from everwas.cli.output import complain
from everwas.ui.clock import Clock


def serve(
    context: typer.Context,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="By default 5680, or else any free one.")] = None,
    timeout: Annotated[float | None, o.seconds_option("How long a question may take; 60 by default.")] = None,
    day_start: o.DayStart = o.MIDNIGHT,
    time_zone: o.TimeZone = None,
    edit: Annotated[bool, typer.Option("--edit", help="Add forms that give activity its categories.")] = False,
) -> None:
    """Show the store in a browser on this machine. Without --edit, it changes nothing."""
    # Only now, since every other command would pay for loading the web server.
    from everwas.web import serve as serve_pages

    def announce(address: str) -> None:
        print(address, flush=True)
        if sys.stdout.isatty():
            complain("Press Ctrl-C to stop.")
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    serve_pages(context.obj, port, Clock(time_zone, day_start), timeout or 60, announce, edit)
