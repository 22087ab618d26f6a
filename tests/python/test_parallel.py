"""Writers that do not wait for each other, and the feed that they leave."""

from contextlib import suppress

import psycopg
import pytest

import everwas
from tests.support.cluster import connect, value
from tests.support.concurrency import ISOLATIONS
from tests.support.data import at, damage, keyed_store, thing, varied_store


@pytest.fixture(autouse=True)
def _parallel(store):
    store.set_writers("parallel")


def names(changes):
    return [change.content and change.content["name"] for change in changes if change.category != "entity_schema"]


# Under SERIALIZABLE, PostgreSQL may refuse either of two transactions that touch the same index page.
@pytest.mark.parametrize("isolation", ISOLATIONS[:2])
def test_writers_of_different_entities_never_wait(dsn, db, store, isolation):
    site, (first, *_) = keyed_store(store)
    second = store.create_entity("tools", {"site": site.version_id})
    schema = store.get_version(first.schema_version_id)
    resent = {"entityId": schema.entity_id, "versionId": schema.version_id, "category": schema.category}
    resent |= {"previousVersionId": None, "schemaVersionId": None, "content": schema.content}
    thing(store)

    def work(writer, own, serial):
        writer.define_type("tools", schema.content["fields"])
        writer.submit([resent])
        writer.define_index("tools", ["serial"], is_unique=True)
        [made] = writer.put_entities("tools", ["serial"], [{"serial": serial, "site": site.version_id}])
        writer.observe(site.version_id, made.version_id, at(0))
        writer.delete_entity(own.entity_id)

    with connect(f"{dsn} options='-c lock_timeout=1'") as other:
        for connection in (db, other):
            connection.execute(f"SET default_transaction_isolation = '{isolation}'")
        with db.transaction():
            work(everwas.Store(db), first, "x")
            with other.transaction():
                work(everwas.Store(other), second, "y")
                everwas.Store(other).update_entity(site.version_id, {"code": "B"})
            everwas.Store(db).create_entity("tools", {"serial": "z", "site": site.version_id})
    assert (store.verify(), store.stats()["writers"]) == ([], "parallel")


def test_the_feed_is_in_the_order_of_commits_and_pages_both_ways(db, store):
    thing(store, name="first")
    with db.transaction():
        slow = everwas.Store(db)
        doomed = thing(slow, name="doomed")
        with suppress(KeyError), db.transaction():
            raise KeyError(thing(slow, name="undone"))
        batch = slow.batch()
        for name in "abc":
            batch.create_entity(doomed.schema_version_id, {"name": name})
        batch.submit()
        slow.delete_entity(doomed.entity_id)
        thing(store, name="quick")
        seen = list(store.changes())
        assert slow.verify() == []
        slow.set_writers("serial")
        thing(slow, name="serial")
    store.set_writers("parallel")
    thing(store, name="last")
    feed = list(store.changes())
    assert (names(seen), feed[: len(seen)]) == (["first", "quick"], seen)
    assert names(store.changes(seen[-1].seq)) == ["a", "b", "c", None, "serial", "last"]
    for size in (1, 2, 3):
        assert list(store.changes(page_size=size)) == feed
        assert [entry.seq for entry in store.audit_log(page_size=size, descending=True)] == [c.seq for c in feed[::-1]]


@pytest.mark.parametrize("setting", ["SET CONSTRAINTS ALL IMMEDIATE", "SET LOCAL session_replication_role = replica"])
def test_no_setting_keeps_a_change_out_of_the_feed(db, store, setting):
    with db.transaction():
        db.execute(f"{setting}; SET LOCAL ROLE everwas_writer")
        writer = everwas.Store(db)
        with writer.context(why="secret"):
            gone = thing(writer, name="gone")
        writer.delete_entity(gone.entity_id)
        thing(writer, name="kept")
    assert (names(store.changes()), store.verify()) == ([None, "kept"], [])


@pytest.mark.parametrize("isolation", ISOLATIONS[:2])
def test_a_context_goes_when_two_writers_delete_its_last_rows(db, store, isolation):
    schema_id = thing(store).schema_version_id
    with store.context(why="secret"):
        batch = store.batch()
        pair = [batch.create_entity(schema_id, {}) for _ in range(2)]
        batch.submit()
    db.execute(f"SET default_transaction_isolation = '{isolation}'")
    with suppress(psycopg.errors.SerializationFailure), db.transaction():
        everwas.Store(db).delete_entity(pair[0].entity_id)
        store.delete_entity(pair[1].entity_id)
    store.delete_entity(pair[0].entity_id)
    assert not any("secret" in line for line in store.export())


@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_writers_own_place_in_the_feed_neither_ages_its_snapshot_nor_hides_anothers(db, store, is_overtaken):
    thing(store)
    db.execute("SET default_transaction_isolation = 'repeatable read'")
    with suppress(psycopg.errors.SerializationFailure), db.transaction():
        db.execute("SET CONSTRAINTS ALL IMMEDIATE; SELECT")
        if is_overtaken:
            thing(store, name="unseen")
        thing(everwas.Store(db))
        thing(everwas.Store(db))
        everwas.Store(db).define_index("things", ["name"])
    assert (store.list_indexes() == [], store.verify()) == (is_overtaken, [])


def test_nothing_goes_back_when_the_clock_does(db, store):
    first = thing(store, name="first")
    db.execute(
        "SELECT setval(s, pg_sequence_last_value(s) + 1e10::bigint) FROM unnest(%s::regclass[]) s",
        [["everwas.last_feed_seq", "everwas.last_recorded_microsecond"]],
    )
    ahead = store.update_entity(first.version_id, {"name": "ahead"})
    store.set_writers("serial")
    assert thing(store, name="later").recorded_at == ahead.recorded_at > value(db, "SELECT now()")
    assert names(store.changes()) == ["first", "ahead", "later"]


def test_parallel_writers_come_after_serial_ones_whose_clock_was_ahead(db, store):
    store.set_writers("serial")
    thing(store, name="ahead")
    damage(db, "UPDATE versions SET seq = seq + 1e10::bigint, recorded_at = recorded_at + interval '1 hour'")
    store.set_writers("parallel")
    thing(store, name="later")
    assert (names(store.changes()), store.verify()) == (["ahead", "later"], [])


def test_verify_names_a_change_that_has_no_place_in_the_feed(db, store):
    saved = thing(store)
    damage(db, "UPDATE calls SET feed_seq = NULL WHERE feed_seq = (SELECT max(feed_seq) FROM calls)")
    assert [fault.version_id for fault in store.verify()] == [saved.version_id]


def test_the_feed_is_the_same_after_an_export_or_a_dump_and_goes_on(cluster, own_cluster, dsn, db, store, new_database):
    varied_store(store)
    with db.transaction():
        thing(everwas.Store(db), name="earlier, and committed later")
        thing(store, name="later")
    # The other server has not come to these transaction ids yet.
    db.execute("SELECT setval('everwas.last_committer', 1e9::bigint)")
    feed = list(store.audit_log())
    own_cluster.psql(own_cluster.dsn, input=cluster.run("pg_dump", "-d", dsn, "--no-privileges").stdout)
    own_cluster.install(own_cluster.dsn)
    with everwas.connect(new_database()) as restored, connect(own_cluster.dsn) as dumped:
        restored.restore(store.export())
        assert list(restored.export()) == list(store.export())
        dumped.execute("SET default_transaction_isolation = 'repeatable read'")
        for copy in (restored, everwas.Store(dumped)):
            assert list(copy.audit_log()) == feed
            copy.define_index("things", ["name"])
            thing(copy, name="next")
            assert (names(copy.changes(feed[-1].seq)), copy.verify()) == (["next"], [])


def test_an_unknown_mode_is_refused(store):
    with pytest.raises(everwas.Invalid, match="serial or parallel"):
        store.set_writers("fast")
