"""Runs in ActivityWatch's own environment: `feed PORT` or `report`, with JSON on standard input and output."""

import json
import sys
import time
from datetime import datetime

from aw_client import ActivityWatchClient
from aw_client.queries import DesktopQueryParams, canonicalEvents
from aw_core.models import Event
from aw_datastore import Datastore
from aw_datastore.storages import PeeweeStorage
from aw_query import query


def feed(buckets, port):
    client = ActivityWatchClient("watcher", testing=True, host="127.0.0.1", port=port)
    for bucket in buckets:
        client.client_hostname = bucket["hostname"]
        client.create_bucket(bucket["id"], bucket["type"])
        client.insert_events(bucket["id"], [Event(**event) for event in bucket["events"]])
        for event in bucket.get("heartbeats", []):
            client.heartbeat(bucket["id"], Event(**event), pulsetime=600)


def report(asked):
    """For each range, the seconds that the standard query takes, and what it gives for each category."""
    store = Datastore(PeeweeStorage, testing=True)
    for bucket in asked["buckets"]:
        made = store.create_bucket(bucket["id"], bucket["type"], "watcher", bucket["hostname"])
        made.insert([Event(**event) for event in bucket["events"]])
    classes = [
        (name.split("/"), {"type": "regex", "regex": pattern, "ignore_case": True})
        for name, pattern in sorted(asked["categories"].items())
    ]
    events = canonicalEvents(DesktopQueryParams(bid_window="currentwindow", bid_afk="afkstatus", classes=classes))
    for span in asked["ranges"]:
        start = time.perf_counter()
        text = f'{events} RETURN = merge_events_by_keys(events, ["$category"]);'
        found = query("report", text, *map(datetime.fromisoformat, span), store)
        yield time.perf_counter() - start, {"/".join(e.data["$category"]): e.duration.total_seconds() for e in found}


if sys.argv[1] == "feed":
    json.dump(feed(json.load(sys.stdin), int(sys.argv[2])), sys.stdout)
else:
    json.dump(list(report(json.load(sys.stdin))), sys.stdout)
