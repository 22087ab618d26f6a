"""`everwas.as_of` with the real SQLAlchemy. Django's cases are in tests/support/django_shop/shop/test_as_of.py."""

import asyncio
import random
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Mapped, Session, mapped_column, relationship

import everwas
from tests.support.cluster import connect, standby_of, value, wait_until
from tests.support.engines import DRIVERS, engine_for, with_connection
from tests.support.pooler import pgbouncer
from tests.support.tables import new_role, now


class Base(orm.DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"
    __mapper_args__ = {"polymorphic_on": "kind", "polymorphic_identity": "person"}  # noqa: RUF012
    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    name: Mapped[str]
    notes = mapped_column(sa.JSON)
    orders: Mapped[list["Order"]] = relationship(back_populates="customer", order_by="Order.id")


class Company(Customer):
    __tablename__ = "companies"
    __mapper_args__ = {"polymorphic_identity": "company"}  # noqa: RUF012
    id: Mapped[int] = mapped_column(sa.ForeignKey(Customer.id, ondelete="CASCADE"), primary_key=True)
    discount: Mapped[int] = mapped_column("50% off")


class Order(Base):
    __tablename__ = "orders"
    __table_args__ = ({"schema": "shop"},)
    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int] = mapped_column(sa.ForeignKey(Customer.id, ondelete="CASCADE"))
    total: Mapped[int] = mapped_column(deferred=True)
    customer: Mapped[Customer] = relationship(back_populates="orders")


CHANGES = [
    "INSERT INTO customers VALUES ({id}, 'person', 'n{n}', '{{\"a\": {n}}}') ON CONFLICT DO NOTHING",
    """WITH c AS (INSERT INTO customers VALUES ({id}, 'company', 'c{n}') ON CONFLICT DO NOTHING RETURNING id)
       INSERT INTO companies SELECT id, {n} FROM c""",
    "INSERT INTO shop.orders (customer_id, total) SELECT id, {n} FROM customers WHERE id % 3 = {id} % 3",
    "UPDATE shop.orders SET total = total + {n} WHERE customer_id <= {id}",
    "UPDATE shop.orders SET customer_id = (SELECT max(id) FROM customers) WHERE id % 7 = {id}",
    "UPDATE customers SET name = 'm{n}' WHERE id = {id}",
    'UPDATE companies SET "50% off" = {n}',
    "DELETE FROM shop.orders WHERE id % 6 = {id}",
    "DELETE FROM customers WHERE id = {id}",
]
BY_HAND = [
    "TABLE customers ORDER BY id",
    "SELECT shop.orders.id, orders.total FROM shop.orders ORDER BY 1",
    "SELECT public.customers.name FROM ONLY public.customers ORDER BY 1",
    "SELECT c.name, o.total FROM (customers c LEFT JOIN shop.orders AS o ON o.customer_id = c.id) ORDER BY 1, 2",
    "SELECT id, n FROM customers c, LATERAL (SELECT count(*) n FROM shop.orders WHERE customer_id = c.id) x ORDER BY 1",
    "WITH customers AS (SELECT id + 1 AS id FROM customers), b AS (TABLE customers) SELECT * FROM b ORDER BY 1",
    "WITH RECURSIVE customers AS (SELECT 1 n UNION SELECT count(*)::int FROM companies) TABLE customers ORDER BY 1",
    "(SELECT id FROM customers EXCEPT SELECT id FROM companies) UNION SELECT -id FROM shop.orders ORDER BY 1",
    "SELECT substring(name FROM id FOR 1), name IS DISTINCT FROM kind, 'FOR UPDATE' FROM Customers ORDER BY id",
    "SELECT /* FROM /* x */ y */ $a$ ' $a$, E'\\'', id AS update, ARRAY[id, id] -- ;\n FROM customers ORDER BY id",
    "SELECT c.id, c.name, count(o.id) FROM customers c JOIN shop.orders o ON c.id = customer_id GROUP BY 1 ORDER BY 1",
    "SELECT id AS k, name FROM customers GROUP BY k ORDER BY 1",
    "SELECT kind, count(*) FROM customers GROUP BY ROLLUP (kind) ORDER BY 1",
    "SELECT * FROM (VALUES ('a'), ((SELECT max(name) FROM customers))) v, generate_series(1, 2) ORDER BY 1, 2",
]


def shop_in(dsn):
    with connect(dsn) as db:
        db.execute("CREATE SCHEMA shop")
        Base.metadata.create_all(engine_for(dsn, "psycopg"))
        db.execute("SELECT everwas.track_schema('public'), everwas.track_schema('shop')")
    return dsn


def change(db, chance, times):
    for statement in chance.choices(CHANGES, k=times):
        db.execute(statement.format(id=chance.randrange(7), n=chance.randrange(100)))


def answers(session):
    def customers(*options):
        found = session.scalars(sa.select(Customer).options(*options).order_by(Customer.id)).unique()
        return [(c.name, c.notes, getattr(c, "discount", None), [o.id for o in c.orders]) for c in found]

    spent = sa.select(sa.func.sum(Order.total)).where(Order.customer_id == Customer.id).scalar_subquery()
    counted = sa.select(Customer, sa.func.count(Order.id)).join(Order).group_by(Customer.id).order_by(Customer.id)
    found = [
        [(o.id, o.total, o.customer.name) for o in session.scalars(sa.select(Order).order_by(Order.id).limit(3))],
        [getattr(session.get(Customer, key), "name", None) for key in range(3)],
        [(c.name, c.notes, n) for c, n in session.execute(counted)],
        session.execute(sa.select(Customer.name, spent).where(Customer.name.like("%1%")).order_by(Customer.id)).all(),
        session.execute(sa.select(Company.name, Company.discount).order_by(Company.id)).all(),
    ]
    for loader in (orm.selectinload, orm.joinedload, orm.subqueryload):
        session.expire_all()
        found.append(customers(loader(Customer.orders)))
    return found


def check_the_past(db, engine, seed, rounds, settle=lambda: None):
    """The same session answers each time, and holds on to today's objects meanwhile."""

    def work(connection):
        chance, session, earlier = random.Random(seed), Session(connection), []
        for _ in range(rounds + 1):
            change(db, chance, 14)
            settle()
            session.rollback()
            earlier.append((now(db), answers(session)))
        today = session.scalars(sa.select(Customer)).all()
        for moment, expected in earlier[:-1]:
            assert expected != earlier[-1][1]
            with everwas.as_of(moment):
                assert answers(session) == expected
        assert (answers(session), all(each in session for each in today)) == (earlier[-1][1], True)

    with_connection(engine, work)


@pytest.fixture
def shop(dsn, db):
    shop_in(dsn)
    db.execute("INSERT INTO customers VALUES (1, 'person', 'Ann'); INSERT INTO shop.orders VALUES (100, 1, 10)")
    then = now(db)
    db.execute("UPDATE customers SET name = 'Bo'; UPDATE shop.orders SET total = 20")
    return then


@pytest.mark.parametrize("seed, driver", list(enumerate(DRIVERS)))
def test_the_same_queries_give_the_same_results(dsn, db, seed, driver):
    check_the_past(db, engine_for(shop_in(dsn), driver), seed, 1)


def test_on_a_standby_behind_a_pooler(own_cluster, server_folder):
    def settle():
        written = value(db, "SELECT pg_current_wal_lsn()::text")
        wait_until(lambda: value(standby, "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", written))

    dsn = shop_in(own_cluster.installed())
    with (
        standby_of(own_cluster, dsn) as copy,
        pgbouncer(copy, server_folder, "server_reset_query_always = 1") as pooled,
        connect(dsn) as db,
        connect(copy) as standby,
    ):
        check_the_past(db, engine_for(pooled, "psycopg", isolation_level="AUTOCOMMIT"), 3, 1, settle)


def test_queries_written_by_hand(dsn, db):
    def results():
        return [connection.exec_driver_sql(query).all() for query in BY_HAND]

    with engine_for(shop_in(dsn), "psycopg").connect() as connection:
        change(db, chance := random.Random(4), 30)
        then, expected = now(db), results()
        db.execute("DELETE FROM customers WHERE id < 4; UPDATE customers SET name = 'other'; DELETE FROM companies")
        change(db, chance, 3)
        assert [query for query, a, b in zip(BY_HAND, results(), expected, strict=True) if a == b] == []
        with everwas.as_of(then):
            assert results() == expected


def test_namesakes_untracked_tables_and_views(dsn, db, shop):
    db.execute("""
        CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE plain AS TABLE customers;
        CREATE VIEW seen AS TABLE customers; SELECT everwas.track_table('orders'); INSERT INTO orders VALUES (1)""")
    with engine_for(dsn, "psycopg").connect() as connection, everwas.as_of(shop):
        assert connection.exec_driver_sql("SELECT plain.name, seen.name FROM plain, seen").all() == [("Bo", "Bo")]
        both = "SELECT shop.orders.total, public.orders.id FROM shop.orders LEFT JOIN public.orders ON true"
        assert connection.exec_driver_sql(both).all() == [(10, None)]
        streamed = connection.execution_options(yield_per=1).execute(sa.select(Order.total))
        assert streamed.all() == [(10,)]


@pytest.mark.parametrize("driver", DRIVERS)
def test_what_is_refused_leaves_the_transaction_alive(dsn, db, shop, driver):
    def work(connection):
        with everwas.as_of(shop):
            for statement in [
                "UPDATE customers SET name = 'x'",
                "WITH d AS (DELETE FROM customers RETURNING 1) TABLE d",
                "WITH c AS (TABLE customers) DELETE FROM shop.orders",
                "SELECT 1; TRUNCATE shop.orders",
                "EXPLAIN (ANALYZE) DELETE FROM shop.orders",
                "SELECT * INTO copied FROM customers",
                "SELECT * FROM (SELECT * FROM customers FOR KEY SHARE) c",
                "LOCK customers",
            ]:
                with pytest.raises(everwas.Invalid, match="can only read the past"):
                    connection.exec_driver_sql(statement)
            with pytest.raises(everwas.Gone):
                connection.exec_driver_sql("TABLE late")
            connection.exec_driver_sql(f"SET LOCAL ROLE {tenant}")
            with pytest.raises(everwas.Error, match="polic"):
                connection.exec_driver_sql("TABLE customers")
            connection.exec_driver_sql("RESET ROLE")
            assert connection.scalar(sa.select(Order.total)) == 10

    tenant = new_role(db, "IN ROLE everwas_reader")
    db.execute(f"""
        CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (1); SELECT everwas.track_table('late');
        ALTER TABLE customers ENABLE ROW LEVEL SECURITY; GRANT SELECT ON customers TO {tenant}""")
    with_connection(engine_for(dsn, driver), work)


def test_a_session_keeps_then_and_now_apart(dsn, db, shop):
    with Session(engine_for(dsn, "psycopg")) as session:
        order, customer = session.get(Order, 100), session.get(Customer, 1)
        session.commit()
        customer.name = "Cy"
        with everwas.as_of(shop):
            old = session.get(Order, order.id)
            assert (old.total, old.customer.name, old is session.get(Order, 100)) == (10, "Ann", True)
            assert (order.total, order.customer is customer, old.customer.orders) == (20, True, [old])
            with everwas.as_of(now(db)):
                session.expire(old, ["total"])
                assert (old.total, session.get(Order, 100).total) == (10, 20)
            old.total = 0
            for write in (session.flush, everwas.Store(db).undo):
                with pytest.raises(everwas.Invalid, match="can only read the past"):
                    write()
        assert (old in session, old.customer.name, session.get(Order, 100) is order) == (False, "Ann", True)
        with pytest.raises(everwas.Invalid, match="loaded inside"):
            session.add(old)
        session.commit()
    assert db.execute("SELECT name, total FROM customers, shop.orders").fetchall() == [("Cy", 20)]


def test_a_result_that_is_read_after_its_block_is_all_of_the_past(dsn, shop):
    with Session(engine_for(dsn, "psycopg")) as session:
        with everwas.as_of(shop):
            result = session.scalars(sa.select(Order).options(orm.selectinload(Order.customer)))
        assert (result.one().customer.name, list(session)) == ("Ann", [])


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_a_block_stays_with_its_task(dsn, shop, driver):
    async def name(wait=None):
        await (wait or asyncio.sleep(0))
        async with AsyncSession(engine) as session:
            return (await session.get(Customer, 1)).name

    async def main():
        then, block_has_ended = everwas.as_of(shop)(name), asyncio.Event()
        assert await asyncio.gather(then(), name(), then(), name()) == ["Ann", "Bo"] * 2
        async with everwas.as_of(shop):
            outliving = asyncio.create_task(name(block_has_ended.wait()))
            assert await asyncio.gather(name(), name()) == ["Ann", "Ann"]
        block_has_ended.set()
        assert await outliving == "Bo"
        await engine.dispose()

    engine = engine_for(dsn, driver, is_async=True, poolclass=sa.AsyncAdaptedQueuePool, pool_size=1, max_overflow=0)
    asyncio.run(main())


def test_what_is_no_moment_or_cannot_be_decorated():
    for moment, says in [("2026-01-01", "needs a datetime"), (datetime(2026, 1, 1), "without a time zone")]:
        with pytest.raises(everwas.Invalid, match=says):
            everwas.as_of(moment)
    with pytest.raises(everwas.Invalid, match="generator"):
        everwas.as_of(datetime.now(UTC))(lambda: (yield))
