"""Telling a store's own server from other processes. A socket can be cleaned away, and a process id reused."""

import time
from contextlib import suppress
from pathlib import Path
from signal import Signals

import psutil


def find_postmaster(sockets: Path) -> psutil.Process | None:
    """The server that was told to listen in this folder, whose name no other store has."""
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if _socket_folder(words) == sockets and Path(words[0]).name == "postgres":
            return process
    return None


def end(process: psutil.Process, signal: Signals, seconds: float) -> bool:
    """Signal a process, and return whether it ended in time."""
    deadline = time.monotonic() + seconds
    with suppress(psutil.NoSuchProcess):
        process.send_signal(signal)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
    return True


def remove_if_misleading(lock_file: Path) -> None:
    """Remove a lock file that is empty or names a stranger, for a server that is known not to run.

    PostgreSQL judges every other one itself: it also looks for backends that outlived their server.
    """
    with suppress(FileNotFoundError, psutil.Error):
        pid = lock_file.read_bytes().partition(b"\n")[0].lstrip(b"-")
        process = psutil.Process(int(pid)) if pid.isdigit() else None
        # Another store's server is named by the copy of a running store, or got the number after a reboot.
        if not process or process.name() != "postgres" or any(map(_is_of_a_store, [process, *process.parents()[:1]])):
            lock_file.unlink()


def _socket_folder(words: list[str]) -> Path | None:
    return Path(words[words.index("-k") + 1]) if "-k" in words[:-1] else None


def _is_of_a_store(process: psutil.Process) -> bool:
    folder = _socket_folder(process.cmdline())
    return folder is not None and folder.name.startswith("everwas-")
