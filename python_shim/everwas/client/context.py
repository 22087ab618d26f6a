"""Who is writing, and why. It follows the thread or the task that set it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from everwas.client import exact_json

_members: ContextVar[Mapping[str, Any] | None] = ContextVar("everwas_context", default=None)


@contextmanager
def with_members(members: Mapping[str, Any]) -> Iterator[None]:
    outer = _members.get()
    _members.set({**(outer or {}), **members})
    try:
        yield
    finally:
        # Not by a token: a web framework may leave the block in another copy of the context than it entered.
        _members.set(outer)


def current(added: Mapping[str, Any] | None = None) -> str | None:
    members = {**(_members.get() or {}), **(added or {})}
    return exact_json.dumps(members).decode() if members else None
