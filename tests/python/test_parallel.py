"""Writers that do not wait for each other, and the feed that they leave."""

from contextlib import suppress

import psycopg
import pytest

import everwas
from tests.support.cluster import connect, temporary_cluster, value, wait_until
from tests.support.concurrency import ISOLATIONS
from tests.support.data import at, damage, keyed_store, thing, varied_store


@pytest.fixture(autouse=True)
def _parallel(store):
    store.set_writers("parallel")


def names(changes):
    return [change.content and change.content["name"] for change in changes if change.category != "entity_schema"]


# These look up keys and entities on the same index pages, which SERIALIZABLE takes for a conflict.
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


@pytest.mark.parametrize("loss", ["UPDATE calls SET feed_seq = NULL", "DELETE FROM calls"])
@pytest.mark.parametrize("lost", [[0], [1], [2], [3], [4], [1, 2], [0, 1, 2, 3, 4]], ids=str)
def test_rebuild_gives_a_change_its_place_in_the_feed_back(db, store, new_database, loss, lost):
    gone = thing(store)
    first = thing(store, link=gone.version_id)
    store.update_entity(first.version_id, {})
    store.delete_entity(gone.entity_id)
    thing(store, link=first.version_id)
    feed = list(store.changes())
    damage(db, f"{loss} WHERE feed_seq IN ({', '.join(str(feed[n].seq) for n in lost)})")
    assert {fault.entity_id for fault in store.verify()} == {feed[n].entity_id for n in lost}

    assert (store.rebuild(), store.verify()) == (len(lost), [])
    order = [change.version_id for change in store.changes()]
    assert sorted(order, key=str) == sorted((change.version_id for change in feed), key=str)
    assert order.index(first.version_id) < order.index(None)
    with everwas.connect(new_database()) as restored:
        assert restored.restore(store.export())["version"] == 4


def test_a_logical_replica_has_the_same_feed_and_can_take_over():
    with temporary_cluster(wal_level="logical") as cluster:
        primary_dsn, replica_dsn = cluster.installed(), cluster.installed()
        with connect(primary_dsn) as primary, connect(replica_dsn) as replica:
            primary.execute("CREATE PUBLICATION store FOR TABLES IN SCHEMA everwas")
            primary.execute("SELECT pg_create_logical_replication_slot('store', 'pgoutput')")
            options = "create_slot = false, copy_data = false"
            subscribe = f"CREATE SUBSCRIPTION store CONNECTION %L PUBLICATION store WITH ({options})"
            replica.execute(value(replica, "SELECT format(%s, %s::text)", subscribe, primary_dsn))
            old, new = everwas.Store(primary), everwas.Store(replica)
            old.set_writers("parallel")
            varied_store(old)
            thing(old, name="last")
            wait_until(lambda: list(new.list_entities(containing={"name": "last"})), "the replica")
            replica.execute("ALTER SUBSCRIPTION store DISABLE")
            feed = list(old.changes())
            assert list(new.changes()) == feed
            thing(new, name="next")
            assert (names(new.changes(feed[-1].seq)), new.verify()) == (["next"], [])


def test_writers_that_send_no_notification_can_be_prepared_and_an_export_remembers():
    with temporary_cluster(max_prepared_transactions=1) as cluster:
        dsn = cluster.installed()
        with connect(dsn) as db, connect(dsn) as listener, connect(cluster.installed()) as restored:
            store = everwas.Store(db)
            listener.execute("LISTEN everwas")
            db.execute("SELECT everwas.set_writers('serial', notify => false); SELECT everwas.set_writers('parallel')")
            db.execute("BEGIN")
            store.delete_entity(thing(store).entity_id)
            db.execute("PREPARE TRANSACTION 'saved'")
            db.execute("COMMIT PREPARED 'saved'")
            db.execute("NOTIFY everwas, 'end'")
            # The first tells followers to poll.
            assert [notice.payload for notice in listener.notifies(stop_after=2)] == ["", "end"]
            assert ([change.kind for change in store.changes()], store.verify()) == (["saved", "deleted"], [])

            everwas.Store(restored).restore(store.export())
            stats = everwas.Store(restored).stats()
            assert (stats["writers"], stats["notify"]) == ("parallel", False)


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
