"""Run with the release of format 2: saves something of every kind that it has, in a store that may be in use."""

import sys
from tempfile import NamedTemporaryFile

import psycopg

import everwas
from everwas.embedded.install import ready_dsn
from tests.support.activitywatch import bucket, event, export
from tests.support.data import keyed_store, varied_store

WINDOWS = [event(n, 60, app="firefox", title=title) for n, title in enumerate(["News", "My bank", "A game"])]
TABS = [event(0, 60, url="https://news.example/", title="News")]


def record_activity(store):
    store.add_privacy_rule("game", "skip")
    with NamedTemporaryFile("w") as file:
        file.write(export(bucket(WINDOWS), bucket(TABS, "aw-watcher-web-firefox", "web.tab.current")))
        file.flush()
        everwas.import_file(store, file.name)
    store.add_privacy_rule("bank", "hide")
    store.add_category("Reading", "news")
    store.rename_device("laptop", "work")


def overlap_calls(store, dsn):
    """The first call commits last, so the feed's order is not that of the calls."""
    with psycopg.connect(dsn) as slow_connection:
        slow = everwas.Store(slow_connection)
        with slow.context(actor="slow"):
            slow.put_entities("tools", ["/serial"], [{"serial": "called first"}, {"serial": "a"}])
        with store.context(actor="quick"):
            _, doomed = store.put_entities("tools", ["/serial"], [{"serial": "committed first"}, {"serial": "doomed"}])
        with store.context(reason="a mistake"):
            store.delete_entity(doomed.entity_id)
    serials = [change.content.get("serial") for change in store.changes() if change.kind == "saved"]
    assert serials[-3:] == ["committed first", "called first", "a"]


with everwas.connect(sys.argv[1]) as store:
    assert store.format_version() == 2
    if not list(store.changes()):
        varied_store(store)
    keyed_store(store)
    store.set_writers("parallel")
    record_activity(store)
    overlap_calls(store, ready_dsn(sys.argv[1]))
