"""Who is writing, and why. It follows the thread or the task that set it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from everwas.client import exact_json
from everwas.client.blocks import Block

# Sets the context until the transaction ends, and returns the one that it replaces.
SWAP = """
    SELECT pg_catalog.current_setting('everwas.context', true),
           pg_catalog.set_config('everwas.context', %s, true)"""
# These two surround an application's own statement. The server keeps the outer context, so no answer is waited for.
SET = (
    "SELECT pg_catalog.set_config('everwas.outer', pg_catalog.current_setting('everwas.context', true), true), "
    "pg_catalog.set_config('everwas.context', %s, true)"
)
PUT_BACK = "SELECT pg_catalog.set_config('everwas.context', pg_catalog.current_setting('everwas.outer'), true)"

Layer = Callable[[], Mapping[str, Any]]

_layers: ContextVar[tuple[Layer, ...]] = ContextVar("everwas_context", default=())


def context(**members: Any) -> Block:
    """Record these members, and those of outer blocks, with what this thread or task writes inside the block."""
    return Block(lambda: with_layer(lambda: members))


@contextmanager
def with_layer(layer: Layer) -> Iterator[None]:
    """The layer is asked at each write, so it can follow a request whose user signs in on the way."""
    outer = _layers.get()
    _layers.set((*outer, layer))
    try:
        yield
    finally:
        # Not by a token: a web framework may leave the block in another copy of the context than it entered.
        _layers.set(outer)


def current_members() -> dict[str, Any]:
    return {name: value for layer in _layers.get() for name, value in layer().items()}


def current(added: Mapping[str, Any] | None = None) -> str | None:
    members = current_members() | dict(added or {})
    return exact_json.dumps(members).decode() if members else None
