"""Keeping the settings that a user has for other servers away from the embedded one."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# libpq reads these whatever a DSN says, and no value in a DSN switches a service off.
_FOR_OTHER_SERVERS = [
    "PGCHANNELBINDING",
    "PGGSSENCMODE",
    "PGHOSTADDR",
    "PGREQUIREAUTH",
    "PGREQUIREPEER",
    "PGSERVICE",
    "PGSSLNEGOTIATION",
    "PGTARGETSESSIONATTRS",
]
_guard = threading.Lock()
_hidden: dict[str, str] = {}
_hiders = 0


@contextmanager
def without_server_settings() -> Iterator[None]:
    """They come back when the last thread or task that is connecting has done so."""
    global _hiders
    with _guard:
        _hidden.update({name: os.environ.pop(name) for name in _FOR_OTHER_SERVERS if name in os.environ})
        _hiders += 1
    try:
        yield
    finally:
        with _guard:
            _hiders -= 1
            if not _hiders:
                os.environ.update(_hidden)
                _hidden.clear()
