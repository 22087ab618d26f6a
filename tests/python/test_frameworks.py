"""The real SQLAlchemy and Django: joining their transactions, sharing them, and losing their connections."""

import asyncio
import sqlite3
import subprocess
import sys
from dataclasses import dataclass
from uuid import UUID

import psycopg
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship, scoped_session, sessionmaker

import everwas
from tests.support.cluster import connect, value
from tests.support.concurrency import in_background, waiting
from tests.support.data import thing

END_THE_OTHERS = """
    SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""


@dataclass
class Site:
    code: str


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"
    id: Mapped[int] = mapped_column(primary_key=True)
    balance: Mapped[int] = mapped_column(default=0)


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    version_id: Mapped[UUID]
    account_id: Mapped[int] = mapped_column(sqlalchemy.ForeignKey(Account.id))
    account: Mapped[Account] = relationship()


def url(dsn):
    return sqlalchemy.URL.create("postgresql+psycopg", query=psycopg.conninfo.conninfo_to_dict(dsn))


@pytest.mark.parametrize("opened", [Session, sqlalchemy.Engine.connect])
def test_sqlalchemy(dsn, store, opened):
    engine, sites = sqlalchemy.create_engine(url(dsn)), store.model("sites", Site, unique=["code"])
    with opened(engine) as session:
        own = sites.using(session)
        with session.begin():
            everwas.Store(session).create_entity("sites", {"code": "A"})
        own.create(Site("B"))
        session.rollback()
        own.create(Site("C"))
        with pytest.raises(everwas.Conflict):
            own.create(Site("A"))
        session.commit()
    engine.dispose()
    assert [record.content.code for record in sites.list()] == ["A", "C"]


@pytest.mark.parametrize("opened", [AsyncSession, lambda engine: engine.connect()])
def test_asynchronous_sqlalchemy(dsn, store, opened):
    async def use():
        engine = create_async_engine(url(dsn))
        async with opened(engine) as session:
            sites = await everwas.AsyncStore(session).model("sites", Site)
            await sites.create(Site("A"))
            await session.commit()
            await sites.create(Site("B"))
            await session.rollback()
            with pytest.raises(everwas.Invalid, match="needs psycopg 3"):
                everwas.Store(session).new_id()
            codes = [record.content.code async for record in sites.list()]
        await engine.dispose()
        return codes

    assert asyncio.run(use()) == ["A"]


DJANGO_SETUP = """
import contextlib, sys, django, everwas, psycopg
from django.conf import settings
from django.db import connection, transaction
address = psycopg.conninfo.conninfo_to_dict(sys.argv[1])
database = {"ENGINE": "django.db.backends.postgresql", "NAME": address.pop("dbname"), "OPTIONS": address}
database |= {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": "checked" in sys.argv}
settings.configure(DATABASES={"default": database}, USE_TZ=True)
django.setup()
store = everwas.Store(connection)
"""

DJANGO = f"""{DJANGO_SETUP}with transaction.atomic(), store.context(actor="u1"):
    print(store.create_entity("things", dict(name="kept")).content)
    with contextlib.suppress(everwas.Invalid):
        store.create_entity("things", dict(name=1))
    with contextlib.suppress(KeyError), transaction.atomic():
        store.create_entity("things", dict(name="undone"))
        raise KeyError
connection.close()
store.create_entity("things", dict(name="alone"))
"""


def test_django(dsn, store):
    thing(store, name="first")
    assert subprocess.check_output([sys.executable, "-c", DJANGO, dsn], text=True) == "{'name': 'kept'}\n"
    assert [version.content["name"] for version in store.list_entities("business")] == ["first", "kept", "alone"]


def test_another_driver_is_told_what_is_needed():
    for other in (sqlite3.connect(":memory:"), Session(sqlalchemy.create_engine("sqlite://")), "postgresql://"):
        with pytest.raises(everwas.Invalid, match="needs psycopg 3"):
            everwas.Store(other).new_id()


DJANGO_LOSING = f"""{DJANGO_SETUP}
from django.core.signals import request_finished, request_started

def lose():
    with psycopg.connect(sys.argv[1]) as other:
        other.execute({END_THE_OTHERS!r})

def attempt(work=store.new_id):
    try:
        work()
        print("ok")
    except everwas.Unavailable:
        print("lost")

def request(work=store.new_id):
    request_started.send(None)
    attempt(work)
    request_finished.send(None)

request(), lose(), request(), request()
lose(), request(), request(lambda: connection.cursor().execute("SELECT 1"))
lose(), attempt(), attempt()
with contextlib.suppress(django.db.Error), transaction.atomic():
    lose(), attempt(), attempt()
attempt()
connection.close()
connection.settings_dict["NAME"] = "missing"
attempt()
"""


@pytest.mark.parametrize("health, first", [("unchecked", "lost"), ("checked", "ok")])
def test_django_recovers_from_a_lost_connection(dsn, health, first):
    printed = subprocess.check_output([sys.executable, "-c", DJANGO_LOSING, dsn, health], text=True)
    in_requests, outside, in_a_transaction = f"ok {first} ok {first} ok", f"{first} ok", "lost lost ok"
    assert printed.split() == f"{in_requests} {outside} {in_a_transaction} lost".split()


@pytest.fixture
def engine(dsn):
    made = sqlalchemy.create_engine(url(dsn))
    Base.metadata.create_all(made)
    with Session(made) as session, session.begin():
        session.add(Account())
    yield made
    made.dispose()


@pytest.mark.parametrize("opened", [Session, sqlalchemy.Engine.connect])
def test_sqlalchemy_recovers_from_a_lost_connection(db, engine, opened):
    with opened(engine) as session:
        store = everwas.Store(session)
        store.new_id()
        db.execute(END_THE_OTHERS)
        with pytest.raises(everwas.Unavailable):
            store.new_id()
        session.rollback()
        assert store.new_id().version == 7


def test_the_orms_rows_are_locked_before_the_store(dsn, db, store, engine):
    thing(store)

    def with_the_orm():
        with Session(engine) as session, session.begin():
            account = session.get(Account, 1)
            account.balance = Account.balance + 1
            session.add(Order(account=account, version_id=UUID(int=1)))
            everwas.Store(session).create_entity("things", {"name": "second"})

    with connect(dsn, autocommit=False) as first:
        first.execute("UPDATE accounts SET balance = balance + 1")
        second = in_background(with_the_orm)
        waiting(dsn)
        everwas.Store(first).create_entity("things", {"name": "first"})
    second.result()
    assert value(db, "SELECT balance FROM accounts") == 2
    assert [change.content["name"] for change in list(store.changes())[-2:]] == ["first", "second"]


def test_an_asynchronous_session_is_flushed_too(dsn, store, engine):
    thing(store)

    async def use():
        engine = create_async_engine(url(dsn))
        async with AsyncSession(engine) as session:
            session.add(account := Account())
            await everwas.AsyncStore(session).create_entity("things", {})
            flushed = account.id
        await engine.dispose()
        return flushed

    assert asyncio.run(use()) == 2


def test_what_cannot_or_should_not_be_flushed_is_not(db, store, engine):
    thing(store)
    with Session(engine) as session, session.begin():
        own = everwas.Store(session)
        session.add(order := Order(account_id=1))
        order.version_id = own.create_entity("things", {}).version_id
        own.new_id()
        with session.no_autoflush:
            own.create_entity("things", {})
        assert order.id is None
    assert value(db, "SELECT count(*) FROM orders JOIN everwas.versions USING (version_id)") == 1


def test_a_listener_may_write_during_a_flush(store, engine):
    thing(store)
    with Session(engine) as session, session.begin():
        own = everwas.Store(session)
        sqlalchemy.event.listen(session, "after_flush", lambda *_: own.create_entity("things", {"name": "heard"}))
        session.add(Account())
        own.create_entity("things", {"name": "called"})
    assert [change.content["name"] for change in list(store.changes())[-2:]] == ["heard", "called"]


def test_the_threads_of_a_scoped_session_do_not_take_turns(dsn, store, engine):
    thing(store)
    session = scoped_session(sessionmaker(engine))
    shared = everwas.Store(session)

    def save(name):
        shared.create_entity("things", {"name": name})
        session.commit()
        session.remove()

    shared.create_entity("things", {"name": "a"})
    other = in_background(save, "c")
    waiting(dsn)
    save("b")
    other.result()
    assert [change.content["name"] for change in list(store.changes())[-3:]] == ["a", "b", "c"]


@pytest.mark.parametrize("sharing", ["session", "connection", "session and its driver", "driver", "autocommit"])
def test_tasks_on_one_connection_keep_their_own_contexts_and_saves(dsn, store, sharing):
    async def save(sites, n):
        with store.context(actor=n):
            return await sites.create(Site(str(n // 2)))

    async def export(shared):
        return [line async for line in everwas.AsyncStore(shared).export()]

    async def use(*shared):
        async with await everwas.connect_async(dsn) as own:
            sites = await own.model("sites", Site, unique=["code"])
        saves = [save(sites.using(shared[n % len(shared)]), n) for n in range(20)]
        jobs = [export(shared[0]), everwas.AsyncStore(shared[0]).restore(["{}"])]
        outcomes = await asyncio.gather(*saves[:5], *jobs, *saves[5:], return_exceptions=True)
        await shared[0].commit()
        assert (type(outcomes.pop(5)), type(outcomes.pop(5))) == (list, everwas.Conflict)
        return outcomes

    async def main():
        if sharing in ("driver", "autocommit"):
            async with await psycopg.AsyncConnection.connect(dsn, autocommit=sharing == "autocommit") as driver:
                return await use(driver)
        engine = create_async_engine(url(dsn))
        async with engine.connect() if sharing == "connection" else AsyncSession(engine) as given:
            raw = "driver" in sharing and await (await given.connection()).get_raw_connection()
            outcomes = await use(given, *([raw.driver_connection] if raw else []))
        await engine.dispose()
        return outcomes

    outcomes = asyncio.run(main())
    saved = {n: each for n, each in enumerate(outcomes) if not isinstance(each, everwas.Conflict)}
    assert [store.history(each.entity_id)[0].context for each in saved.values()] == [{"actor": n} for n in saved]
    assert len(saved) == 10
