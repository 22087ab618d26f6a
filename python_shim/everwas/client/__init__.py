"""The client: it carries values to the database and back, and imports nothing else of the package."""

from everwas.client.asynchronous.store import AsyncStore
from everwas.client.synchronous.store import Store

__all__ = ["AsyncStore", "Store"]
