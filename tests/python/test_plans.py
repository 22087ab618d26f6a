"""Work is counted in buffers. It must not grow with the store, whatever the statistics say."""

import orjson
import pytest

import everwas
from tests.benchmarks import workload
from tests.benchmarks.measure import load, payloads, submit_all
from tests.support.cluster import buffers, connect
from tests.support.data import thing

pytestmark = pytest.mark.slow

SMALL, LARGE = 2000, 20_000


def probes(size):
    """Statements that each touch a fixed number of rows, near the end of a store of this size."""
    start = f"'{workload.time_of(size - 600)}'"
    hour = f"{start}, {start}::timestamptz + interval '30 minutes'"
    content, observation = (workload.versions(size - 2, size)[n]["entityId"] for n in (0, 1))
    device = workload.DEVICE["entityId"]

    def submit(versions):
        return f"SELECT everwas.submit('{orjson.dumps(versions).decode()}', atomic => true)"

    reads = {
        "get_entity": f"get_entity('{content}', as_of => now())",
        "all entities": f"list_entities(page_size => 20, after => 'entities_{workload.id_of(size - 600, '')}')",
        "a category": "list_entities('entity_schema', page_size => 20)",
        "observations": "list_entities('observation', page_size => 20)",
        "a small type": "list_entities(resource_name => 'devices', page_size => 20)",
        "a large type": "list_entities(resource_name => 'key-events', page_size => 20)",
        "referring_to": f"list_entities(referring_to => '{content}', page_size => 20)",
        "a range": f"list_observations({hour}, page_size => 20)",
        "all time": "list_observations('-infinity', 'infinity', page_size => 20)",
        "a late page": (
            "list_observations('-infinity', 'infinity', page_size => 20, after => "
            f"'observations_{observation}_{workload.time_of(size - 600).strftime('%Y-%m-%dT%H:%M:%S')}Z')"
        ),
        "a type's range": f"list_observations({start}, 'infinity', 'foreground-periods', page_size => 20)",
        "an empty type's range": "list_observations('-infinity', 'infinity', 'presence', page_size => 20)",
        "the past": f"list_observations({hour}, page_size => 20, as_of => now())",
        "many referrers": f"list_referrers('{device}', page_size => 20)",
        "few referrers": f"list_referrers('{content}', page_size => 20)",
        "changes": "changes(0, 20)",
        "trace": f"trace('{workload.id_of(size - 1, 'main')}')",
        "summarize": f"summarize({hour}, 'foreground-periods', '/app', during => 'foreground-periods')",
    }
    return {name: f"SELECT * FROM everwas.{call}" for name, call in reads.items()} | {
        "saving": submit(workload.versions(10**6, 10**6 + 20)),
        "retrying": submit(workload.versions(size - 20, size)),
        "correcting": submit(workload.corrections(size - 20, size)),
        "deleting content": f"SELECT everwas.delete_entity('{content}')",
        "deleting an observation": f"SELECT everwas.delete_entity('{observation}')",
        "forgetting": f"SELECT everwas_internal.forget_batch({hour}, NULL, NULL, NULL, NULL, NULL, 20, NULL)",
        "rebuilding entities": "SELECT everwas_internal.rebuild_batch(20, NULL)",
        "rebuilding versions": "SELECT everwas_internal.rebuild_batch(20, ROW(true, NULL, 0, false))",
        "retiring": (
            "SELECT everwas_internal.retire_batch('key-events', '/code', 20, "
            "everwas_internal.retire_batch('key-events', '/code', 20, NULL))"
        ),
        "a caller's own range": (
            f"SELECT * FROM everwas.current_observations WHERE fact_range && tstzrange({start}, {start}, '[]')"
        ),
    }


def test_the_past_of_a_long_chain_is_found_at_once(db, store):
    first = latest = thing(store)
    batch = store.batch()
    for _ in range(5000):
        latest = batch.update_entity(latest, {})
    batch.submit()
    past, now = (
        f"SELECT * FROM everwas.get_entity('{first.entity_id}', '{t}')" for t in (first.recorded_at, "infinity")
    )
    assert buffers(db, past) <= buffers(db, now) + 10


@pytest.mark.parametrize("statistics", ["none", "of nearly empty tables", "fresh"])
def test_ten_times_the_data_is_not_much_more_work(dsn, statistics):
    with connect(dsn) as db:
        submit_all(db, payloads(workload.SET_UP + workload.versions(0, 20)))
        if statistics == "of nearly empty tables":
            db.execute("VACUUM ANALYZE")
        # This connection plans everything now, and keeps those plans.
        for statement in probes(20).values():
            for _ in range(3):
                buffers(db, statement)

        work = []
        for first, last in [(20, SMALL), (SMALL, LARGE)]:
            load(db, first, last)
            if statistics == "fresh":
                db.execute("ANALYZE")
            work.append({name: buffers(db, statement) for name, statement in probes(last).items()})
        assert {
            name: (small, work[1][name]) for name, small in work[0].items() if work[1][name] > 1.6 * small + 10
        } == {}
        assert everwas.Store(db).verify() == []
