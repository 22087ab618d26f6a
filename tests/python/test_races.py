"""Two writers, of which the second is seen to wait for the first."""

import psycopg
import pytest

import everwas
from everwas.client.calls import Call
from tests.support.cluster import connect
from tests.support.concurrency import in_background, waiting
from tests.support.data import ALWAYS, every_read, observed_things, thing, varied_store


def a_type(store, name):
    batch = store.batch()
    batch.create_type(name, {})
    return batch.submit()


def first_entity(store, schema):
    batch = store.batch()
    batch.create_entity(schema.version_id, {})
    return batch.submit()


def begin_retirement(store):
    store._run(Call("SELECT everwas_internal.retire_batch('things', '/name', NULL, NULL)::text", [], list))


def update(store, known):
    return store.update_entity(known["thing"].version_id, {})


def retry(store, known):
    return store.create_entity("things", {}, version_id=known["thing"].version_id, entity_id=known["thing"].entity_id)


# The first writer, the second, and the rule that refuses the second.
RACES = {
    "two next versions": (update, update, "VERSION-6"),
    "deletion, then reference": (
        lambda s, k: s.delete_entity(k["thing"].entity_id),
        lambda s, k: s.create_entity("things", {"link": k["thing"].version_id}),
        "ENTITY-6",
    ),
    "reference, then deletion": (
        lambda s, k: s.create_entity("things", {"link": k["thing"].version_id}),
        lambda s, k: s.delete_entity(k["thing"].entity_id),
        None,
    ),
    "type deleted, then first entity": (
        lambda s, k: s.delete_entity(k["type"].entity_id),
        lambda s, k: first_entity(s, k["type"]),
        "SCHEMA-3",
    ),
    "first entity, then type deleted": (
        lambda s, k: first_entity(s, k["type"]),
        lambda s, k: s.delete_entity(k["type"].entity_id),
        "HISTORY-9",
    ),
    "one name twice": (lambda s, k: a_type(s, "twice"), lambda s, k: a_type(s, "twice"), "SCHEMA-5"),
    "deletion, then retry": (lambda s, k: s.delete_entity(k["thing"].entity_id), retry, "HISTORY-7"),
    "any write, then retry": (update, retry, None),
    "retirement, then writer": (
        lambda s, k: begin_retirement(s),
        lambda s, k: s.create_entity("things", {"name": "secret"}),
        None,
    ),
}


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read", "serializable"])
@pytest.mark.parametrize("race", RACES)
def test_no_race_breaks_a_rule(dsn, db, store, race, isolation):
    first, second, rule = RACES[race]
    known = {"thing": thing(store), "type": store.get_version(store.define_type("unused", {}))}
    with connect(dsn) as other:
        for connection in (db, other):
            connection.execute(f"SET default_transaction_isolation = '{isolation}'")
        late = everwas.Store(other)
        with db.transaction():
            first(everwas.Store(db), known)
            outcome = in_background(second, late, known)
            waiting(dsn)
        if isolation != "read committed":
            assert isinstance(outcome.exception(), psycopg.errors.SerializationFailure)
            outcome = in_background(second, late, known)
        assert (outcome.exception() and outcome.exception().rule) == rule
    assert list(store.list_entities(containing={"name": "secret"})) == store.verify() == []


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read", "serializable"])
def test_a_retirement_takes_what_a_writer_was_saving(dsn, db, store, isolation):
    thing(store)
    with connect(dsn) as other:
        other.execute(f"SET default_transaction_isolation = '{isolation}'")
        with db.transaction():
            saved = thing(everwas.Store(db), name="secret")
            run = in_background(everwas.Store(other).retire_field, "things", "/name")
            waiting(dsn)
        assert (run.result(), store.get_entity(saved.entity_id).content) == (1, {})


def test_a_writer_waits_only_as_long_as_lock_timeout(dsn, db):
    with db.transaction(), everwas.connect(f"{dsn} options='-c lock_timeout=10'") as impatient:
        thing(everwas.Store(db))
        with pytest.raises(psycopg.errors.LockNotAvailable):
            thing(impatient)


def test_readers_never_wait(dsn, db, store):
    varied_store(store)
    seen = next(store.list_observations(*ALWAYS))
    with everwas.connect(f"{dsn} options='-c lock_timeout=1'") as reader:
        before = every_read(reader, seen)
        with db.transaction():
            writer = everwas.Store(db)
            observed_things(writer, 2)
            writer.delete_entity(seen.entity_id)
            begin_retirement(writer)
            assert every_read(reader, seen) == before
