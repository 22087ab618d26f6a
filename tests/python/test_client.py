import asyncio
import dataclasses
import inspect
import pickle
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import uuid4

import psycopg
import pytest
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

import everwas
from tests.support.cluster import connect, value, wait_until
from tests.support.concurrency import in_background, waiting
from tests.support.data import ALWAYS, THING_FIELDS, at, observed_things, thing


@pytest.mark.parametrize(
    "number",
    [
        0,
        -(2**63) - 1,
        2**64,
        pytest.param(10**5000, id="huge"),
        0.1,
        1e-7,
        5e-324,
        123456.789,
        Decimal("0.1000000000000000000001"),
        Decimal("1e-400"),
    ],
)
def test_numbers_survive(store, number):
    [back] = store.get_entity(thing(store, any=[number]).entity_id).content["any"]
    assert (type(back), back == number) == (type(number), True)


def test_a_short_decimal_reads_back_as_a_float(store):
    assert repr(thing(store, any=Decimal("2.50")).content["any"]) == "2.5"


def nested(depth):
    inner = []
    for _ in range(depth):
        inner = [inner]
    return inner


@pytest.mark.parametrize(
    "bad",
    [
        float("nan"),
        float("inf"),
        Decimal("NaN"),
        Decimal("1e131072"),
        Decimal("1e-16384"),
        "\0",
        "\\\0",
        "\ud800",
        {"\0": 1},
        {1: 2},
        datetime(2026, 1, 1),
        b"bytes",
        pytest.param(nested(300), id="deep"),
        pytest.param(nested(5000), id="deeper"),
        pytest.param(1 << 10**7, id="huge"),
    ],
)
def test_what_cannot_be_carried_refuses_the_whole_submission(store, bad):
    schema = store.define_type("things", THING_FIELDS)
    batch = store.batch()
    batch.create_entity(schema, {"name": "\\u0000 is only text"})
    batch.create_entity(schema, {})
    batch.versions[1]["content"] = {"any": bad}
    with pytest.raises(everwas.Invalid) as refused:
        batch.submit()
    assert (refused.value.index, list(store.list_entities("business"))) == (1, [])
    assert store.submit(iter(batch.versions[:1]))[0].created


def test_a_rejection_carries_its_problem_and_what_was_saved(store):
    first = thing(store)
    batch = store.batch()
    second, fork = batch.update_entity(first, {"name": "b"}), batch.update_entity(first, {"name": "c"})
    with pytest.raises(everwas.Conflict) as rejected:
        batch.submit()
    error = pickle.loads(pickle.dumps(rejected.value))
    assert (error.status, error.rule, error.index) == (409, "VERSION-6", 1)
    assert (error.version_id, error.current_version_id) == (fork.version_id, second.version_id)
    assert error.saved == [
        everwas.Receipt(second.version_id, store.get_entity(first.entity_id).recorded_at, True, False)
    ]


def test_a_rejection_is_also_a_warning(db):
    notices = []
    db.add_notice_handler(lambda notice: notices.append((notice.severity_nonlocalized, notice.sqlstate)))
    batch = everwas.Store(db).batch()
    batch.create_input_set([])
    with pytest.raises(everwas.Invalid):
        batch.submit()
    assert notices == [("WARNING", "PT400")]


def test_each_status_has_its_class(store):
    gone = thing(store)
    store.delete_entity(gone.entity_id)
    for kind, action in [
        (everwas.Gone, lambda: store.get_entity(gone.entity_id)),
        (everwas.NotFound, lambda: store.get_entity(uuid4())),
        (everwas.TooLarge, lambda: thing(store, name="x" * 11_000_000)),
        (everwas.Invalid, lambda: store.get_entity("no id")),
        (everwas.Invalid, lambda: store.view_sql("\0")),
        (everwas.Invalid, lambda: store.view_sql("\ud800")),
        (everwas.Invalid, lambda: list(store.list_entities(matching="$.["))),
        (everwas.Invalid, lambda: list(store.list_entities(page_size=10**30))),
        (everwas.Invalid, lambda: list(store.list_observations(datetime(2026, 1, 1), "infinity"))),
        (everwas.Invalid, lambda: list(store.list_observations(date(2026, 1, 1), "infinity"))),
    ]:
        with pytest.raises(kind):
            action()


def test_a_batch_refers_to_itself_and_can_be_sent_again(store):
    batch = store.batch()
    schema = batch.create_type("things", THING_FIELDS)
    content = {"any": [1]}
    seen = batch.create_entity(schema.version_id, content)
    batch.observe(
        seen.version_id, seen.version_id, at(0), at(1), "UTC", batch.create_input_set([seen.version_id]).version_id
    )
    first = batch.submit()
    content["any"].append(2)
    assert batch.submit() == [dataclasses.replace(receipt, created=False) for receipt in first]
    [observation] = store.list_observations(*ALWAYS)
    assert (observation.observed, observation.fact_range.lower, observation.fact_range.upper) == (
        {"any": [1]},
        at(0),
        at(1),
    )


def test_lists_page_by_themselves(store):
    observer = observed_things(store, 1003)
    assert len({o.entity_id for o in store.list_observations(*ALWAYS)}) == 1003
    assert len({r.entity_id for r in store.list_referrers(observer.entity_id)}) == 1003
    assert len({c.seq for c in store.changes()}) == len({v.entity_id for v in store.list_entities()}) == 2008


def test_a_lent_connection_keeps_its_settings_and_its_transaction(dsn, store):
    options = "-c datestyle=German -c timezone=Pacific/Kiritimati -c intervalstyle=iso_8601"
    with connect(dsn, autocommit=False, row_factory=dict_row, options=options, prepare_threshold=0) as lent:
        borrowed = everwas.Store(lent)
        assert lent.info.transaction_status == TransactionStatus.IDLE
        saved = thing(borrowed, any=Decimal("0.1000000000000000000001"))
        borrowed.observe(saved.version_id, saved.version_id, at(0), datetime.max.replace(tzinfo=UTC))
        assert borrowed.summarize("-infinity", at(2000), "things") == [
            everwas.SummaryRow(datetime.min.replace(tzinfo=UTC), None, 1, at(2000) - at(0))
        ]
        assert list(store.list_entities()) == []
        with pytest.raises(everwas.Invalid, match="autocommit"):
            borrowed.rebuild()
        assert borrowed.forget(*ALWAYS, dry_run=True).observations_deleted == 1
        lines = list(borrowed.export())
        assert lent.execute("SELECT count(*) FROM pg_prepared_statements", prepare=False).fetchone() == {"count": 0}
        assert lent.execute("SELECT '0.1000000000000000000001'::jsonb AS n").fetchone() == {"n": 0.1}
        lent.rollback()
        borrowed.restore(lines)
        lent.rollback()
        borrowed.close()
        assert list(borrowed.list_entities()) == []


def test_a_pool_commits_what_was_saved_before_a_rejection(dsn, store):
    with ConnectionPool(dsn, min_size=1, open=True) as pool:
        batch = everwas.Store(pool).batch()
        schema = batch.create_type("things", {})
        batch.create_input_set([])
        with pytest.raises(everwas.Invalid):
            batch.submit()
    assert store.get_entity(schema.entity_id).version_id == schema.version_id


def test_a_lost_connection_is_reported_and_then_opened_again(store, db):
    db.execute(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = current_database() "
        "AND pid <> pg_backend_pid()"
    )
    with pytest.raises(everwas.Unavailable):
        store.new_id()
    assert store.new_id().version == 7


@pytest.mark.parametrize("is_async", [False, True])
def test_closing_a_store_lets_a_running_call_end_and_then_closes_its_connection(dsn, db, is_async):
    async def scene():
        store = await everwas.connect_async(dsn) if is_async else everwas.connect(dsn)
        with db.transaction():
            db.execute("SELECT FROM everwas.writer_turn FOR UPDATE")
            if is_async:
                call = asyncio.create_task(store.define_type("things", {}))
            else:
                call = asyncio.wrap_future(in_background(store.define_type, "things", {}))
            [pid] = await asyncio.to_thread(waiting, dsn)
            await store.close() if is_async else store.close()
        assert await asyncio.wait_for(call, 60) == value(db, "SELECT version_id FROM everwas.versions")
        wait_until(lambda: not value(db, "SELECT count(*) FROM pg_stat_activity WHERE pid = %s", pid), "the closing")
        with pytest.raises(everwas.Unavailable, match="closed"):
            await store.new_id() if is_async else store.new_id()

    asyncio.run(scene())


def test_a_database_without_a_store_leaves_a_lent_transaction_usable(new_database):
    with connect(new_database(""), autocommit=False) as lent:
        lent.execute("SELECT 1")
        with pytest.raises(everwas.Unavailable, match="run everwas migrate"):
            everwas.Store(lent)
        assert value(lent, "SELECT 1") == 1


def test_both_clients_have_every_sql_function(db):
    routines = {
        name for (name,) in db.execute("SELECT proname FROM pg_proc WHERE pronamespace = 'everwas'::regnamespace")
    }
    for client in (everwas.Store, everwas.AsyncStore):
        assert routines - set(dir(client)) == set()


def test_methods_have_the_arguments_of_their_sql_functions(db):
    described = db.execute("""
        SELECT proname,
               ARRAY(SELECT name FROM unnest(proargnames, proargmodes) a (name, mode) WHERE coalesce(mode, 'i') = 'i')
        FROM pg_proc WHERE pronamespace = 'everwas'::regnamespace AND proname <> 'restore'""")
    for name, arguments in described:
        plain, asynchronous = (inspect.signature(getattr(c, name)) for c in (everwas.Store, everwas.AsyncStore))
        assert list(plain.parameters) == list(asynchronous.parameters)
        assert {p for p in plain.parameters if not p.startswith("on_")} == {"self", *arguments}, name
    assert inspect.signature(everwas.Store.get_entity).return_annotation is everwas.Version


def test_the_async_client(dsn, store, new_database):
    observed_things(store, 3)

    async def use():
        async with await everwas.connect_async(dsn) as client:
            assert [o async for o in client.list_observations(*ALWAYS, page_size=2)] == list(
                store.list_observations(*ALWAYS)
            )
            batch = client.batch()
            batch.create_type("more", {})
            batch.create_input_set([])
            with pytest.raises(everwas.Invalid) as rejected:
                await batch.submit()
            assert len(rejected.value.saved) == 1
            assert await client.forget(at(0), at(1)) == everwas.Forgotten(1, 1, 0)

            last = list(store.changes())[-1].seq
            follower = client.follow_changes(last - 1, poll_seconds=600)
            assert (await anext(follower)).seq == last
            coming = asyncio.create_task(anext(follower))
            saved = await client.create_entity("more", {})
            assert (await asyncio.wait_for(coming, 120)).version_id == saved.version_id
            await follower.aclose()

            async with AsyncConnectionPool(new_database(), min_size=1, open=False) as pool:
                copy = everwas.AsyncStore(pool)
                await copy.restore(client.export())
                assert [change async for change in copy.changes()] == list(store.changes())
        async with await psycopg.AsyncConnection.connect(new_database("")) as empty:
            with pytest.raises(everwas.Unavailable, match="run everwas migrate"):
                await everwas.AsyncStore(empty).new_id()

    asyncio.run(use())


def test_upkeep_takes_a_context(store):
    observed_things(store, 1)
    with store.context(actor="u1"):
        store.retire_field("things", "/name", context={"reason": "private"})
        store.forget("-infinity", "infinity", context={"reason": "old"})
    contexts = {entry.kind: entry.context for entry in store.audit_log()}
    assert contexts["retired"] == {"actor": "u1", "reason": "private"}
    assert contexts["deleted"] == {"actor": "u1", "reason": "old"}
