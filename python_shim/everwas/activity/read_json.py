"""Streaming readers for the three JSON formats."""

import pickle
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import ijson
import orjson

from everwas.activity.events import read_event, storable
from everwas.activity.items import Bucket, Event, Item, Unusable, VersionText
from everwas.client import exact_json
from everwas.client.errors import Invalid

Tokens = Iterator[tuple[str, Any]]

UNKNOWN_FORMAT = (
    "The file is none of the formats that can be imported: an ActivityWatch JSON export, a CSV file with "
    "timestamp and duration columns, or versions as JSON Lines or one JSON array, all in UTF-8."
)
_DEPTH_CHANGE = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
_MOST_VALUES, _MOST_LEVELS = 2_000_000, 10_000


def version_lines(stream: IO[bytes]) -> Iterator[Item]:
    for number, line in enumerate(stream, start=1):
        if line.isspace():
            continue
        where = f"line {number}"
        try:
            # Only a check. The line itself is sent, so that its numbers stay exact.
            orjson.loads(line)
        except orjson.JSONDecodeError:
            yield _unusual_line(where, line)
        else:
            yield VersionText(where, line)


def _unusual_line(where: str, line: bytes) -> Item:
    """orjson also refuses some lines that are JSON, such as those with a huge number."""
    try:
        return _version(where, exact_json.loads(line.decode()))
    except UnicodeDecodeError:
        return Unusable(where, "The line is not UTF-8 text.")
    except (ValueError, ArithmeticError, RecursionError):
        return Unusable(where, "The line is not one JSON value; it may be cut short.")


def version_array(stream: IO[bytes]) -> Iterator[Item]:
    with _tokens(stream) as tokens:
        next(tokens)
        for number, value in enumerate(_elements(tokens), start=1):
            yield _version(f"item {number}", value)


def _version(where: str, value: Any) -> Item:
    try:
        return VersionText(where, exact_json.dumps(value))
    except Invalid as error:
        return Unusable(where, error.detail)


def activitywatch_export(stream: IO[bytes], end_item: Callable[[], None]) -> Iterator[Item]:
    """Read {"buckets": {name: bucket}}, {name: bucket} or a single bucket."""
    with _tokens(stream) as tokens:
        next(tokens)
        if not (yield from _object(tokens, None, end_item)):
            raise Invalid(UNKNOWN_FORMAT)


def _object(tokens: Tokens, name: str | None, end_item: Callable[[], None]) -> Generator[Item, None, bool]:
    """Read the outermost object, or the bucket called `name`. Return whether it is part of an export."""
    facts: dict[str, str] = {}
    is_export = False
    with ExitStack() as stack:
        waiting: IO[bytes] | None = None
        for key, token, value in _members(tokens):
            if key == "events" and token == "start_array":
                is_export = True
                events = _events(tokens, facts.get("id", name))
                if facts.keys() >= {"id", "type", "hostname"}:
                    yield _bucket(facts, name)
                    yield from events
                else:
                    # The bucket's description may come after its events, which wait on disk meanwhile.
                    waiting = waiting or stack.enter_context(tempfile.TemporaryFile())
                    for event in events:
                        pickle.dump(event, waiting)
                        end_item()
            elif name is None and key == "buckets" and token == "start_map":
                is_export = True
                for bucket_name, bucket_token, _ in _members(tokens):
                    if bucket_token != "start_map" or not (yield from _object(tokens, bucket_name, end_item)):
                        raise Invalid(f"The bucket {bucket_name!r:.80} has no list of events.")
            elif name is None and token == "start_map" and key not in ("data", "metadata"):
                is_export |= yield from _object(tokens, key, end_item)
            elif isinstance(member := _value(tokens, token, value), str):
                facts[key] = storable(member)
        if waiting:
            yield _bucket(facts, name)
            end = waiting.tell()
            waiting.seek(0)
            while waiting.tell() < end:
                yield pickle.load(waiting)
    return is_export


def _bucket(facts: dict[str, str], name: str | None) -> Bucket:
    name = facts.get("id", name)
    if name is None or "type" not in facts:
        raise Invalid("A list of events has no bucket id or type; export the bucket from ActivityWatch again.")
    return Bucket(storable(name), facts["type"], facts.get("hostname", "unknown"))


def _events(tokens: Tokens, bucket_name: str | None) -> Iterator[Event | Unusable]:
    of_bucket = f" of {bucket_name}" if bucket_name else ""
    for number, event in enumerate(_elements(tokens), start=1):
        where = f"event {number}{of_bucket}"
        if isinstance(event, dict):
            yield read_event(where, event.get("timestamp"), event.get("duration", 0), event.get("data", {}))
        else:
            yield Unusable(where, "The event is not a JSON object.")


class _Chunks:
    """Feeds the parser, which cannot bear an error in the middle of a string, and so is told of the end instead."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._rest = stream, b""
        self.failure: Exception | None = None

    def read(self, size: int) -> bytes:
        try:
            chunk = self._rest + self._stream.read(size)
        except Exception as error:
            self.failure = error
            return b""
        # It drops what it has read only when a chunk ends between two tokens, as one mostly does after a brace.
        cut = chunk.rfind(b"}") + 1 or len(chunk)
        self._rest = chunk[cut:]
        return chunk[:cut]


@contextmanager
def _tokens(stream: IO[bytes]) -> Iterator[Tokens]:
    # The C back ends mangle lone surrogates.
    chunks = _Chunks(stream)
    tokens = ijson.get_backend("python").basic_parse(chunks, buf_size=2**18)
    try:
        yield tokens
        # Reading on finds anything that follows the value.
        next(tokens, None)
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        if chunks.failure:
            raise chunks.failure from None
        if isinstance(error.__context__, UnicodeDecodeError):
            raise error.__context__ from None
        raise Invalid(f"The file is cut short, or is not valid JSON ({error!s:.80}).") from error
    if chunks.failure:
        raise chunks.failure


def _members(tokens: Tokens) -> Iterator[tuple[str, str, Any]]:
    """An object's keys, each with the first token of its value. The caller reads the rest of the value."""
    for token, key in tokens:
        if token == "end_map":
            return
        yield key, *next(tokens)


def _elements(tokens: Tokens) -> Iterator[Any]:
    for token, value in tokens:
        if token == "end_array":
            return
        yield _value(tokens, token, value)


def _value(tokens: Tokens, token: str, value: Any) -> Any:
    builder, depth = ijson.ObjectBuilder(), 0
    for _ in range(_MOST_VALUES):
        builder.event(token, value)
        depth += _DEPTH_CHANGE.get(token, 0)
        if depth == 0:
            return builder.value
        if depth > _MOST_LEVELS:
            break
        token, value = next(tokens)
    raise Invalid(f"The file has an item of over {_MOST_VALUES:,} values or {_MOST_LEVELS:,} levels.")
