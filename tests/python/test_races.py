"""Two writers, of which the second is seen to wait for the first. Each race runs in both modes."""

from types import SimpleNamespace

import psycopg
import pytest

import everwas
from everwas.activity.items import Bucket
from everwas.activity.recording import Recorder
from everwas.client.calls import Call
from tests.support.activitywatch import bucket, event, export
from tests.support.cluster import connect
from tests.support.concurrency import ISOLATIONS, has_to_wait, in_background, waiting
from tests.support.data import ALWAYS, at, every_read, field, observed_things, thing, varied_store

TOOL = {"serial": field("json"), "held": field("reference", onDelete="restrict"), "link": field("reference")}


def prepared(store):
    store.define_type("tools", TOOL)
    store.define_index("tools", ["serial"], is_unique=True)
    return SimpleNamespace(
        thing=thing(store),
        tool=store.create_entity("tools", {"serial": "old"}),
        type=store.get_version(store.define_type("unused", {})),
        id=store.new_id(),
    )


def a_type(store, known):
    batch = store.batch()
    batch.create_type("twice", {})
    return batch.submit()


def first_entity(store, known):
    batch = store.batch()
    batch.create_entity(known.type.version_id, {})
    return batch.submit()


def begin_retirement(store, known=None):
    store._run(Call("SELECT everwas_internal.retire_batch('things', '/name', NULL, NULL)::text", [], list))


def update(store, known):
    return store.update_entity(known.thing.version_id, {})


def retry(store, known):
    return store.create_entity("things", {}, version_id=known.thing.version_id, entity_id=known.thing.entity_id)


def with_id(which, **content):
    return lambda store, known: store.create_entity("things", content, **{which: known.id})


def tool(**content):
    return lambda store, known: store.create_entity("tools", content)


def refer(name):
    return lambda store, known: store.create_entity("tools", {name: known.thing.version_id})


def delete(what):
    return lambda store, known: store.delete_entity(getattr(known, what).entity_id)


def put(**content):
    return lambda store, known: store.put_entities("tools", ["serial"], [content])


def give_up_key(store, known):
    return store.update_entity(known.tool.version_id, {"serial": "other"})


def narrow_tools(store, known):
    store.define_type("tools", TOOL | {"serial": field("string", enum=["old"])})


def twins(store, known):
    return [thing(store, name="twin") for _ in range(2)]


def unique_names(store, known):
    return store.define_index("things", ["name"], is_unique=True)


def record(name):
    def run(store, known):
        source = Recorder(store, Bucket(name, "currentwindow", "laptop")).source
        return store.record_events(source, [{"startAt": at(0), "endAt": at(1), "content": {"title": "secret"}}])

    return run


# The first writer, the second, and the rule or else the status that refuses the second.
RACES = {
    "two next versions": (update, update, "VERSION-6"),
    "one entity id twice": (with_id("entity_id"), with_id("entity_id"), "VERSION-6"),
    "one version twice": (with_id("version_id"), with_id("version_id"), None),
    "one version id twice": (with_id("version_id"), with_id("version_id", name="other"), "VERSION-7"),
    "a version id that is deleted at once": (
        lambda s, k: s.delete_entity(with_id("version_id")(s, k).entity_id),
        with_id("version_id"),
        "VERSION-9",
    ),
    "one key twice": (tool(serial=1), tool(serial=1.0), "UNIQUE-1"),
    "one key put twice": (put(serial="new"), put(serial="new", link=None), None),
    "a key given up, then taken": (give_up_key, tool(serial="old"), None),
    "a key given up, then put": (give_up_key, put(serial="old", link=None), None),
    "a key deleted, then taken": (delete("tool"), tool(serial="old"), None),
    "a key kept, then taken": (put(serial="old", link=None), tool(serial="old"), "UNIQUE-1"),
    "a key changed, then put as it was": (put(serial="old", link=None), put(serial="old"), None),
    "a key deleted, then put as it was": (delete("tool"), put(serial="old"), None),
    "a narrower type, then a put": (narrow_tools, put(serial="new"), "FIELD-1"),
    "a narrower type, then a new entity": (narrow_tools, tool(serial="new"), "FIELD-1"),
    "a narrower type, then a next version": (narrow_tools, give_up_key, "FIELD-1"),
    "a new entity, then a narrower type": (tool(serial="new"), narrow_tools, None),
    "deletion, then reference": (delete("thing"), refer("link"), "ENTITY-6"),
    "next version and deletion, then reference": (
        lambda s, k: (update(s, k), delete("thing")(s, k)),
        refer("link"),
        "ENTITY-6",
    ),
    "deletion, then restriction": (delete("thing"), refer("held"), "ENTITY-6"),
    "reference, then deletion": (refer("link"), delete("thing"), None),
    "restriction, then deletion": (refer("held"), delete("thing"), "REFERENCE-2"),
    "next version, then deletion": (update, delete("thing"), None),
    "deletion, then next version": (delete("thing"), update, 410),
    "two deletions": (delete("thing"), delete("thing"), None),
    "type deleted, then first entity": (delete("type"), first_entity, "SCHEMA-3"),
    "first entity, then type deleted": (first_entity, delete("type"), "HISTORY-9"),
    "one name twice": (a_type, a_type, "SCHEMA-5"),
    "one type defined twice": (lambda s, k: s.define_type("new", {}), lambda s, k: s.define_type("new", {}), None),
    "deletion, then retry": (delete("thing"), retry, "HISTORY-7"),
    "next version, then retry": (update, retry, None),
    "index, then writer": (unique_names, twins, "UNIQUE-1"),
    "writer, then index": (twins, unique_names, "UNIQUE-1"),
    "retirement, then writer": (begin_retirement, lambda s, k: s.create_entity("things", {"name": "secret"}), None),
    "one event from two buckets": (record("one"), record("other"), None),
    "serial, then writer": (lambda s, k: (s.set_writers("parallel"), s.set_writers("serial")), update, None),
    "parallel, then writer": (lambda s, k: (s.set_writers("serial"), s.set_writers("parallel")), update, None),
    "writer, then a change of mode": (update, lambda s, k: (s.set_writers("serial"), s.set_writers("parallel")), None),
}
# What the second does not depend on may pass an old snapshot by, as if it had come first.
INDEPENDENT = {"reference, then deletion", "next version, then retry", "a new entity, then a narrower type"}


@pytest.mark.parametrize("isolation", ISOLATIONS)
@pytest.mark.parametrize("race", RACES)
def test_no_race_breaks_a_rule(dsn, db, store, mode, race, isolation):
    (first, second, rule), known = RACES[race], prepared(store)
    with connect(dsn) as other:
        for connection in (db, other):
            connection.execute(f"SET default_transaction_isolation = '{isolation}'")
        late = everwas.Store(other)
        with db.transaction():
            first(everwas.Store(db), known)
            outcome = in_background(second, late, known)
            waiting(dsn)
        if isolation != "read committed" and (outcome.exception() or mode == "serial" or race not in INDEPENDENT):
            assert isinstance(outcome.exception(), psycopg.errors.SerializationFailure)
            outcome = in_background(second, late, known)
        assert ((problem := outcome.exception()) and (problem.rule or problem.status)) == rule
    assert list(store.list_entities(containing={"name": "secret"})) == store.verify() == []
    assert len(list(store.list_observations(*ALWAYS))) == ("event" in race)


UPKEEP = {
    "retirement": lambda store: store.retire_field("app-windows", "/title"),
    "forget": lambda store: store.forget(*ALWAYS).observations_deleted,
    "privacy rule": lambda store: store.add_privacy_rule("secre[t]"),
}


@pytest.mark.parametrize("isolation", ISOLATIONS)
@pytest.mark.parametrize("job", UPKEEP)
def test_upkeep_takes_what_a_writer_was_saving(dsn, db, store, load, mode, job, isolation):
    load(export(bucket([event(9, title="other")])))
    store.forget(*ALWAYS)
    with connect(dsn) as other:
        other.execute(f"SET default_transaction_isolation = '{isolation}'")
        with db.transaction():
            record("windows")(everwas.Store(db), None)
            run = in_background(UPKEEP[job], everwas.Store(other))
            waiting(dsn)
        assert run.result() == 1
    assert (any("secret" in line for line in store.export()), store.verify()) == (False, [])


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_a_privacy_rule_holds_for_a_writer_who_waited_for_it(dsn, db, store, mode, isolation):
    with everwas.connect(dsn) as late, connect(dsn) as other:
        other.execute(f"SET default_transaction_isolation = '{isolation}'")
        with db.transaction():
            db.execute("SELECT everwas_internal.privacy_batch('secre[t]', 'hide', NULL, NULL)")
            outcome = in_background(record("windows"), everwas.Store(other), None)
            waiting(dsn)
        assert isinstance(outcome.exception(), psycopg.errors.SerializationFailure) == (isolation != "read committed")
        record("windows")(late, None)
    assert [each.observed.get("title") for each in store.list_observations(*ALWAYS)] == [None]


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_an_upgrade_waits_for_a_writer_and_keeps_its_save(cluster, dsn, db, store, mode, plain, isolation):
    db.execute(f"SET default_transaction_isolation = '{isolation}'")
    with db.transaction():
        saved = thing(everwas.Store(db))
        upgrade = in_background(cluster.install, dsn, plain)
        waiting(dsn)
    upgrade.result()
    assert (saved.version_id,) in db.execute("SELECT version_id FROM everwas.changes()").fetchall()
    assert db.execute("SELECT everwas.stats() ->> 'writers', (SELECT count(*) FROM everwas.verify())").fetchone() == (
        mode,
        0,
    )


def test_two_imports_of_one_file_add_it_once(dsn, db, store, file, mode):
    path = file(export(bucket([event(n, title=f"{n}") for n in range(1200)])))
    with everwas.connect(dsn) as other:
        with db.transaction():
            db.execute("SELECT pg_advisory_xact_lock(28559150731977075)")
            runs = [in_background(everwas.import_file, each, path) for each in (store, other)]
            waiting(dsn, 2)
        totals = [run.result().total for run in runs]
    assert (sum(t.added for t in totals), sum(t.already_there for t in totals), store.verify()) == (1200, 1200, [])


def test_a_writer_waits_only_as_long_as_lock_timeout(dsn, db, store, mode):
    known = prepared(store)
    with db.transaction(), everwas.connect(f"{dsn} options='-c lock_timeout=10'") as impatient:
        update(everwas.Store(db), known)
        with pytest.raises(psycopg.errors.LockNotAvailable):
            update(impatient, known)


def test_readers_never_wait(dsn, db, store, mode):
    varied_store(store)
    seen = next(store.list_observations(*ALWAYS))
    with everwas.connect(f"{dsn} options='-c lock_timeout=1'") as reader:
        before = every_read(reader, seen)
        with db.transaction():
            writer = everwas.Store(db)
            observed_things(writer, 2)
            writer.delete_entity(seen.entity_id)
            begin_retirement(writer)
            writer.set_writers("parallel" if mode == "serial" else "serial")
            assert every_read(reader, seen) == before


def test_a_put_follows_its_key_to_a_holder_that_is_being_deleted(dsn, db, store):
    store.set_writers("parallel")
    known, heir = prepared(store), store.create_entity("tools", {})
    with connect(dsn) as deleter, connect(dsn) as putter:
        with deleter.transaction():
            with db.transaction():
                batch = everwas.Store(db).batch()
                batch.update_entity(known.tool, {})
                batch.update_entity(heir, {"serial": "old"})
                batch.submit()
                deleted = in_background(everwas.Store(deleter).delete_entity, heir.entity_id)
                waiting(dsn)
                outcome = in_background(put(serial="old", link=None), everwas.Store(putter), known)
                waiting(dsn, 2)
            deleted.result()
            # The commit wakes both, and on a busy machine the put can be first.
            expected = "created" if has_to_wait(dsn, outcome) else "updated"
        assert [saved.outcome for saved in outcome.result()] == [expected]


@pytest.mark.parametrize("race", ["restriction, then deletion", "first entity, then type deleted"])
def test_a_deletion_without_foreign_keys_still_notices_what_its_snapshot_misses(db, store, mode, race):
    (first, second, _), known = RACES[race], prepared(store)
    db.execute("SET session_replication_role = replica; SET default_transaction_isolation = 'repeatable read'")
    with pytest.raises(psycopg.errors.SerializationFailure), db.transaction():
        db.execute("SELECT")
        first(store, known)
        second(everwas.Store(db), known)
    assert store.verify() == []


def record_without_ids(store, start, end):
    name = {"resourceName": "app-windows", "displayName": "Windows", "description": "Windows"}
    source = {"bucket": "windows", "host": "laptop", "type": name | {"fields": {"title": field("string")}}}
    events = [{"startAt": at(start), "endAt": at(end), "content": {"title": f"from {start}"}}]
    return [each.outcome for each in store.record_events(source, events)]


def delete_observer(store):
    store.delete_entity(store.activity_observers()[0].observer_id)


def correct_end(store):
    [observation] = store.list_observations(*ALWAYS)
    store.update_entity(observation.version_id, observation.content | {"endAt": at(3)})


@pytest.mark.parametrize("isolation", ISOLATIONS[:2])
@pytest.mark.parametrize(
    ("first", "period", "outcome", "observations"),
    [(delete_observer, (5, 6), "added", 2), (correct_end, (0, 4), "grown", 1), (correct_end, (0, 2), "shorter", 1)],
)
def test_recording_decides_after_it_has_waited(dsn, db, store, mode, isolation, first, period, outcome, observations):
    record_without_ids(store, 0, 1)
    with connect(dsn) as other:
        other.execute(f"SET default_transaction_isolation = '{isolation}'")
        with db.transaction():
            first(everwas.Store(db))
            late = in_background(record_without_ids, everwas.Store(other), *period)
            waiting(dsn)
        if isinstance(late.exception(), psycopg.errors.SerializationFailure):
            late = in_background(record_without_ids, everwas.Store(other), *period)
        assert late.result() == [outcome]
    assert len(list(store.list_observations(*ALWAYS))) == observations
    assert len(list(store.list_entities(resource_name="app-windows"))) == observations


def test_two_first_recordings_under_old_snapshots_make_one_observer(dsn, db, store, mode):
    record_without_ids(store, 0, 1)
    delete_observer(store)
    with connect(dsn) as other:
        other.execute("SET default_transaction_isolation = 'repeatable read'")
        with db.transaction():
            record_without_ids(everwas.Store(db), 2, 3)
            late = in_background(record_without_ids, everwas.Store(other), 4, 5)
            waiting(dsn)
        assert isinstance(late.exception(), psycopg.errors.SerializationFailure)
        assert (record_without_ids(everwas.Store(other), 4, 5), len(store.activity_observers())) == (["added"], 1)
