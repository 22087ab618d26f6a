import json
import subprocess

import everwas
from tests.support.cluster import EVERWAS, connect, value
from tests.support.concurrency import in_background, waiting
from tests.support.data import damage, thing


def names(changes):
    return [change.content["name"] for change in changes if change.category == "business"]


def test_a_late_commit_is_not_passed_by(dsn, db, store):
    thing(store, name="first")
    with everwas.connect(dsn) as other:
        with db.transaction():
            thing(everwas.Store(db), name="slow")
            quick = in_background(thing, other, name="quick")
            waiting(dsn)
            seen = list(store.changes())
        quick.result()
    assert (names(seen), names(store.changes(seen[-1].seq))) == (["first"], ["slow", "quick"])


def test_an_unrelated_long_transaction_stalls_nothing_and_writes_later(db, store):
    with db.transaction():
        db.execute("SELECT pg_current_xact_id()")
        first = thing(store, name="first")
        seen = list(store.changes())
        assert thing(everwas.Store(db), name="from the older transaction").recorded_at > first.recorded_at
    assert (names(seen), names(store.changes(seen[-1].seq))) == (["first"], ["from the older transaction"])


def test_a_reader_goes_on_after_an_older_backup_is_restored_elsewhere(cluster, own_cluster, dsn, store):
    thing(store, name="in the backup")
    backup = cluster.run("pg_dump", "-d", dsn, "--no-privileges").stdout
    thing(store, name="lost with the old cluster")
    last = list(store.changes())[-1].seq
    own_cluster.psql(own_cluster.dsn, input=backup)
    with everwas.connect(own_cluster.dsn) as restored:
        thing(restored, name="after the restore")
        assert names(restored.changes(last)) == ["after the restore"]


def test_nothing_goes_back_when_the_clock_does(db, store):
    ahead = thing(store)
    damage(db, "UPDATE versions SET seq = seq + 1e12::bigint, recorded_at = recorded_at + interval '1 day'")
    before = list(store.changes())[-1]
    store.delete_entity(ahead.entity_id)
    thing(store)
    assert [(c.kind, c.recorded_at) for c in store.changes(before.seq)] == [
        ("deleted", before.recorded_at),
        ("saved", before.recorded_at),
    ]


def test_only_a_change_notifies(dsn, store):
    with connect(dsn) as listener:

        def notified():
            listener.execute("NOTIFY marker")
            channels = []
            for notification in listener.notifies():
                if notification.channel == "marker":
                    return channels
                channels.append(notification.channel)
            raise AssertionError

        saved = thing(store, name="a")
        listener.execute("LISTEN everwas; LISTEN marker")
        count = value(listener, "SELECT count(*) FROM everwas.changes()")
        store.create_entity("things", saved.content, version_id=saved.version_id)
        assert (notified(), value(listener, "SELECT count(*) FROM everwas.changes()")) == ([], count)
        for change in (
            lambda: thing(store),
            lambda: store.delete_entity(saved.entity_id),
            lambda: store.retire_field("things", "/name"),
        ):
            change()
            assert notified() == ["everwas"]


def test_a_follower_wakes_on_a_notification(store):
    thing(store, name="first")
    follower = store.follow_changes(poll_seconds=600)
    assert names([next(follower), next(follower)]) == ["first"]
    coming = in_background(next, follower)
    thing(store, name="second")
    assert names([coming.result(120)]) == ["second"]
    follower.close()


def test_the_command_follows_through_a_server_restart(own_cluster):
    dsn = own_cluster.installed()
    with subprocess.Popen([*EVERWAS, "--db", dsn, "changes", "--follow", "--json"], stdout=subprocess.PIPE) as follower:
        try:
            for expected in (["things", "0"], ["1"], ["2"]):
                with everwas.connect(dsn) as store:
                    thing(store, name=expected[-1])
                contents = [json.loads(follower.stdout.readline())["content"] for _ in expected]
                assert [content.get("name", content.get("resourceName")) for content in contents] == expected
                own_cluster.server.stop("immediate" if "1" in expected else "fast")
                own_cluster.server.start()
        finally:
            follower.kill()
