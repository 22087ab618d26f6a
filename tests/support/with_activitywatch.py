"""Runs in ActivityWatch's own environment: `feed PORT` or `report`, with JSON on standard input and output."""

import json
import sys
import time
from copy import deepcopy
from datetime import datetime

from aw_client import ActivityWatchClient
from aw_client.queries import browser_appnames, browsersWithBuckets
from aw_core.models import Event
from aw_datastore import Datastore
from aw_datastore.storages import PeeweeStorage
from aw_query import functions, query
from aw_transform import period_union


def feed(buckets, port):
    client = ActivityWatchClient("watcher", testing=True, host="127.0.0.1", port=port)
    for bucket in buckets:
        client.client_hostname = bucket["hostname"]
        client.create_bucket(bucket["id"], bucket["type"])
        client.insert_events(bucket["id"], [Event(**event) for event in bucket["events"]])
        for event in bucket.get("heartbeats", []):
            client.heartbeat(bucket["id"], Event(**event), pulsetime=600)


def quoted(value):
    """The query language takes a backslash as it stands."""
    return json.dumps(value, ensure_ascii=False).replace("\\\\", "\\")


def web_interface_query(buckets, classes, always_active):
    """What the web interface asks for its categories, with its default settings."""
    ids = {bucket["type"]: bucket["id"] for bucket in buckets}
    yield f"events = flood(query_bucket({quoted(ids['currentwindow'])}))"
    if "android" in ids["currentwindow"]:
        yield 'events = merge_events_by_keys(events, ["app"])'
    else:
        yield f"not_afk = flood(query_bucket({quoted(ids['afkstatus'])}))"
        yield 'not_afk = filter_keyvals(not_afk, "status", ["not-afk"])'
        for key in ["app", "title"] if always_active else []:
            yield f"calls = filter_keyvals_regex(events, {quoted(key)}, {quoted(always_active)})"
            yield "not_afk = period_union(not_afk, calls)"
        for browser, tabs in browsersWithBuckets([b["id"] for b in buckets if b["type"] == "web.tab.current"]):
            yield f"tabs = flood(query_bucket({quoted(tabs)}))"
            yield f'in_front = filter_keyvals(events, "app", {quoted(browser_appnames[browser])})'
            yield "tabs = filter_period_intersect(tabs, in_front)"
            yield "tabs = split_url_events(tabs)"
            yield 'audible = filter_keyvals(tabs, "audible", [true])'
            yield "not_afk = period_union(not_afk, audible)"
        yield "events = filter_period_intersect(events, not_afk)"
    yield f"events = categorize(events, {quoted([[each['name'], each['rule']] for each in classes])})"
    yield 'RETURN = merge_events_by_keys(events, ["$category"])'


def report(asked):
    """For each range, the seconds that the query takes, and what it gives for each category."""
    store = Datastore(PeeweeStorage, testing=True)
    for bucket in asked["buckets"]:
        made = store.create_bucket(bucket["id"], bucket["type"], "watcher", bucket["hostname"])
        made.insert([Event(**event | {"id": None}) for event in bucket["events"]])
    if asked["rules"]["always_active"]:
        # aw-core empties the events that it is given, so a window that only the pattern keeps would lose its category.
        functions.period_union = lambda *lists: period_union(*deepcopy(lists))
    text = "".join(f"{line};" for line in web_interface_query(asked["buckets"], **asked["rules"]))
    for span in asked["ranges"]:
        start = time.perf_counter()
        found = query("report", text, *map(datetime.fromisoformat, span), store)
        yield time.perf_counter() - start, {"/".join(e.data["$category"]): e.duration.total_seconds() for e in found}


if sys.argv[1] == "feed":
    json.dump(feed(json.load(sys.stdin), int(sys.argv[2])), sys.stdout)
else:
    json.dump(list(report(json.load(sys.stdin))), sys.stdout)
