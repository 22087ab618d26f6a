"""Making, starting and stopping the server in a folder."""

import hashlib
import os
import re
import secrets
import shutil
import signal
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from psycopg import pq

from everwas.client.errors import Unavailable
from everwas.client.running import Address
from everwas.embedded.environment import without_server_settings
from everwas.embedded.log import trim_log
from everwas.embedded.places import locked, run_as, server_user
from everwas.embedded.process import end, find_postmaster, remove_if_misleading
from everwas.embedded.programs import find_programs

_WAIT_SECONDS = 600
_STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
_SETTINGS = """
listen_addresses = ''
shared_buffers = 256MB
max_wal_size = 2GB
# So that a checkpoint gives the space back.
wal_recycle = off
# Errors and their statements can quote content, which would outlive its deletion in the log.
log_min_messages = log
log_min_error_statement = panic
"""


class Server:
    """The server whose files are in `folder`. It listens only on a Unix socket in a private folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.data = self.folder / "postgres-data"

    def exists(self) -> bool:
        return self.data.is_dir()

    def dsn(self) -> str:
        return f"postgresql://postgres@/postgres?host={self._sockets()}&port=5432"

    def is_running(self) -> bool:
        return self.exists() and (self._ping() != pq.Ping.NO_RESPONSE or find_postmaster(self._sockets()) is not None)

    def programs(self) -> Path:
        file = self.data / "PG_VERSION"
        major = file.read_bytes().strip() if file.exists() else b""
        if not major.isdigit():
            raise Unavailable(f"{file} is missing or damaged; copy {self.data / 'base/1/PG_VERSION'} over it.")
        return find_programs(int(major))

    def start(self) -> str:
        """Make the server if the folder has none, start it unless it runs, and return its DSN."""
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with locked(self.folder / "server.lock"):
                if not self.exists():
                    self._create()
                self._make_socket_folder()
                self._await_ready()
        except OSError as error:
            raise Unavailable(f"Cannot keep a store in {self.folder}: {error.strerror}; choose another.") from error
        return self.dsn()

    def stop(self, mode: str = "fast") -> None:
        if not self.exists():
            return
        with locked(self.folder / "server.lock"):
            self._end(mode)
            with suppress(OSError):
                self._sockets().rmdir()

    def _create(self) -> None:
        programs, user = find_programs(), server_user()
        # Made beside its place, so that an interrupted run leaves no half-made server.
        draft = Path(tempfile.mkdtemp(prefix=f".{self.data.name}.", dir=self.folder))
        try:
            self._initialise(draft, programs, user)
            draft.rename(self.data)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _initialise(self, draft: Path, programs: Path, user: int) -> None:
        os.chown(draft, user, -1)
        with _reachable(draft) as (path, handles):
            options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", f"--locale={_LOCALE}"]
            done = run_as(user, [programs / "initdb", f"--pgdata={path}", *options], handles)
        if done.returncode:
            raise Unavailable(f"PostgreSQL could not make a store in {self.folder}: {self._cause(done.stderr)}")
        with (draft / "postgresql.conf").open("a") as settings:
            settings.write(_SETTINGS)
        (draft / "socket.key").write_text(secrets.token_hex())
        os.chown(draft / "socket.key", user, -1)

    def _sockets(self) -> Path:
        # Not in the store's folder, because a socket's path holds only 107 bytes. The key tells a new
        # store from a deleted one whose server lingers. The inode outlasts a renaming, and differs in a copy.
        name = hashlib.sha256((self.data / "socket.key").read_bytes() + b"%d" % self.data.stat().st_ino).hexdigest()
        return Path("/tmp") / f"everwas-{name[:24]}"

    def _make_socket_folder(self) -> None:
        sockets, user = self._sockets(), self.data.stat().st_uid
        with suppress(FileExistsError):
            sockets.mkdir(mode=0o700)
        found = sockets.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid not in (user, os.geteuid()) or found.st_mode & 0o077:
            raise Unavailable(f"{sockets} is not a private folder of the server's user; remove it.")
        os.chown(sockets, user, -1, follow_symlinks=False)

    def _ping(self) -> int:
        with without_server_settings():
            return pq.PGconn.ping(self.dsn().encode())

    def _await_ready(self) -> None:
        deadline = time.monotonic() + _WAIT_SECONDS
        while (state := self._ping()) != pq.Ping.OK:
            if time.monotonic() > deadline or state == pq.Ping.NO_ATTEMPT:
                raise Unavailable(f"The server in {self.folder} does not answer; see {self.data / 'server.log'}.")
            if state == pq.Ping.NO_RESPONSE:
                # One that runs has lost its socket, which it makes only when it starts.
                self._end("fast")
                self._launch()
            else:
                time.sleep(0.1)

    def _end(self, mode: str) -> None:
        postmaster = find_postmaster(self._sockets())
        if not (end(postmaster, _STOP_SIGNALS[mode], _WAIT_SECONDS) if postmaster else not self.is_running()):
            raise Unavailable(f"The server in {self.folder} did not stop; see {self.data / 'server.log'}.")

    def _launch(self) -> None:
        pg_ctl, log = self.programs() / "pg_ctl", self.data / "server.log"
        for lock_file in (self.data / "postmaster.pid", self._sockets() / ".s.PGSQL.5432.lock"):
            remove_if_misleading(lock_file)
        with _reachable(self.data) as (path, handles):
            options = [f"--pgdata={path}", f"--log={path}/{log.name}", f"--options=-k {self._sockets()} -p 5432"]
            done = run_as(self.data.stat().st_uid, [pg_ctl, "start", f"--timeout={_WAIT_SECONDS}", *options], handles)
        if done.returncode:
            said = log.read_text(errors="replace") if log.exists() else ""
            raise Unavailable(f"The server in {self.folder} did not start: {self._cause(said + done.stderr, 5)}")

    def _cause(self, output: str, lines: int = 3) -> str:
        """The end of a program's output, with the folder's name where it has the path that `_reachable` gave it."""
        last = " ".join(" ".join(output.strip().splitlines()[-lines:]).split())
        return re.sub(r"/proc/self/fd/\d+", lambda _: str(self.data), last)


@dataclass
class EmbeddedAddress(Address):
    folder: Path

    def environment(self) -> AbstractContextManager[None]:
        return without_server_settings()

    def trim_log(self) -> None:
        with self.environment():
            trim_log(self.dsn)

    def revive(self) -> bool:
        server = Server(self.folder)
        if server.exists():
            self.dsn = server.start()
        return server.exists()


@contextmanager
def _reachable(folder: Path) -> Iterator[tuple[str, list[int]]]:
    """A path to the folder for the server's programs, and the file descriptors that they must inherit.

    On Linux it leads through an open descriptor. So the server's user needs no rights on the folders
    above, and the name never passes through the shell that pg_ctl uses.
    """
    if sys.platform == "linux":
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{handle}", [handle]
        finally:
            os.close(handle)
    elif set(str(folder)) & set('"$`\\'):
        raise Unavailable(f"PostgreSQL cannot start in {folder}; choose a name without quotes, $ or backslashes.")
    else:
        yield str(folder), []
