"""SERIALIZABLE parallel writers: those who have nothing in common do not fail, and every rule still holds."""

from contextlib import ExitStack

import psycopg
import pytest

import everwas
from tests.support.cluster import connect
from tests.support.data import at, field


@pytest.fixture
def schema_id(store):
    store.set_writers("parallel")
    schema_id = store.define_type("tools", {"serial": field("string")})
    store.define_index("tools", ["serial"], is_unique=True)
    return schema_id


@pytest.fixture
def begin(dsn):
    """Begins a transaction, and returns its connection."""
    with ExitStack() as stack:

        def begun():
            connection = stack.enter_context(connect(dsn))
            connection.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT")
            return connection

        yield begun


def create(writer, _, serial):
    writer.create_entity("tools", {"serial": serial})


def create_with_ids(writer, schema_id, serial):
    ids = {"entity_id": writer.new_id(), "version_id": writer.new_id(), "schema_version_id": schema_id}
    with writer.context(job=serial):
        writer.create_entity("tools", {"serial": serial}, **ids)


def submit(writer, schema_id, serial):
    batch = writer.batch()
    first = batch.create_entity(schema_id, {"serial": serial})
    second = batch.update_entity(first, {"serial": f"{serial}!"})
    batch.observe(first.version_id, second.version_id, at(0))
    batch.submit()


@pytest.mark.parametrize("work", [create, create_with_ids, submit])
@pytest.mark.parametrize("order", [1, -1])
def test_writers_of_new_entities_all_commit(store, schema_id, begin, work, order):
    connections = [begin() for _ in range(4)]
    for turn in "ab":
        for no, connection in enumerate(connections):
            work(everwas.Store(connection), schema_id, f"{turn}{no}")
    for connection in connections[::order]:
        connection.execute("COMMIT")
    assert (len(list(store.list_entities(resource_name="tools"))), store.verify()) == (8, [])


def test_what_is_not_new_is_judged_as_usual(store, schema_id, begin):
    kept, deleted = (store.create_entity("tools", {"serial": serial}) for serial in "kd")
    store.delete_entity(deleted.entity_id)
    connection = begin()
    writer = everwas.Store(connection)
    assert writer.create_entity("tools", kept.content, version_id=kept.version_id) == kept
    for rule, serial, ids in [
        ("VERSION-7", "x", {"version_id": kept.version_id, "entity_id": kept.entity_id}),
        ("VERSION-6", "x", {"entity_id": kept.entity_id}),
        ("VERSION-9", "x", {"version_id": deleted.version_id}),
        ("HISTORY-7", "x", {"entity_id": deleted.entity_id}),
        ("UNIQUE-1", "k", {}),
    ]:
        with pytest.raises(everwas.Conflict) as refused:
            writer.create_entity("tools", {"serial": serial}, **ids)
        assert refused.value.rule == rule
    connection.execute("COMMIT")
    assert (list(store.list_versions(kept.entity_id)), store.verify()) == ([kept], [])


def test_a_key_that_was_taken_since_the_snapshot_is_a_conflict(store, schema_id, begin):
    late = everwas.Store(begin())
    create(store, schema_id, "same")
    with pytest.raises(psycopg.errors.SerializationFailure):
        create(late, schema_id, "same")


def test_a_deletion_after_a_save_notices_a_new_entity_of_its_type(store, schema_id, begin):
    doomed = store.get_version(store.define_type("doomed", {}))
    late = everwas.Store(begin())
    create(late, schema_id, "a")
    store.create_entity("doomed", {})
    with pytest.raises(psycopg.errors.SerializationFailure):
        late.delete_entity(doomed.entity_id)
