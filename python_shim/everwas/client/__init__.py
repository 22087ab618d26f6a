"""The client: it carries values to the database and back, and imports nothing else of the package."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_HOMES = {"AsyncStore": ".asynchronous.store", "Store": ".synchronous.store"}

if TYPE_CHECKING:
    from everwas.client.asynchronous.store import AsyncStore
    from everwas.client.synchronous.store import Store
else:

    def __getattr__(name: str) -> Any:
        """A program that only sets contexts, or has one kind of store, loads no more."""
        if name in __all__:
            return getattr(import_module(_HOMES[name], __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["AsyncStore", "Store"]
