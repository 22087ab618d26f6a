"""SQLAlchemy on each of its drivers, from one synchronous test."""

import asyncio

import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.ext.asyncio import create_async_engine

DRIVERS = ["psycopg", "psycopg2", "asyncpg"]
# What each driver needs behind a pooler.
_UNPREPARED = {"psycopg": {"prepare_threshold": None}, "psycopg2": {}, "asyncpg": {"statement_cache_size": 0}}


def engine_for(dsn, driver, is_async=False, **options):
    address = conninfo_to_dict(dsn)
    query = {"host": address["host"], "port": address["port"]}
    query |= {"prepared_statement_cache_size": "0"} if driver == "asyncpg" else {}
    url = sa.URL.create(f"postgresql+{driver}", address["user"], database=address["dbname"], query=query)
    make = create_async_engine if is_async or driver == "asyncpg" else sa.create_engine
    return make(url, **{"poolclass": sa.NullPool, "connect_args": _UNPREPARED[driver]} | options)


def with_connection(engine, work, *arguments):
    """`work` gets a synchronous connection, whatever the engine is."""

    async def run():
        async with engine.connect() as connection:
            return await connection.run_sync(work, *arguments)

    if not isinstance(engine, sa.Engine):
        return asyncio.run(run())
    with engine.connect() as connection:
        return work(connection, *arguments)
