"""Tracked tables with the real SQLAlchemy and Alembic."""

import asyncio
import io
from contextlib import nullcontext, suppress

import psycopg
import pytest
import sqlalchemy as sa
from alembic import op
from alembic.autogenerate import compare_metadata
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext
from fastapi import Depends, FastAPI
from httpx2 import ASGITransport, AsyncClient
from psycopg.sql import SQL
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import everwas
from everwas.sqlalchemy import include_name, install_store, record_context, track_schema, track_table, untrack_table
from tests.support.cluster import connect, value
from tests.support.engines import DRIVERS, engine_for, with_connection
from tests.support.plain_sql import call
from tests.support.pooler import pgbouncer
from tests.support.tables import entity, past


class Base(DeclarativeBase):
    pass


class Policy(Base):
    __tablename__ = "policies"
    id: Mapped[int] = mapped_column(primary_key=True)
    holder: Mapped[str | None] = mapped_column(sa.Text)
    premium: Mapped[int | None] = mapped_column(sa.Numeric)


def url(dsn):
    return sa.URL.create("postgresql+psycopg", query=psycopg.conninfo.conninfo_to_dict(dsn))


def engine_of(dsn, make=sa.create_engine, **options):
    engine = make(url(dsn), poolclass=sa.NullPool, connect_args={"prepare_threshold": None}, **options)
    record_context(engine)
    return engine


def contexts(db, key=1):
    return [entry.context for entry in call(db, "history", entity(db, key))][1:]


def migrate(connection, *steps):
    context = MigrationContext.configure(connection)
    with context.begin_transaction(), Operations.context(context):
        for step in steps:
            step()


def first_migration():
    install_store()
    op.create_table("policies", *(sa.Column(c.name, c.type, primary_key=c.primary_key) for c in Policy.__table__.c))
    op.execute("INSERT INTO policies VALUES (1, 'Ann', 10)")
    track_table("policies", excluded=["premium"])


@pytest.mark.filterwarnings("ignore:Did not recognize type")
def test_migrations_and_autogenerate(new_database):
    def rename(old, new):
        op.alter_column("policies", old, new_column_name=new)
        track_table("policies", renamed={old: new})

    def changes(**options):
        return compare_metadata(MigrationContext.configure(connection, opts=options), Base.metadata)

    with connect(dsn := new_database("")) as db, engine_of(dsn).connect() as connection:
        with everwas.context(actor="deploy"):
            migrate(connection, first_migration)
        migrate(connection, install_store, lambda: rename("holder", "name"))
        migrate(connection, lambda: rename("name", "holder"))
        assert call(db, "history", entity(db, 1))[0].context == {"actor": "deploy"}
        assert (past(db, 1, "holder"), call(db, "verify")) == (["Ann"], [])
        assert changes() == changes(include_schemas=True, include_name=include_name) == []
        assert changes(include_schemas=True) != []
        connection.rollback()
        migrate(connection, lambda: untrack_table("policies"))
        assert [(each.tracked, each.excluded) for each in call(db, "list_tables")] == [(None, ["premium"])]


@pytest.mark.parametrize("driver, is_async", [("psycopg", True), ("psycopg2", False), ("asyncpg", True)])
def test_other_drivers_migrate_too(new_database, caplog, driver, is_async):
    def more_tables():
        for table in ["alembic_version (v text PRIMARY KEY)", "keyless (a int)", "kept (id int PRIMARY KEY)"]:
            op.execute(f"CREATE TABLE {table}")
        op.execute("CREATE TABLE cache (id int PRIMARY KEY)")
        track_schema(except_tables=["cache"])

    with connect(dsn := new_database("")) as db:
        with_connection(engine_for(dsn, driver, is_async), migrate, first_migration, more_tables)
        assert past(db, 1, "holder") == ["Ann"]
        assert [each.tracked for each in call(db, "list_tables")] == ["public.kept", "public.policies"]
    assert "keyless is not tracked" in caplog.text


def test_installing_leaves_the_migrations_settings_as_they_were(new_database):
    def note():
        query = "SELECT name, setting FROM pg_settings WHERE name !~ 'plpgsql' UNION SELECT 'role', current_user"
        seen.append(set(op.get_bind().exec_driver_sql(query)))

    seen = []
    with engine_of(new_database("")).connect() as connection:
        for _ in range(2):
            migrate(connection, lambda: op.execute("SET LOCAL search_path = 'a b', public"), note, install_store, note)
        assert seen == [seen[0]] * 4
        with pytest.raises(everwas.Invalid, match="needs a transaction"):
            migrate(connection.execution_options(isolation_level="AUTOCOMMIT"), install_store)


@pytest.mark.parametrize("offline", [False, True])
def test_odd_names_and_a_trail_in_a_migration_that_runs_again(cluster, dsn, tables, offline):
    def steps():
        install_store()
        track_table(name, "odd", schema="My shop", excluded=[name], history="trail")
        untrack_table(name, schema="My shop")
        track_table(name, "odd", schema="My shop", history="trail")

    name = r"50% :of \: 'a' %s"
    tables.execute(f"""
        CREATE SCHEMA "My shop"; CREATE TABLE "My shop"."{name}" (id int PRIMARY KEY, "{name}" text);
        CREATE VIEW trail AS SELECT 1 AS id, timestamptz '2020-01-01Z' AS recorded_at""")
    if offline:
        options = {"as_sql": True, "output_buffer": (printed := io.StringIO())}
        context = MigrationContext.configure(url=url(dsn), dialect_opts={"paramstyle": "named"}, opts=options)
        with Operations.context(context):
            steps()
        cluster.psql(dsn, input=printed.getvalue())
    else:
        with engine_of(dsn).connect() as connection:
            migrate(connection, steps)
    saved = [(each.before, each.after) for each in everwas.Store(tables).table_changes(resource_name="odd")]
    assert saved == [(None, {"id": 1}), ({"id": 1}, None)]
    assert call(tables, "list_tables")[0].excluded == [name]


@pytest.mark.parametrize("isolation", ["AUTOCOMMIT", "READ COMMITTED", "SERIALIZABLE"])
@pytest.mark.parametrize("wiping", [0, 1], ids=["one session for all", "a new session each time"])
def test_the_context_covers_the_orm_behind_a_pooler(dsn, policies, server_folder, isolation, wiping):
    settings = f"default_pool_size = 1\nserver_reset_query_always = {wiping}"
    with (
        pgbouncer(dsn, server_folder, settings) as pooled,
        connect(pooled) as next_client,
        Session(engine_of(pooled, isolation_level=isolation)) as session,
    ):
        with everwas.context(actor="ann"):
            for policy in session.scalars(sa.select(Policy).with_for_update()).all():
                policy.premium = 1
            session.add_all([Policy(id=3), Policy(id=4)])
            session.commit()
            next_client.execute("UPDATE policies SET premium = 2")
            session.execute(sa.update(Policy).values(premium=3))
        session.execute(sa.update(Policy).values(premium=4))
        session.commit()
    assert contexts(policies) == [{"actor": "ann"}, None, {"actor": "ann"}, None]
    assert call(policies, "history", entity(policies, 4))[0].context == {"actor": "ann"}


def test_no_savepoint_error_or_call_of_the_store_inherits_a_context(dsn, policies):
    def write(premium):
        connection.execute(sa.update(Policy).values(premium=premium))

    with engine_of(dsn).begin() as connection:
        connection.exec_driver_sql("""SET LOCAL everwas.context = '{"own": 1}'""")
        with everwas.context(actor="ann"):
            write(1)
            with pytest.raises(sa.exc.DataError), connection.begin_nested():
                write(sa.literal_column("1 / 0"))
            with pytest.raises(sa.exc.ProgrammingError, match="cannot adapt"):
                connection.exec_driver_sql("UPDATE policies SET premium = %s", (object(),))
            savepoint = connection.begin_nested()
        write(2)
        savepoint.rollback()
        write(3)
        store = everwas.Store(connection)
        store.revert_entity(store.history(store.row_entity("policies", 1))[0].version_id)
    assert contexts(policies) == [{"actor": "ann"}, {"own": 1}, {"own": 1}]


@pytest.mark.parametrize("isolation", ["AUTOCOMMIT", "READ COMMITTED"])
def test_statements_written_by_hand(dsn, policies, isolation):
    policies.execute("""
        CREATE FUNCTION raise() RETURNS int LANGUAGE sql AS 'UPDATE policies SET premium = premium + 1 RETURNING 1';
        CREATE PROCEDURE committing() LANGUAGE plpgsql AS 'BEGIN COMMIT; END'""")
    statements = [
        "-- why\n /* a\n b */ update policies SET premium = 1",
        b"WITH raised AS (SELECT raise()) TABLE raised",
        SQL("SELECT * FROM {}()").format(psycopg.sql.Identifier("public", "raise")),
        "SELECT raise()",
        "MERGE INTO policies USING (SELECT) s ON true WHEN MATCHED THEN UPDATE SET premium = 9",
        "TRUNCATE policies",
    ]
    with engine_of(dsn, isolation_level=isolation).begin() as connection, everwas.context(actor="ann"):
        cursor = connection.connection.cursor()
        for statement in ["VACUUM policies", "CALL committing()"] if isolation == "AUTOCOMMIT" else []:
            cursor.execute(statement)
        for statement in statements:
            cursor.execute(statement)
        with cursor.copy("COPY policies (id) FROM STDIN") as copy:
            copy.write_row([1])
        with cursor.connection.pipeline():
            cursor.execute("UPDATE policies SET premium = 1")
            cursor.execute("UPDATE policies SET premium = 2")
        cursor.execute("DO $$ BEGIN DELETE FROM policies; END $$")
    assert contexts(policies) == [{"actor": "ann"}] * 9 + [None if isolation == "AUTOCOMMIT" else {"actor": "ann"}]


@pytest.mark.parametrize("isolation", ["AUTOCOMMIT", "READ COMMITTED"])
def test_tasks_that_share_a_pool_keep_their_own_contexts(dsn, policies, isolation):
    async def add(engine, n):
        with everwas.context(**{"actor": n} if n % 2 else {}), suppress(sa.exc.IntegrityError):
            async with AsyncSession(engine) as session, session.begin():
                session.add(Policy(id=n))

    async def main():
        engine = create_async_engine(url(dsn), isolation_level=isolation, pool_size=2, max_overflow=0)
        await add(engine, 0)
        record_context(engine)
        await asyncio.gather(*(add(engine, n) for n in range(1, 20)))
        await engine.dispose()

    asyncio.run(main())
    recorded = [call(policies, "history", entity(policies, n))[0].context for n in range(3, 20)]
    assert recorded == [{"actor": n} if n % 2 else None for n in range(3, 20)]


@pytest.mark.parametrize("isolation", ["AUTOCOMMIT", "READ COMMITTED"])
@pytest.mark.parametrize("driver", DRIVERS)
def test_every_driver_sends_the_context_and_puts_it_back(dsn, policies, server_folder, driver, isolation):
    def work(connection):
        with everwas.context(actor="o'hara 100%s"), Session(connection) as session:
            session.add_all([Policy(id=3), Policy(id=4)])
            session.flush()
            session.execute(sa.update(Policy), [{"id": 1, "premium": 1}, {"id": 2, "premium": 1}])
            session.commit()
            assert connection.execute(sa.update(Policy).values(premium=2)).rowcount == 4
            savepoint = nullcontext if isolation == "AUTOCOMMIT" else connection.begin_nested
            with pytest.raises(sa.exc.IntegrityError), savepoint():
                connection.execute(sa.insert(Policy).values(id=1))
            with pytest.raises(sa.exc.DBAPIError), savepoint():
                connection.execute(sa.update(Policy).values(holder=object()))
        connection.execute(sa.update(Policy).values(premium=3))
        connection.commit()

    with pgbouncer(dsn, server_folder, "default_pool_size = 1") as pooled:
        record_context(engine := engine_for(pooled, driver, isolation_level=isolation))
        with_connection(engine, work)
    assert contexts(policies) == [{"actor": "o'hara 100%s"}] * 2 + [None]
    assert call(policies, "history", entity(policies, 4))[0].context == {"actor": "o'hara 100%s"}


@pytest.mark.parametrize("driver", DRIVERS)
def test_requests_to_fastapi_keep_their_own_contexts(dsn, policies, driver):
    async def who(user: str):
        async with everwas.context(actor=user):
            yield

    def add(key: int):
        with Session(engine) as session, session.begin():
            session.add(Policy(id=key))

    async def add_later(key: int):
        async with AsyncSession(engine) as session, session.begin():
            session.add(Policy(id=key))

    async def main():
        async with AsyncClient(transport=ASGITransport(app), base_url="http://test") as client:
            await asyncio.gather(*(client.post(f"/{key}?user=u{key}") for key in range(3, 9)))

    record_context(engine := engine_for(dsn, driver))
    app = FastAPI(dependencies=[Depends(who)])
    app.post("/{key}")(everwas.context(view="add")(add_later if driver == "asyncpg" else add))
    asyncio.run(main())
    recorded = [call(policies, "history", entity(policies, key))[0].context for key in range(3, 9)]
    assert recorded == [{"actor": f"u{key}", "view": "add"} for key in range(3, 9)]


def test_a_context_that_is_too_large_refuses_the_write(dsn, policies):
    with engine_of(dsn, isolation_level="AUTOCOMMIT").connect() as connection:
        with everwas.context(why="x" * 100_000), pytest.raises(sa.exc.DBAPIError, match="context must be"):
            connection.execute(sa.delete(Policy))
        connection.execute(sa.delete(Policy).where(Policy.id == 1))
    assert (contexts(policies), value(policies, "SELECT count(*) FROM policies")) == ([None], 1)


def test_another_driver_is_told_what_is_needed():
    with pytest.raises(everwas.Invalid, match=r"uses pysqlite; begin its URL with postgresql\+psycopg"):
        record_context(sa.create_engine("sqlite://"))
