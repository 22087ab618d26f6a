"""Jobs that once grew with the square of their data. Ten times as much may cost 15 times the buffers."""

import pytest

import everwas
from everwas.client.calls import Call
from tests.support.cluster import connect, value
from tests.support.data import ALWAYS, array_of, at, field, thing

pytestmark = pytest.mark.slow

SMALL = 300
_BUFFERS = """
    SELECT sum(pg_stat_get_blocks_fetched(oid)) FROM pg_class
    WHERE relnamespace IN ('everwas'::regnamespace, 'pg_toast'::regnamespace)"""


def observe_each(store, count, content=lambda n, earlier: {}, period=lambda n: (at(n), at(n + 1))):
    observer, batch, seen = thing(store), store.batch(), None

    for n in range(count):
        seen = batch.create_entity(observer.schema_version_id, content(n, seen))
        batch.observe(observer.version_id, seen.version_id, *period(n))
    batch.submit()
    return observer


def counted(rows, expected):
    assert len(list(rows)) == expected


def forgetting_a_chain(store, size, period=lambda n: (at(n), None)):
    observe_each(store, size, lambda n, earlier: {"link": earlier and earlier.version_id}, period)
    return lambda: counted(range(store.forget(*ALWAYS, batch_size=20).contents_deleted), size)


def forgetting_a_chain_that_points_forward_in_time(store, size):
    return forgetting_a_chain(store, size, lambda n: (at(-n), None))


def _beside_a_type_that_never_matches(store, size):
    observer = observe_each(store, size, lambda n, earlier: {"name": "wanted"})
    batch = store.batch()
    other = batch.create_entity(store.define_type("others", {}), {})
    for n in range(size):
        batch.observe(observer.version_id, other.version_id, at(n))
    batch.submit()
    return {"containing": {"name": "wanted"}}


def paging_with_a_filter(store, size):
    filters = _beside_a_type_that_never_matches(store, size)
    return lambda: counted(store.list_observations(*ALWAYS, page_size=20, **filters), size)


def forgetting_with_a_filter(store, size):
    filters = _beside_a_type_that_never_matches(store, size)
    return lambda: counted(range(store.forget(*ALWAYS, batch_size=20, **filters).observations_deleted), size)


def paging_the_past(store, size):
    observe_each(store, size)
    listed, batch = list(store.list_observations(*ALWAYS)), store.batch()
    for observation in listed:
        batch.update_entity(observation, observation.content | {"timeZone": "UTC"})
    batch.submit()
    return lambda: [
        counted(store.list_observations(*ALWAYS, name, page_size=20, as_of=listed[0].recorded_at), size)
        for name in (None, "things")
    ]


def paging_periods_under_way(store, size):
    observe_each(store, size, period=lambda n: (at(n // 50), at(10**6)))
    return lambda: [
        counted(store.list_observations(at(10**5), "infinity", name, page_size=20), size) for name in (None, "things")
    ]


def retiring_beside_many_references(store, size):
    target = thing(store).version_id
    store.define_type("lists", {"title": field("string"), "links": array_of("reference"), "pad": field("json")})
    padding = [str(store.new_id()) for _ in range(size)]
    store.create_entity("lists", {"title": "gone", "links": [target] * size, "pad": padding})
    return lambda: counted(range(store.retire_field("lists", "/title")), 1)


def reading_many_types(store, size):
    observer, batch = thing(store), store.batch()
    for n in range(size):
        seen = batch.create_entity(batch.create_type(f"type-{n}", {}).version_id, {})
        batch.observe(observer.version_id, seen.version_id, at(n))
    batch.submit()
    return lambda: [
        counted(store.stats()["types"], size + 1),
        counted(store.list_observations(*ALWAYS, page_size=20), size),
    ]


def deleting_all_but_the_middle_of_a_call(store, size, mode="serial"):
    store.set_writers(mode)
    schema_version_id, batch = thing(store).schema_version_id, store.batch()
    ids = [batch.create_entity(schema_version_id, {}).entity_id for _ in range(size)]
    with store.context(why="one call"):
        batch.submit()
    doomed = ids[: size // 2] + ids[: size // 2 : -1]
    return lambda: _in_one_statement(store, "SELECT everwas.delete_entity(unnest(%s::uuid[]))", doomed)


def deleting_all_but_the_middle_of_a_parallel_call(store, size):
    return deleting_all_but_the_middle_of_a_call(store, size, "parallel")


def putting_one_key_again_and_again(store, size):
    store.set_writers("parallel")
    thing(store, name="same")
    store.define_index("things", ["name"], is_unique=True)
    put = "SELECT count(*) FROM unnest(%s::jsonb[]) c, everwas.put_entities('things', '{name}', c)"
    return lambda: _in_one_statement(store, put, ['[{"name": "same"}]'] * size)


def _in_one_statement(store, statement, values):
    store._run(Call(statement, [values], list))


@pytest.mark.parametrize(
    "prepare",
    [
        forgetting_a_chain,
        forgetting_a_chain_that_points_forward_in_time,
        paging_with_a_filter,
        forgetting_with_a_filter,
        paging_the_past,
        paging_periods_under_way,
        retiring_beside_many_references,
        reading_many_types,
        deleting_all_but_the_middle_of_a_call,
        deleting_all_but_the_middle_of_a_parallel_call,
        putting_one_key_again_and_again,
    ],
)
def test_ten_times_the_data(new_database, prepare):
    def buffers(db):
        db.execute("SELECT pg_stat_force_next_flush()")
        return value(db, _BUFFERS)

    work = []
    for size in (SMALL, 10 * SMALL):
        with connect(new_database()) as db:
            job = prepare(everwas.Store(db), size)
            before = buffers(db)
            job()
            work.append(buffers(db) - before)
    assert 0 < work[1] <= 15 * work[0], work
