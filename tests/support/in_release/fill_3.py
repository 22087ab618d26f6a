"""Run with the release of format 3: adds what it has for declared types, in a store that may be in use."""

import sys
from tempfile import NamedTemporaryFile

import everwas
from tests.support.activitywatch import bucket, event, export
from tests.support.data import at, keyed_store, thing, varied_store

with everwas.connect(sys.argv[1]) as store:
    assert store.format_version() == 3
    if not list(store.changes()):
        varied_store(store)
        keyed_store(store)
        store.set_writers("parallel")
        store.create_entity("tools", {"serial": "called first"})
        store.add_privacy_rule("game", "skip")
        with NamedTemporaryFile("w") as file:
            file.write(export(bucket([event(0, 60, app="firefox", title="News")])))
            file.flush()
            everwas.import_file(store, file.name)
        store.add_category("Reading", "news")
        store.rename_device("laptop", "work")
    store.add_presence_rule("meeting")
    store.assign_category(at(0), at(1), "Reading")

    archived = store.archive_entity(thing(store, name="private").entity_id)
    with store.context(actor="eraser"):
        store.redact(archived.entity_id, {"name": "erased"})
    with store.context(job="import"):
        thing(store, name="imported")
    store.close_schema_versions("notes")
