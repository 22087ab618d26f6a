"""One store among threads, tasks and processes, and on a connection of the application's."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from uuid import uuid4

import psycopg
import pytest
from psycopg.types.string import StrDumper
from psycopg_pool import ConnectionPool

import everwas
from tests.support.cluster import connect, value
from tests.support.concurrency import in_background, waiting
from tests.support.data import thing


def test_a_failing_restore_takes_no_other_threads_write_with_it(store):
    thing(store)
    begun, written = threading.Event(), threading.Event()

    def lines():
        begun.set()
        assert written.wait(60)
        yield "{}"

    restoring = in_background(store.restore, lines())
    assert begun.wait(60)
    saved = thing(store)
    written.set()
    assert isinstance(restoring.exception(), everwas.Conflict)
    assert store.get_entity(saved.entity_id) == saved


def test_tasks_keep_their_writes_beside_failing_restores_and_deletions(dsn, store):
    thing(store)

    async def use():
        async with await everwas.connect_async(dsn) as client:
            jobs = (
                job
                for _ in range(20)
                for job in (client.restore(["{}"]), client.delete_entity(uuid4()), client.create_entity("things", {}))
            )
            return await asyncio.gather(*jobs, return_exceptions=True)

    saved = asyncio.run(use())[2::3]
    assert [store.get_entity(version.entity_id) for version in saved] == saved


@pytest.mark.parametrize("is_lent", [False, True])
def test_threads_get_their_own_answers_and_problems(dsn, store, is_lent):
    thing(store)
    with connect(dsn, autocommit=False) as lent:
        shared = everwas.Store(lent) if is_lent else store

        def work(n):
            with suppress(everwas.NotFound):
                shared.delete_entity(uuid4())
            return shared.create_entity("things", {"any": n})

        with ThreadPoolExecutor(6) as pool:
            saved = list(pool.map(work, range(40)))
    assert [store.get_entity(version.entity_id).content["any"] for version in saved] == list(range(40))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_children_of_a_fork_get_their_own_answers(store):
    saved, children = [thing(store, any=n) for n in range(4)], []
    for version in saved:
        if (pid := os.fork()) == 0:
            status = 1
            try:
                with store:
                    status = int(any(store.get_entity(version.entity_id) != version for _ in range(100)))
            finally:
                os._exit(status)
        children.append(pid)
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 4
    assert store.get_entity(saved[0].entity_id) == saved[0]


PROBLEMS = [
    lambda store: store.get_entity(uuid4()),
    lambda store: store.get_entity("no id"),
    lambda store: store.create_entity("things", {"name": 1}),
    lambda store: store.submit([{}]),
    lambda store: list(store.list_entities(matching="$.[")),
    lambda store: store.restore(["{}"]),
    lambda store: store.retire_field("things", "", dry_run=True),
]


@pytest.mark.parametrize("autocommit", [False, True])
def test_a_problem_leaves_the_callers_transaction_usable(dsn, db, store, autocommit):
    db.execute("CREATE TABLE own (n integer)")
    with connect(dsn, autocommit=autocommit) as lent, lent.transaction():
        borrowed = everwas.Store(lent)
        saved = thing(borrowed)
        for problem in PROBLEMS:
            lent.execute("INSERT INTO own VALUES (1)")
            with pytest.raises(everwas.Error):
                problem(borrowed)
    assert (value(db, "SELECT count(*) FROM own"), store.get_entity(saved.entity_id)) == (len(PROBLEMS), saved)


def test_a_problem_leaves_an_asynchronous_transaction_usable(dsn, store):
    thing(store)

    async def use():
        async with await psycopg.AsyncConnection.connect(dsn) as lent:
            borrowed = everwas.AsyncStore(lent)
            calls = [borrowed.create_entity("things", {"name": name}) for name in ("a", 1, "b")]
            await asyncio.gather(*calls, return_exceptions=True)

    asyncio.run(use())
    assert [version.content.get("name") for version in store.list_entities("business")] == [None, "a", "b"]


def test_a_lent_connection_in_a_pipeline_and_with_its_own_dumper(dsn, store):
    with connect(dsn, autocommit=False) as lent:
        lent.adapters.register_dumper(str, StrDumper)
        borrowed = everwas.Store(lent)
        with lent.pipeline():
            saved = thing(borrowed)
            with pytest.raises(everwas.NotFound):
                borrowed.get_entity(uuid4())
            for streaming in (lambda: next(borrowed.export()), lambda: borrowed.restore([])):
                with pytest.raises(everwas.Invalid, match="pipeline"):
                    streaming()
    assert store.get_entity(saved.entity_id) == saved


def test_threads_with_a_store_each_on_one_connection(dsn, store):
    thing(store)

    def work(n):
        with store.context(actor=n), suppress(everwas.Invalid):
            return everwas.Store(lent).create_entity("things", {"name": "fine" if n % 2 else n})

    with connect(dsn, autocommit=False) as lent, ThreadPoolExecutor(6) as pool:
        saved = list(pool.map(work, range(60)))[1::2]
    assert [store.history(each.entity_id)[0].context["actor"] for each in saved] == list(range(1, 60, 2))


def test_a_cancelled_task_leaves_the_transaction_as_it_was(dsn, store):
    thing(store)

    async def use():
        async with await psycopg.AsyncConnection.connect(dsn) as lent:
            borrowed = everwas.AsyncStore(lent)
            with connect(dsn, autocommit=False) as other, store.context(actor="cancelled"):
                thing(everwas.Store(other))
                task = asyncio.create_task(borrowed.create_entity("things", {}))
                await asyncio.to_thread(waiting, dsn)
                task.cancel()
                await asyncio.wait([task])
            return await borrowed.create_entity("things", {})

    assert store.history(asyncio.run(use()).entity_id)[0].context is None


@pytest.mark.parametrize("autocommit", [False, True])
def test_an_export_that_fails_keeps_what_was_saved_meanwhile(dsn, store, autocommit):
    thing(store)
    with connect(dsn, autocommit=autocommit) as lent:
        borrowed = everwas.Store(lent)
        next(lines := borrowed.export())
        saved = thing(borrowed)
        with pytest.raises(KeyError):
            lines.throw(KeyError)
    assert store.get_entity(saved.entity_id) == saved


def test_an_exhausted_pool_says_so(dsn):
    with ConnectionPool(dsn, min_size=1, max_size=1, open=True) as pool:
        store = everwas.Store(pool)
        pool.timeout = 0.01
        with pool.connection(60), pytest.raises(everwas.Unavailable, match="pool has no connection free"):
            store.new_id()
