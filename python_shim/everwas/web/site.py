"""Answering a request: a transaction, a view, and a plain page for whatever goes wrong."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlencode

import psycopg
from psycopg import sql
from psycopg_pool import ConnectionPool
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from everwas import Error, Store, Unavailable
from everwas.client import adapters
from everwas.client.errors import cause_of
from everwas.ui.clock import Clock
from everwas.web.downloads import Download
from everwas.web.refresher import Refresher
from everwas.web.showing import TEMPLATES

_CONNECTIONS, _CONNECTING_SECONDS = 16, 3
# Compiling a query takes longer than most of these do.
_SETTINGS = "SELECT set_config('statement_timeout', %s, true), set_config('jit', 'off', true)"


@dataclass(frozen=True)
class Visit:
    request: Request
    store: Store
    clock: Clock
    connection: psycopg.Connection[Any]
    """The store's own, for reading the public tables."""
    program: str
    """How a command for this store begins."""
    editable: bool

    def asked(self, name: str) -> str | None:
        return self.request.query_params.get(name) or None

    def rows(self, query: sql.SQL | sql.Composed) -> list[tuple[Any, ...]]:
        with self.connection.cursor(binary=True) as cursor:
            adapters.register(cursor.adapters, decimals=True)
            return cursor.execute(query).fetchall()

    def link(self, path: str | None = None, **changes: object) -> str:
        """This address with some changes, from its first page. None removes a parameter."""
        given = self.request.query_params
        query = {**{name: given.getlist(name) for name in given}, "after": None, **changes}
        written = urlencode({name: value for name, value in query.items() if value is not None}, doseq=True)
        return f"{path or self.request.url.path}{written and '?'}{written}"

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        shared = {"clock": self.clock, "link": self.link, "asked": self.asked, "program": self.program}
        return _page(self.request, template, status, **shared, editable=self.editable, **values)


def csv_file(name: str, lines: Iterable[str]) -> Response:
    """The lines are read while the file is sent, and still in the request's transaction."""
    return Download(name, lines)


def _page(request: Request, template: str, status: int, **values: Any) -> Response:
    frame = "bare.html" if "x-panel" in request.headers else "frame.html"
    return HTMLResponse(TEMPLATES.get_template(template).render(frame=frame, path=request.url.path, **values), status)


def _problem(request: Request, status: int, heading: str, detail: str) -> Response:
    return _page(request, "problem.html", status, heading=heading, detail=detail)


def no_such_page(request: Request, error: Exception) -> Response:
    return _problem(request, getattr(error, "status_code", 404), "No such page", "There is nothing at this address.")


class Site:
    def __init__(self, dsn: str, clock: Clock, timeout: float, program: str, editable: bool) -> None:
        self._clock, self._timeout, self._program, self._editable = clock, timeout, program, editable
        # A page says that the database is down, and the pool need not say so too.
        logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
        self._pool = ConnectionPool(
            dsn,
            open=False,
            min_size=0,
            max_size=_CONNECTIONS,
            timeout=_CONNECTING_SECONDS,
            reconnect_timeout=0,
            check=ConnectionPool.check_connection,
            kwargs={"prepare_threshold": None, "client_encoding": "UTF8"},
        )
        self._busy: set[psycopg.Connection[Any]] = set()
        self._refresher = Refresher(dsn)

    def __enter__(self) -> Self:
        self._pool.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._refresher.stop()
        for connection in list(self._busy):
            connection.cancel_safe()
        self._pool.close()

    def route(self, path: str, view: Callable[..., Response], method: str = "GET", *, edits: bool = False) -> Route:
        """Only a POST can commit. What `edits` may preview a change, and is refused unless the site is editable."""
        writes = method == "POST"

        def answer(request: Request) -> Response:
            if (edits or writes) and not self._editable:
                return _problem(request, 403, "This page only reads", "To change anything, start it with --edit.")
            try:
                return self._run(view, request, writes, edits)
            except (Error, psycopg.Error, OverflowError, ValueError) as error:
                return _problem(request, *self._explained(error, writes))

        return Route(path, answer, methods=[method])

    def _run(self, view: Callable[..., Response], request: Request, writes: bool, edits: bool) -> Response:
        with ExitStack() as transaction:
            connection = transaction.enter_context(self._transaction(writes or edits))
            if edits:
                transaction.callback(connection.rollback)
            visit = Visit(
                request, Store(connection, decimals=True), self._clock, connection, self._program, self._editable
            )
            response = view(visit, **request.path_params)
            if isinstance(response, Download):
                response.held.push(transaction.pop_all())
        if writes:
            self._refresher.start()
        return response

    @contextmanager
    def _transaction(self, writes: bool) -> Iterator[psycopg.Connection[Any]]:
        with self._pool.connection() as connection:
            self._busy.add(connection)
            try:
                mode = "READ COMMITTED" if writes else "REPEATABLE READ, READ ONLY"
                connection.execute(f"SET TRANSACTION ISOLATION LEVEL {mode}")
                connection.execute(_SETTINGS, [str(math.ceil(1000 * self._timeout))])
                yield connection
            finally:
                self._busy.discard(connection)

    def _explained(self, error: Exception, writes: bool) -> tuple[int, str, str]:
        heading = "Nothing was changed" if writes else "That cannot be shown"
        if any(isinstance(each, psycopg.errors.QueryCanceled) for each in (error, error.__cause__)):
            advice = "Ask for less, or start everwas serve with a longer --timeout."
            return 504, "That took too long", f"The question got no answer within {self._timeout:g} seconds. {advice}"
        if isinstance(error, psycopg.OperationalError) or (isinstance(error, Unavailable) and not error.rule):
            advice = f"Start it, and reload this page. For a store in a folder: {self._program} server start."
            return 503, "The database does not answer", advice
        if isinstance(error, Error):
            return error.status, heading, error.detail
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return 403, f"Your database role may not {'change' if writes else 'see'} this", f"{cause_of(error)}."
        if isinstance(error, psycopg.IntegrityError):
            return 409, heading, f"{cause_of(error)}."
        return 400, heading, "The address has a value that cannot be used."
