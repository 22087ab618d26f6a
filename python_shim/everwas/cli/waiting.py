"""Saying who is in the way of a command that writes."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg

from everwas import Error, Store, Writer, connect
from everwas.cli.output import complain

_PATIENCE_SECONDS = 1.0


@contextmanager
def writing(target: str | None, *, any_format: bool = False) -> Iterator[Store]:
    """The store. Meanwhile, a second connection looks for sessions that this command waits for."""
    name = os.environ.setdefault("PGAPPNAME", f"everwas {os.getpid()}")
    done = threading.Event()
    with connect(target, any_format=any_format) as store:
        watcher = threading.Thread(target=_watch, args=(target, name, done), daemon=True)
        watcher.start()
        try:
            yield store
        finally:
            done.set()
            watcher.join(_PATIENCE_SECONDS)


def _watch(target: str | None, name: str, done: threading.Event) -> None:
    if done.wait(_PATIENCE_SECONDS):
        return
    named: set[int] = set()
    # The command itself reports whatever is wrong with the store.
    with suppress(Error, psycopg.Error), connect(target, any_format=True) as store:
        earlier: list[Writer] = []
        while not done.is_set():
            writers = store.writers()
            # A wait that is seen twice is more than another writer's short turn.
            ours = [w for w in writers if w.application == name and w.is_waiting and w in earlier]
            for holder in writers:
                if holder.pid not in named and any(holder.pid in waiter.blocked_by for waiter in ours):
                    named.add(holder.pid)
                    complain(_described(holder))
            earlier = writers
            done.wait(_PATIENCE_SECONDS / 2)


def _described(holder: Writer) -> str:
    since = f"since {holder.since.astimezone():%H:%M:%S}" if holder.since else None
    facts = ", ".join(filter(None, [f"role {holder.role}", holder.application, holder.state, since]))
    return f"Waiting for another writer: process {holder.pid} ({facts})."
