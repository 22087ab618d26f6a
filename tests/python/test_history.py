"""Who, why and what changed."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg_pool import ConnectionPool

import everwas
from tests.support.cluster import connect, value
from tests.support.data import ALWAYS, everwas_command, json_lines, observed_things, rows, thing


def context_of(store, version):
    return store.history(version.entity_id)[-1].context


def test_diff_and_history(dsn, db, store):
    first = thing(store, name="a", any={"same": 1, "a/b": {"x": [1]}, "gone": None, "whole": {"y": 1}})
    db.execute("""SET ROLE everwas_writer; SET everwas.context = '{"reason": "fixed"}'""")
    content = {"link": None, "any": {"same": 1.0, "a/b": {"x": [1, 2]}, "whole": 5}}
    second = everwas.Store(db).update_entity(first.version_id, content)
    changes = [
        {"path": "/any/a~1b/x", "before": [1], "after": [1, 2]},
        {"path": "/any/gone", "before": None},
        {"path": "/any/whole", "before": {"y": 1}, "after": 5},
        {"path": "/link", "after": None},
        {"path": "/name", "before": "a"},
    ]
    older, newer = store.history(first.entity_id)
    assert (older.saved_by, older.context, [c["path"] for c in older.changes]) == ("postgres", None, ["/any", "/name"])
    assert newer == everwas.HistoryEntry(
        2, second.version_id, second.recorded_at, "everwas_writer", {"reason": "fixed"}, changes
    )
    assert (
        json_lines(dsn, "diff", first.version_id, first.entity_id)
        == json_lines(dsn, "diff", first.entity_id)
        == changes
    )
    assert store.diff(first.version_id, first.version_id) == []
    shown = everwas_command(dsn, "history", first.entity_id).stdout
    assert 'by everwas_writer  {"reason":"fixed"}\n    ~ /any/a~1b/x  [1] → [1,2]\n    - /any/gone  null' in shown


def test_a_context_goes_with_its_last_version_and_that_of_a_deletion_stays(dsn, db, store):
    batch = store.batch()
    drafts = [batch.create_entity(thing(store).schema_version_id, {}) for _ in range(2)]
    with store.context(reason="private"):
        batch.submit()
    with store.context(reason="a retry"):
        batch.submit()
    for draft in drafts:
        assert context_of(store, draft) == {"reason": "private"}
        with store.context(actor="u1"), store.context(reason="asked"):
            store.delete_entity(draft.entity_id)
    [entry] = store.history(drafts[0].entity_id)
    assert (entry.version_id, entry.changes, entry.context) == (None, None, {"actor": "u1", "reason": "asked"})
    assert "private" not in str(rows(db)) and "retry" not in str(rows(db))
    assert everwas_command(dsn, "history", drafts[0].version_id).stdout.startswith("Deleted")


def test_the_audit_log_is_the_feed_with_who_and_why(store):
    observed_things(store, 3)
    with store.context(actor="u2"):
        store.forget(*ALWAYS, batch_size=1)
        store.retire_field("things", "/name")
    log = list(store.audit_log(page_size=3))
    assert [(entry.seq, entry.kind, entry.content) for entry in log] == [
        (c.seq, c.kind, c.content) for c in store.changes()
    ]
    assert [entry.context for entry in log] == [None] * 2 + [{"actor": "u2"}] * 7
    assert list(store.audit_log(descending=True, page_size=2)) == log[::-1]


@pytest.mark.parametrize("setting", ["[]", "null", "{", '{"a": 1e99999}', '{"a": "' + "x" * 4090 + '"}'], ids=range(5))
def test_a_bad_context_is_refused(db, setting):
    db.execute("SELECT set_config('everwas.context', %s, false)", [setting])
    with pytest.raises(everwas.Invalid, match="JSON object of at most 4096 bytes"):
        thing(everwas.Store(db))


def test_list_references(store):
    target, gone = thing(store, name="old"), thing(store)
    holder = thing(store, link=target.version_id)
    current = store.update_entity(target.version_id, {"name": "new"})
    assert store.list_references(holder.version_id) == [
        everwas.ListedReference(
            "/content/link", target.entity_id, target.version_id, target.content, current.version_id, current.content
        )
    ]
    holder = thing(store, link=gone.version_id)
    store.delete_entity(gone.entity_id)
    assert store.list_references(holder.version_id) == [
        everwas.ListedReference("/content/link", gone.entity_id, gone.version_id, None, None, None)
    ]


@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_context_follows_its_thread(dsn, store, is_pooled):
    thing(store)
    together = threading.Barrier(4)
    with ConnectionPool(dsn, min_size=1, max_size=1, open=True) as pool:
        shared = everwas.Store(pool) if is_pooled else store

        def work(n):
            with shared.context(**({"n": n} if n else {})):
                together.wait(60)
                return shared.create_entity("things", {})

        with ThreadPoolExecutor(4) as threads:
            saved = list(threads.map(work, range(4)))
        saved.append(shared.create_entity("things", {}))
    assert [context_of(store, version) for version in saved] == [None, {"n": 1}, {"n": 2}, {"n": 3}, None]


def test_a_context_follows_its_task(dsn, store):
    thing(store)

    async def work(client, n):
        with client.context(n=n):
            await asyncio.sleep(0)
            return await client.create_entity("things", {})

    async def use():
        async with await psycopg.AsyncConnection.connect(dsn) as lent:
            client = everwas.AsyncStore(lent)
            return await asyncio.gather(*(work(client, n) for n in range(3)))

    assert [context_of(store, version) for version in asyncio.run(use())] == [{"n": n} for n in range(3)]


def test_a_context_leaves_the_applications_own_as_it_was(dsn):
    with connect(dsn, autocommit=False) as lent:
        borrowed = everwas.Store(lent)
        lent.execute("""SET LOCAL everwas.context = '{"own": 1}'""")
        with borrowed.context(n=1):
            assert context_of(borrowed, thing(borrowed)) == {"n": 1}
            with pytest.raises(everwas.Invalid):
                thing(borrowed, name=1)
        assert value(lent, "SHOW everwas.context") == '{"own": 1}'
