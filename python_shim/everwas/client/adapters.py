"""How values travel. Results come in binary, so no setting of the connection changes them."""

from datetime import UTC, datetime, timedelta
from typing import Any

from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.pq import Format
from psycopg.types.string import StrDumperUnknown
from psycopg.types.uuid import UUIDBinaryLoader

from everwas.client import exact_json

_POSTGRES_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


class _TimeLoader(Loader):
    """Times in UTC. Infinities become the ends of datetime's range."""

    format = Format.BINARY

    def load(self, data: Buffer) -> datetime:
        microseconds = int.from_bytes(data, signed=True)
        try:
            return _POSTGRES_EPOCH + timedelta(microseconds=microseconds)
        except OverflowError:
            return (datetime.max if microseconds > 0 else datetime.min).replace(tzinfo=UTC)


class _JsonLoader(Loader):
    format = Format.BINARY
    loads = staticmethod(exact_json.loads)

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        self._encoding = self.connection.info.encoding if self.connection else "utf-8"

    def load(self, data: Buffer) -> Any:
        # The first byte is the format's version.
        return self.loads(str(data[1:], self._encoding))


class _DecimalJsonLoader(_JsonLoader):
    loads = staticmethod(exact_json.loads_decimals)


def register(adapters: AdaptersMap, decimals: bool) -> None:
    """Set them on one cursor, leaving its connection as it is."""
    adapters.register_dumper(str, StrDumperUnknown)
    adapters.register_loader("timestamptz", _TimeLoader)
    adapters.register_loader("jsonb", _DecimalJsonLoader if decimals else _JsonLoader)
    adapters.register_loader("uuid", UUIDBinaryLoader)
