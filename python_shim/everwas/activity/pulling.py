"""Importing from a running ActivityWatch server."""

import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any
from urllib.parse import quote

from everwas.activity.events import storable
from everwas.activity.importing import import_items
from everwas.activity.items import UNKNOWN_HOST, Bucket, Event, Item, Unusable
from everwas.activity.json_stream import tokens_of, value_of
from everwas.activity.kinds import kind_of
from everwas.activity.read_json import bucket_of, read_events
from everwas.activity.report import ImportReport, Refusal
from everwas.activity.server import ActivityWatch
from everwas.activity.spool import spool, unspool
from everwas.client import Store, activity_types
from everwas.client.calls import OnNotice
from everwas.client.errors import Invalid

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
) -> ImportReport:
    """Import what a server's export would give, from each bucket's newest stored event on, or with `everything` all."""
    server = ActivityWatch(url, api_key)
    newest = {} if everything else {(o.bucket, o.host): o.last_at for o in store.activity_observers()}

    def items() -> Iterator[Item]:
        for bucket in _buckets(server, timeout):
            yield bucket
            since = newest.get((bucket.name, host if host and bucket.host == UNKNOWN_HOST else bucket.host))
            # A stopwatch can stop long after newer ones have.
            is_stopwatch = kind_of(bucket.type).resource_name == activity_types.STOPWATCH
            yield from _events(server, bucket, None if is_stopwatch else since, timeout)

    return import_items(store, server.name, items(), host, on_refusal, report=report, on_notice=on_notice)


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
