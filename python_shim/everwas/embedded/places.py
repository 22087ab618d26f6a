"""Where the embedded server keeps things, and whom it runs as."""

import fcntl
import os
import pwd
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from everwas.client.errors import Unavailable
from everwas.target import data_home


def programs_home() -> Path:
    """As root, the server runs as another user, who cannot reach root's home."""
    return Path("/var/lib/everwas") if os.geteuid() == 0 else data_home()


def server_user() -> int:
    """The user to run a new server as. PostgreSQL refuses root."""
    if os.geteuid() != 0:
        return os.geteuid()
    users = {user.pw_name: user.pw_uid for user in pwd.getpwall()}
    for name in ("postgres", "nobody"):
        if name in users:
            return users[name]
    raise Unavailable("PostgreSQL does not run as root; add a user named postgres, or run this as an ordinary user.")


def run_as(user: int, command: Sequence[str | Path], keep_open: Sequence[int] = ()) -> subprocess.CompletedProcess[str]:
    """Run a server program, free of the caller's PostgreSQL settings and working folder."""
    is_other = user != os.geteuid()
    return subprocess.run(
        command,
        user=user if is_other else None,
        group=pwd.getpwuid(user).pw_gid if is_other else None,
        extra_groups=[] if is_other else None,
        env={name: value for name, value in os.environ.items() if not name.startswith("PG")} | {"LC_ALL": "C"},
        cwd="/",
        pass_fds=keep_open,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Take turns with other processes. The lock ends with its holder, however that ends."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
