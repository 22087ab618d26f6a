"""Tracked tables from Python, and from the command line."""

import asyncio
import json
from datetime import date
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest
from psycopg.rows import dict_row

import everwas
from tests.support.cluster import connect, value
from tests.support.data import everwas_command
from tests.support.tables import POLICIES, now, past


def test_the_methods(store, tables):
    tables.execute(POLICIES)
    with store.context(actor="u1"):
        assert store.track_table("policies", "covers", excluded="premium") == 2
    tables.execute("ALTER TABLE policies RENAME holder TO name")
    store.track_table("policies", renamed={"holder": "name"})
    before = now(tables)
    tables.execute("DELETE FROM policies WHERE id = 1")

    assert store.list_tables() == [
        everwas.ListedTable("covers", "public.policies", ["id"], ["premium"], {"holder": "name"})
    ]
    assert store.history(store.row_entity("policies", 1))[0].context == {"actor": "u1"}
    assert store.row_entity("policies", {"id": 1}) == store.row_entity("policies", 1)
    assert store.row_entity("policies", 3) is None
    assert sorted(store.table_as_of("policies", before), key=str) == [
        {"id": 1, "name": "Ann", "premium": None},
        {"id": 2, "name": "Bo", "premium": None},
    ]
    assert store.table_as_of("policies", "-infinity") == []
    assert store.track_table("policies", excluded=[]) == 1
    store.untrack_table("policies")
    assert store.list_tables()[0].tracked is None
    with pytest.raises(everwas.Invalid, match="not a tracked table"):
        store.table_as_of("policies", before)


@pytest.mark.parametrize("name", ["point", '"50% of; ""A"" %s"'])
def test_the_past_reads_as_the_table_does(dsn, tables, name):
    tables.execute(f"""
        CREATE TYPE mood AS ENUM ('calm');
        CREATE TABLE {name} (day date, id uuid, m mood, n numeric, j jsonb, b bytea, t timestamptz, a int[],
                             PRIMARY KEY (day, id));
        INSERT INTO {name} VALUES ('2026-01-02', '{UUID(int=7)}', 'calm', 1.10, '[1]', 'x', now(), '{{1,NULL}}')""")

    async def use():
        async with await everwas.connect_async(dsn) as store:
            await store.track_table(name, "odd")
            assert await store.row_entity(name, {"day": date(2026, 1, 2), "id": UUID(int=7)})
            return await store.table_as_of(name, "infinity")

    rows = asyncio.run(use())
    assert rows == tables.cursor(row_factory=dict_row).execute(f"TABLE {name}").fetchall()
    assert (rows[0]["m"], rows[0]["n"]) == ("calm", Decimal("1.10"))


def test_tracking_joins_the_callers_transaction(dsn, store, tables):
    with connect(dsn, autocommit=False) as lent:
        lent.execute(POLICIES)
        with pytest.raises(everwas.Invalid, match="nope is no column"):
            everwas.Store(lent).track_table("policies", excluded=["nope"])
        assert everwas.Store(lent).track_table("policies") == 2
        lent.rollback()
    assert store.list_tables() == []
    with pytest.raises(psycopg.errors.UndefinedTable):
        store.table_as_of("policies", "infinity")


def test_the_commands(dsn, db, store):
    def run(*arguments):
        return everwas_command(dsn, *arguments).stdout

    db.execute(f"{POLICIES}; ALTER TABLE policies ADD secret text DEFAULT 's'")
    db.execute("CREATE VIEW trail AS SELECT 1 AS id, 'Al' AS holder, timestamptz '2020-01-01Z' AS recorded_at")
    options = ["--name", "covers", "--exclude", "secret", "--exclude", "premium", "--history", "trail"]
    assert run("track", "policies", "--parallel-writers", *options).endswith("is tracked. Versions saved: 3.\n")
    db.execute("ALTER TABLE policies RENAME holder TO name")
    run("track", "policies", "--renamed", '{"holder": "name"}')
    assert store.list_tables()[0] == everwas.ListedTable(
        "covers", "public.policies", ["id"], ["premium", "secret"], {"holder": "name"}
    )
    assert json.loads(run("track", "policies", "--exclude-nothing", "--json")) == {"versionsSaved": 2}
    assert past(db, 1, "holder")[:2] == ["Al", "Ann"]
    assert "Tracked: the table public.policies, as covers.\n" in run("stats")
    run("untrack", "policies")
    assert "No longer tracked: covers.\n" in run("stats")
    assert value(db, "SELECT count(*) FROM pg_trigger WHERE tgrelid = 'policies'::regclass") == 0


@pytest.mark.parametrize(
    "arguments, said",
    [
        (["policies"], "add --parallel-writers, which switches the whole store"),
        (["polices", "--parallel-writers"], 'relation "polices" does not exist'),
        (["policies", "--parallel-writers", "--exclude", "id"], "take it out of --exclude"),
        (["policies", "--parallel-writers", "--name", "No Name"], "pass a --name that starts"),
        (["policies", "--parallel-writers", "--history", "policies"], "it needs recorded_at"),
        (["policies", "--exclude", "holder", "--exclude-nothing"], "either --exclude or --exclude-nothing"),
    ],
)
def test_a_refusal_names_the_option_and_changes_nothing(dsn, db, store, arguments, said):
    db.execute(POLICIES)
    assert said in everwas_command(dsn, "track", *arguments, status=1).stderr
    assert (store.stats()["writers"], store.list_tables()) == ("serial", [])
