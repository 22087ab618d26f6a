"""Asking a running ActivityWatch server. It only reads, follows no redirect, and goes through no proxy."""

import http.client
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO
from urllib.parse import urlsplit

from everwas.client.errors import Invalid, Unavailable

_LARGEST_ANSWER_GIBIBYTES = 4


class ActivityWatch:
    def __init__(self, url: str, api_key: str | None) -> None:
        self._parts = urlsplit(url)
        try:
            self._port = self._parts.port
        except ValueError:
            self._port = 0
        if self._parts.scheme not in ("http", "https") or not self._parts.hostname or self._port == 0:
            raise Invalid("The address of ActivityWatch must be like http://localhost:5600.")
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise Invalid("The API key has characters that none has; copy it again.")
        self.name = f"{self._parts.scheme}://{self._parts.netloc.rpartition('@')[2]}"
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}

    def not_activitywatch(self) -> Unavailable:
        return Unavailable("It does not answer as ActivityWatch does, so check the port, which is usually 5600.")

    @contextmanager
    def download(self, path: str, seconds: float) -> Iterator[IO[bytes]]:
        """An answer in a temporary file, so that the time limit is on the server alone."""
        kind = http.client.HTTPSConnection if self._parts.scheme == "https" else http.client.HTTPConnection
        is_late = threading.Event()
        with tempfile.TemporaryFile() as file:
            try:
                with closing(kind(self._parts.hostname or "", self._port, timeout=seconds)) as connection:
                    connection.connect()
                    with _cut_off(connection.sock, seconds, is_late):
                        self._copy(connection, path, file)
            except TimeoutError:
                is_late.set()
            except (OSError, http.client.HTTPException, UnicodeError) as error:
                if not is_late.is_set() and isinstance(error, OSError):
                    raise Unavailable(
                        f"It cannot be reached ({error.strerror or error}), so check that it runs."
                    ) from error
                if not is_late.is_set():
                    raise self.not_activitywatch() from error
            if is_late.is_set():
                raise Unavailable(f"It did not answer within {seconds:g} seconds, which --timeout can raise.")
            file.seek(0)
            yield file

    def _copy(self, connection: http.client.HTTPConnection, path: str, file: IO[bytes]) -> None:
        connection.request("GET", f"{self._parts.path.rstrip('/')}/api/0/{path}", headers=self._headers)
        response = connection.getresponse()
        if response.status in (401, 403):
            raise Unavailable("It refuses the request, so give its API key with --api-key.")
        if 300 <= response.status < 400:
            raise Unavailable("It answers with a redirect, which is not followed, so give ActivityWatch's own address.")
        if response.status != 200:
            raise self.not_activitywatch()
        while chunk := response.read(2**16):
            file.write(chunk)
            if file.tell() > _LARGEST_ANSWER_GIBIBYTES * 2**30:
                raise self.not_activitywatch()


@contextmanager
def _cut_off(connected: socket.socket, seconds: float, is_late: threading.Event) -> Iterator[None]:
    """A socket's own timeout starts again with each byte that arrives."""

    def cut() -> None:
        is_late.set()
        with suppress(OSError):
            connected.shutdown(socket.SHUT_RDWR)

    timer = threading.Timer(seconds, cut)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
