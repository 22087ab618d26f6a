"""Importing from a running ActivityWatch server."""

import itertools
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any
from urllib.parse import quote

from everwas.activity.events import storable
from everwas.activity.importing import import_items
from everwas.activity.items import UNKNOWN_HOST, Bucket, Event, Item, Unusable
from everwas.activity.json_stream import tokens_of, value_of
from everwas.activity.kinds import kind_of
from everwas.activity.marks import Mark, Tally, key_of
from everwas.activity.read_json import bucket_of, read_events
from everwas.activity.recording import BY_HAND
from everwas.activity.report import ImportReport, Refusal
from everwas.activity.server import ActivityWatch
from everwas.activity.spool import spool, unspool
from everwas.client import Store, activity_types
from everwas.client.calls import OnNotice
from everwas.client.errors import Error, Invalid, Unavailable

TIMEOUT_SECONDS = 10.0
# The server makes a whole bucket's answer before it sends any.
_PATIENCE_FOR_EVENTS = 30
_LIMITS = [100, 1000, 10_000, -1]


def pull(
    store: Store,
    url: str,
    *,
    host: str | None = None,
    api_key: str | None = None,
    everything: bool = False,
    timeout: float = TIMEOUT_SECONDS,
    on_refusal: Callable[[Refusal], None] | None = None,
    report: ImportReport | None = None,
    on_notice: OnNotice | None = None,
    looks_behind: bool = True,
) -> ImportReport:
    """Import what a server's export would give.

    A bucket that was pulled before is read from its newest stored event on, unless you ask for `everything`.
    With `looks_behind`, a bucket that has gained older events since the last such pull is read whole again.
    """
    server = ActivityWatch(url, api_key)
    start = store.pull_start(server.name)
    newest = {(b["bucket"], b["host"]): datetime.fromisoformat(b["startAt"]) for b in start["buckets"]}
    # Each bucket that a pull has read whole has a key here. Computers that share a store have the same address.
    marks: dict[str, Any] = start["marks"] if isinstance(start["marks"], dict) else {}
    old_marks = {} if everything else dict(marks)

    def items() -> Iterator[Item]:
        for bucket in _buckets(server, timeout):
            stored_host = host if host and bucket.host == UNKNOWN_HOST else bucket.host
            key = key_of(bucket, stored_host)
            marks.setdefault(key, [])
            if kind_of(bucket.type).resource_name == activity_types.STOPWATCH:
                # Any of them can stop or be edited long after newer ones. Entries by hand are edited here, not there.
                yield replace(bucket, follows_edits=not bucket.name.startswith(BY_HAND))
                yield from _events(server, bucket, None, timeout)
            elif looks_behind:
                yield bucket
                mark = yield from _events_past(Mark.read(old_marks.get(key)), server, bucket, timeout)
                marks[key] = mark.noted() if mark else []
            else:
                yield bucket
                since = newest.get((bucket.name, stored_host)) if key in old_marks else None
                yield from _events(server, bucket, since, timeout)

    try:
        report = import_items(store, server.name, items(), host, on_refusal, report=report, on_notice=on_notice)
    except Error:
        # The fault may be the store's, and the first is the one to tell.
        with suppress(Error):
            store.note_pull(server.name, False)
        raise
    store.note_pull(server.name, True, marks)
    return report


def _events_past(
    mark: Mark | None, server: ActivityWatch, bucket: Bucket, timeout: float
) -> Generator[Event | Unusable, None, Mark | None]:
    """The events from a mark on, and then all of them if there are more behind it than there were. Returns the next."""
    if mark:
        before = _count(server, bucket, timeout)
        events, tally = _events(server, bucket, mark.start, timeout), Tally(mark.start)
        # Taking the first event downloads them all.
        first = list(itertools.islice(events, 1))
        is_steady = before == _count(server, bucket, timeout)
        yield from tally.counted(itertools.chain(first, events))
        if not is_steady:
            return mark
        if before is None or before - tally.newer <= mark.events:
            return tally.next_mark(mark.events + tally.newer if before is None else before)
    tally = Tally()
    yield from tally.counted(_events(server, bucket, None, timeout))
    return tally.next_mark(tally.events)


def _count(server: ActivityWatch, bucket: Bucket, timeout: float) -> int | None:
    """None if the server does not say. If it is down, the request for the events tells that."""
    try:
        with server.download(f"buckets/{quote(bucket.name, safe='')}/events/count", timeout) as file:
            return int(file.read(100))
    except (Unavailable, ValueError):
        return None


def _buckets(server: ActivityWatch, timeout: float) -> list[Bucket]:
    try:
        with server.download("buckets/", timeout) as file, tokens_of(file) as tokens:
            described: Any = value_of(tokens, *next(tokens))
        return [
            bucket_of({key: storable(fact) for key, fact in facts.items() if isinstance(fact, str)}, name)
            for name, facts in described.items()
        ]
    except (Invalid, AttributeError, UnicodeDecodeError):
        raise server.not_activitywatch() from None


def _events(
    server: ActivityWatch, bucket: Bucket, since: datetime | None, timeout: float
) -> Iterator[Event | Unusable]:
    """Oldest first, so that an interrupted pull leaves no hole behind the newest stored event.

    Asked for a range, the server cuts events to it, which changes their start and so what they are. So this asks
    for the newest ones, and for more until they reach back far enough.
    """
    for limit in _LIMITS if since else _LIMITS[-1:]:
        path = f"buckets/{quote(bucket.name, safe='')}/events?limit={limit}"
        seconds = timeout if 0 < limit <= 1000 else timeout * _PATIENCE_FOR_EVENTS
        with server.download(path, seconds) as file, tokens_of(file) as tokens, tempfile.TemporaryFile() as waiting:
            if next(tokens)[0] != "start_array":
                raise server.not_activitywatch()
            places = spool(waiting, read_events(tokens, bucket.name))
            oldest = next(unspool(waiting, places[-1:]), None)
            if len(places) != limit or (since and isinstance(oldest, Event) and oldest.start < since):
                for event in unspool(waiting, reversed(places)):
                    if not (since and isinstance(event, Event) and event.end < since):
                        yield event
                return
