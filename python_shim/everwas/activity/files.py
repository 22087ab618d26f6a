"""Opening a file, and telling its format from its first bytes."""

import codecs
import gzip
import io
import itertools
import os
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from everwas.activity import read_csv, read_json, read_versions
from everwas.activity.items import Item, Options
from everwas.client.errors import Invalid

_HEAD_BYTES = 65536
_LONGEST_ITEM_MEBIBYTES = 16
# The record of a deletion lists every version that the entity had.
_LONGEST_RECORD_MEBIBYTES = 128
_MEMBER = rb'"(entityId|versionId|previousVersionId|category|schemaVersionId|content)"'
_VERSION_LINES = re.compile(rb"\s*\{[ \t]*" + _MEMBER)
_VERSION_ARRAY = re.compile(rb"\s*\[\s*(\]|\{\s*" + _MEMBER + rb")")
_EVENT_ARRAY = re.compile(rb'\s*\[\s*\{\s*"(id|timestamp|duration|data)"')
_STORE_EXPORT = re.compile(rb'[^\n]*"everwasExport"')
_EVENTS_EXPORT = re.compile(rb'\{"buckets": \{\n(\}\}|.*: \{"client": "everwas",)')


def open_bytes(stack: ExitStack, path: str) -> tuple[IO[bytes], io.BufferedIOBase]:
    """Open a file, or standard input for "-". Return it, and its bytes, which are unpacked for a .gz name."""
    raw = stack.enter_context(open(0, "rb", closefd=False) if path == "-" else Path(path).open("rb"))  # noqa: SIM115
    return raw, stack.enter_context(gzip.GzipFile(fileobj=raw)) if path.lower().endswith(".gz") else raw


READ_ERRORS = (OSError, EOFError, zlib.error, UnicodeDecodeError)


def export_lines(stream: io.BufferedIOBase) -> Iterator[str]:
    for number in itertools.count(1):
        line = stream.readline(_LONGEST_RECORD_MEBIBYTES * 2**20 + 1)
        if len(line) > _LONGEST_RECORD_MEBIBYTES * 2**20:
            raise Invalid(f"Line {number} is over {_LONGEST_RECORD_MEBIBYTES} MiB, so nothing was loaded.")
        if not line:
            return
        yield line.decode("utf-8-sig")


def is_store_export(path: str) -> bool:
    return _starts_like(_STORE_EXPORT, path)


def is_events_export(path: str) -> bool:
    """Whether `export_events` has written this file."""
    return _starts_like(_EVENTS_EXPORT, path)


def _starts_like(start: re.Pattern[bytes], path: str) -> bool:
    with suppress(*READ_ERRORS), ExitStack() as stack:
        return bool(start.match(open_bytes(stack, path)[1].read(_HEAD_BYTES)))
    return False


def unreadable(error: Exception) -> Invalid:
    """The message for one of `READ_ERRORS`."""
    if isinstance(error, UnicodeDecodeError):
        return Invalid("The file is not UTF-8 text, or is cut short; save it again as UTF-8.")
    if isinstance(error, OSError) and error.strerror:
        return Invalid(f"The file cannot be read: {error.strerror}.")
    return Invalid("The file is cut short, or is not the gzip file that its name says.")


@dataclass
class Source:
    path: str
    options: Options
    bytes_read: int = 0
    size: int | None = None

    @property
    def name(self) -> str:
        return "standard input" if self.path == "-" else self.path

    def items(self) -> Generator[Item, None, None]:
        try:
            with ExitStack() as stack:
                raw, stream = open_bytes(stack, self.path)
                self.size = os.fstat(raw.fileno()).st_size if raw.seekable() else None
                head = stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
                rejoined = _Rejoined(self, head, stream, raw)
                for item in self._read(head, io.BufferedReader(rejoined, _HEAD_BYTES), rejoined.end_item):
                    rejoined.end_item()
                    yield item
        except READ_ERRORS as error:
            raise unreadable(error) from error

    def _read(self, head: bytes, stream: io.BufferedReader, end_item: Callable[[], None]) -> Iterator[Item]:
        if not head.strip():
            raise Invalid("The file is empty.")
        if _VERSION_LINES.match(head):
            return read_versions.version_lines(stream)
        if _VERSION_ARRAY.match(head):
            return read_versions.version_array(stream)
        if _EVENT_ARRAY.match(head):
            return read_json.bare_events(stream, self.options)
        if _STORE_EXPORT.match(head):
            raise Invalid("The file is the export of a whole store; load it with everwas restore.")
        if head.lstrip().startswith(b"{"):
            return read_json.activitywatch_export(stream, end_item)
        text = io.TextIOWrapper(stream, encoding="utf-8", errors="surrogatepass", newline="")
        return read_csv.activitywatch_events(text, Path(self.path).name, self.options)


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot be rewound.

    It notes the progress, and stops a reader that takes more than any item holds before it fills the memory.
    """

    def __init__(self, source: Source, head: bytes, rest: io.BufferedIOBase, raw: IO[bytes]) -> None:
        self._source, self._head, self._rest, self._raw = source, io.BytesIO(head), rest, raw

        self._item_bytes = 0

    def end_item(self) -> None:
        self._item_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._head.readinto(buffer) or self._rest.readinto1(buffer)
        self._source.bytes_read = self._raw.tell() if self._source.size else self._source.bytes_read + count
        self._item_bytes += count
        if self._item_bytes > _LONGEST_ITEM_MEBIBYTES * 2**20:
            raise Invalid(f"The file has a line, a cell or a value of over {_LONGEST_ITEM_MEBIBYTES} MiB.")
        return count
