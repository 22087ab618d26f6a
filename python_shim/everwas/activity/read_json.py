"""Streaming readers for ActivityWatch's JSON."""

import itertools
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import IO, Any

from everwas.activity.events import read_event, storable
from everwas.activity.items import UNKNOWN_HOST, Bucket, Event, Item, Options, Unusable
from everwas.activity.json_stream import Tokens, elements, members, tokens_of, value_of
from everwas.activity.kinds import bare_bucket
from everwas.activity.spool import spool, unspool
from everwas.client.errors import Invalid

UNKNOWN_FORMAT = (
    "The file is none of the formats that can be imported: an ActivityWatch JSON export, a CSV file with "
    "timestamp and duration columns, or versions as JSON Lines or one JSON array, all in UTF-8."
)


def bare_events(stream: IO[bytes], options: Options) -> Iterator[Item]:
    """Read an array of events, as the API returns them. The first tells their type."""
    with tokens_of(stream) as tokens:
        next(tokens)
        events = read_events(tokens, None)
        first = list(itertools.islice(events, 100))
        data = next((event.data for event in first if isinstance(event, Event)), {})
        yield bare_bucket("json", [key.lower() for key in data], options)
        yield from itertools.chain(first, events)


def activitywatch_export(stream: IO[bytes], end_item: Callable[[], None]) -> Iterator[Item]:
    """Read {"buckets": …} with an object or a list of buckets, {name: bucket}, or a single bucket."""
    with tokens_of(stream) as tokens, tempfile.TemporaryFile() as waiting:
        next(tokens)
        yield from _Export(tokens, waiting, end_item).read()


class _Export:
    """A bucket's description may come after its events, or apart from them. They wait on disk meanwhile."""

    def __init__(self, tokens: Tokens, waiting: IO[bytes], end_item: Callable[[], None]) -> None:
        self._tokens, self._waiting, self._end_item = tokens, waiting, end_item
        self._without_events: dict[str, dict[str, str]] = {}
        self._apart: dict[str, Sequence[int]] | None = None

    def read(self) -> Iterator[Item]:
        is_export = yield from self._object(None)
        if self._apart is None and self._without_events:
            raise Invalid(f"The bucket {next(iter(self._without_events))!r:.80} has no list of events.")
        for name, places in (self._apart or {}).items():
            yield bucket_of(self._without_events.get(name, {}), name)
            yield from unspool(self._waiting, places)
        if not is_export:
            raise Invalid(UNKNOWN_FORMAT)

    def _object(self, name: str | None, is_bucket: bool = False) -> Generator[Item, None, bool]:
        """Read the outermost object, or the one called `name`. Return whether it is part of an export."""
        facts: dict[str, str] = {}
        lists: list[Sequence[int]] = []
        is_export, is_outermost = False, name is None
        for key, token, value in members(self._tokens):
            if key == "events" and token == "start_array":
                is_export = True
                if facts.keys() >= {"id", "type", "hostname"}:
                    yield bucket_of(facts, name)
                    yield from read_events(self._tokens, facts["id"])
                else:
                    lists.append(self._spool(facts.get("id", name)))
            elif is_outermost and key == "events" and token == "start_map":
                self._apart = {bucket: self._spool(bucket, first) for bucket, first, _ in members(self._tokens)}
            elif is_outermost and key == "buckets" and token in ("start_map", "start_array"):
                is_export = True
                yield from self._buckets(token)
            elif is_outermost and token == "start_map" and key not in ("data", "metadata"):
                is_export |= yield from self._object(key)
            elif isinstance(member := value_of(self._tokens, token, value), str):
                facts[key] = storable(member)
        if lists:
            yield bucket_of(facts, name)
            yield from unspool(self._waiting, itertools.chain(*lists))
        elif is_bucket and not is_export:
            self._without_events[name or facts.get("id", "")] = facts
        return is_export

    def _buckets(self, opening: str) -> Iterator[Item]:
        listed = (("", *entry) for entry in itertools.takewhile(lambda entry: entry[0] != "end_array", self._tokens))
        for name, token, _ in members(self._tokens) if opening == "start_map" else listed:
            if token != "start_map":
                raise Invalid(f"The bucket {name!r:.80} has no list of events.")
            yield from self._object(name, is_bucket=True)

    def _spool(self, name: str | None, token: str = "start_array") -> Sequence[int]:
        def counted() -> Iterator[Event | Unusable]:
            for event in read_events(self._tokens, name):
                self._end_item()
                yield event

        if token != "start_array":
            raise Invalid(f"The bucket {name!r:.80} has no list of events.")
        return spool(self._waiting, counted())


def bucket_of(facts: dict[str, Any], name: str | None) -> Bucket:
    name = facts.get("id", name or None)
    if name is None or "type" not in facts:
        raise Invalid("A list of events has no bucket id or type; export the bucket from ActivityWatch again.")
    return Bucket(storable(name), facts["type"], facts.get("hostname", UNKNOWN_HOST))


def read_events(tokens: Tokens, bucket_name: str | None) -> Iterator[Event | Unusable]:
    of_bucket = f" of {bucket_name}" if bucket_name else ""
    for number, event in enumerate(elements(tokens), start=1):
        where = f"event {number}{of_bucket}"
        if isinstance(event, dict):
            yield read_event(where, event.get("timestamp"), event.get("duration", 0), event.get("data", {}))
        else:
            yield Unusable(where, "The event is not a JSON object.")
