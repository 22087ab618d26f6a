"""A web page over the store, for one person on their own machine."""

import secrets
import shlex
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from everwas import Unavailable, connect
from everwas.embedded.install import environment_for, ready_dsn
from everwas.target import Target, data_home, resolve
from everwas.ui.clock import Clock
from everwas.web import activity, changes, entity, records
from everwas.web.guard import Guard
from everwas.web.site import Site, no_such_page

_LOOPBACK, _USUAL_PORT = "127.0.0.1", 5680


def serve(
    target: Target,
    port: int | None,
    clock: Clock,
    timeout: float,
    announce: Callable[[str], None],
    editable: bool = False,
) -> None:
    """Run until interrupted. `announce` gets the address, with its key, once it can be opened."""
    connect(target).close()
    dsn, key = ready_dsn(target), secrets.token_urlsafe(24)
    site = Site(dsn, clock, timeout, _program(target), editable)
    with _listener(port) as listener, environment_for(target), site:
        parts = (activity, records, entity, changes)
        routes = [
            *(site.route(path, view, edits=True) for path, view in (activity.FORMS | changes.FORMS).items()),
            *(site.route(path, view, "POST") for path, view in (activity.WRITES | changes.WRITES).items()),
            *(site.route(path, view) for part in parts for path, view in part.VIEWS.items()),
        ]
        static = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
        pages = Starlette(routes=[*routes, static], exception_handlers={HTTPException: no_such_page})
        bound = listener.getsockname()[1]
        # An access log would hold the key, and what was searched for.
        config = uvicorn.Config(
            Guard(pages, key),
            log_level="error",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=1,
        )
        announce(f"http://{_LOOPBACK}:{bound}/?key={key}")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _program(target: Target) -> str:
    """The start of a command for this store, which works in any folder and shows no password."""
    where = resolve(target)
    if isinstance(where, str):
        shown = {name: str(given) for name, given in conninfo_to_dict(where).items() if "password" not in name}
        return f"everwas --db {shlex.quote(make_conninfo(**shown))}"
    return "everwas" if where == data_home() / "store" else f"everwas --db {shlex.quote(str(where.absolute()))}"


def _listener(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server((_LOOPBACK, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listener(0)
        raise Unavailable(f"Port {port} cannot be used ({error.strerror}); give another.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
