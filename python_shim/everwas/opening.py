"""Opening a store by its DSN or its folder."""

import asyncio

from everwas.client import AsyncStore, Store
from everwas.client.asynchronous.connections import AsyncOwned
from everwas.client.running import Address
from everwas.client.synchronous.connections import Owned
from everwas.target import Target, resolve


def connect(target: Target = None, *, decimals: bool = False, any_format: bool = False) -> Store:
    """Open the store at a DSN or in a folder; by default $EVERWAS_DB, then the user's data folder.

    With `decimals`, every fraction is read as a Decimal. With `any_format`, a store that needs an upgrade is opened
    as it is, to be checked, mended or exported.
    """
    source = Owned(_ready(target, any_format))
    try:
        return Store(source, decimals=decimals, any_format=any_format)
    except BaseException:
        source.close()
        raise


async def connect_async(target: Target = None, *, decimals: bool = False) -> AsyncStore:
    """Like `connect`, for asyncio."""
    store = AsyncStore(AsyncOwned(await asyncio.to_thread(_ready, target, False)), decimals=decimals)
    try:
        await store.format_version()
    except BaseException:
        await store.close()
        raise
    return store


def _ready(target: Target, any_format: bool) -> Address:
    place = resolve(target)
    if isinstance(place, str):
        return Address(place)
    # Only now, so that a program with a DSN never loads the embedded server.
    from everwas.embedded.install import ready_dsn
    from everwas.embedded.server import EmbeddedAddress

    return EmbeddedAddress(ready_dsn(place, upgrade=not any_format), place.resolve())
