"""Tracked tables from Python, and from the command line."""

import asyncio
import json
import subprocess
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest
from psycopg.rows import dict_row

import everwas
from everwas.embedded.install import ready_dsn
from everwas.embedded.server import Server
from tests.support.cluster import EVERWAS, connect, value
from tests.support.data import everwas_command
from tests.support.tables import POLICIES, now, rows_of
from tests.support.web_shop import job


def test_the_methods(store, tables):
    tables.execute(POLICIES)
    with store.context(actor="u1"):
        assert store.track_table("policies", "covers", excluded="premium") == 2
    tables.execute("ALTER TABLE policies RENAME holder TO name")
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
    with pytest.raises(everwas.Gone):
        store.table_as_of("policies", "-infinity")
    assert store.track_table("policies", excluded=[]) == 1
    store.untrack_table("policies")
    assert store.list_tables()[0].tracked is None
    assert len(store.table_as_of("policies", before)) == 2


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
    assert run("track", "policies", *options).endswith("is tracked. Changes saved: 3.\n")
    db.execute("ALTER TABLE policies RENAME holder TO name")
    assert store.list_tables()[0] == everwas.ListedTable(
        "covers", "public.policies", ["id"], ["premium", "secret"], {"holder": "name"}
    )
    assert json.loads(run("track", "policies", "--exclude-nothing", "--json")) == {"versionsSaved": 2}
    assert [each.content["name"] for each in store.list_versions(store.row_entity("policies", 1))][:2] == ["Al", "Ann"]
    assert "Tracked: the table public.policies, as covers. Changes: 5.\n" in run("stats")
    run("untrack", "policies")
    assert "No longer tracked: covers. Changes: 5.\n" in run("stats")
    assert value(db, "SELECT count(*) FROM pg_trigger WHERE tgrelid = 'policies'::regclass") == 0


@pytest.mark.parametrize(
    "arguments, said",
    [
        ([], "either a TABLE or --schema"),
        (["--schema", "nope"], "nope"),
        (["--schema", "public", "--mask", "holder"], "belong to one table"),
        (["policies", "--mask", "nope"], "nope is no column"),
        (["polices", "--parallel-writers"], 'relation "polices" does not exist'),
        (["policies", "--parallel-writers", "--exclude", "id"], "column id is part of the key"),
        (["policies", "--parallel-writers", "--name", "No Name"], "pass a --name that starts"),
        (["policies", "--parallel-writers", "--history", "policies"], "it needs recorded_at"),
        (["policies", "--exclude", "holder", "--exclude-nothing"], "either --exclude or --exclude-nothing"),
    ],
)
def test_a_refusal_names_the_option_and_changes_nothing(dsn, db, store, arguments, said):
    db.execute(POLICIES)
    assert said in everwas_command(dsn, "track", *arguments, status=1).stderr
    assert (store.stats()["writers"], store.list_tables()) == ("serial", [])


def lines_of(dsn, *arguments, **options):
    return [json.loads(line) for line in everwas_command(dsn, *arguments, "--json", **options).stdout.splitlines()]


def test_a_schema_is_tracked_and_caught_up_and_health_says_so(dsn, tables):
    tables.execute(f"{POLICIES}; CREATE TABLE keyless (n integer)")
    everwas_command(dsn, "track", "--schema", "public", "--except", "keyless", "--later")
    assert [each["checkName"] for each in lines_of(dsn, "health", status=1)] == ["not_caught_up"]

    outcomes = lines_of(dsn, "track", "--schema", "public", "--batch-size", "1", status=1)
    assert {each["tableName"]: (each["outcome"], each["versionsSaved"]) for each in outcomes} == {
        "public.keyless": ("refused", None),
        "public.policies": ("unchanged", 2),
    }
    assert everwas_command(dsn, "health").stdout == "The store is healthy.\n"


def test_health_names_the_command_that_mends_a_dropped_table(dsn, policies):
    policies.execute("DROP TABLE policies")
    assert "run everwas untrack --name policies" in " ".join(everwas_command(dsn, "health", status=1).stdout.split())
    assert len(lines_of(dsn, "changes", "--name", "policies")) == 2
    everwas_command(dsn, "untrack", "--name", "policies")
    assert lines_of(dsn, "health") == []


def test_changes_are_listed_filtered_and_resumed(dsn, policies):
    job(policies, '{"job": "a"}', "UPDATE policies SET premium = 11.50, holder = E'\\033[2J' WHERE id = 1")
    job(policies, '{"job": "b"}', "DELETE FROM policies WHERE id = 2")

    def operations(*options):
        return [each["operation"] for each in lines_of(dsn, "changes", *options)]

    every = lines_of(dsn, "changes", "--tables")
    assert [each["operation"] for each in every] == ["found", "found", "update", "delete"]
    assert operations("--table", "policies", "--key", "2", "--descending") == ["delete", "found"]
    assert operations("--transaction", every[2]["transactionId"]) == ["update"]
    assert operations("--from", every[2]["recordedAt"], "--column", "premium") == ["update", "delete"]
    assert operations("--after", every[1]["next"], "--operation", "delete") == ["delete"]
    assert operations("--follow", "--context", '{"job": "b"}', "--limit", "1") == ["delete"]
    shown = everwas_command(dsn, "changes", "--context", '{"job": "a"}').stdout
    assert "premium: 10 → 11.50" in shown and every[2]["transactionId"] in shown and "\033" not in shown
    for options, said in [(["--table", "polices"], "polices"), (["--table", "policies", "--column", "nope"], "nope")]:
        assert said in everwas_command(dsn, "changes", *options, status=1).stderr


def test_a_follower_gets_what_comes_later_and_resumes(store, policies):
    with closing(store.follow_tables(poll_seconds=0.01)) as follower:
        first, _ = next(follower), next(follower)
        policies.execute("DELETE FROM policies WHERE id = 1")
        assert next(follower).operation == "delete"
    with closing(store.follow_tables(first.next)) as follower:
        assert [next(follower).operation for _ in range(2)] == ["found", "delete"]
    assert [each.operation for each in store.table_feed(page_size=1)] == ["found", "found", "delete"]


def test_the_feed_goes_on_from_its_end_with_what_was_still_open(dsn, store, tables):
    assert store.table_feed_end() is None
    tables.execute(f"{POLICIES}; SELECT everwas.track_table('policies')")
    with connect(dsn) as slow, slow.transaction():
        slow.execute("UPDATE policies SET premium = 1 WHERE id = 1")
        tables.execute("UPDATE policies SET premium = 2 WHERE id = 2")
        end = store.table_feed_end()
        assert list(store.table_feed(end)) == []
    tables.execute("UPDATE policies SET premium = 3 WHERE id = 2")
    assert [each.after for each in store.table_feed(end)] == [{"premium": 1}, {"premium": 3}]


def test_a_filtered_follower_prints_the_past_and_then_what_comes(dsn, policies):
    command = [*EVERWAS, "--db", dsn, "changes", "--table", "policies", "--key", "2", "-f", "--limit", "2", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        assert json.loads(follower.stdout.readline())["operation"] == "found"
        policies.execute("UPDATE policies SET premium = premium + 1")
        assert json.loads(follower.communicate(timeout=60)[0])["after"] == {"premium": 21}


def test_prune_shows_what_would_go_and_asks(dsn, store, policies):
    policies.execute("DELETE FROM policies WHERE id = 2")
    before, count = now(policies).isoformat(), store.table_changes().count()
    would_go = store.prune(datetime.fromisoformat(before), dry_run=True)
    assert f"  public.policies: {would_go}\n" in everwas_command(dsn, "prune", before, "--dry-run").stdout
    assert "--yes" in everwas_command(dsn, "prune", before, status=1).stderr
    assert store.table_changes().count() == count
    assert lines_of(dsn, "prune", before, "--table", "policies", "--yes") == [{"changesRemoved": would_go}]
    assert store.row_entity("policies", 2) is None


def test_a_transaction_is_undone_with_what_its_rows_lack(dsn, store, policies):
    policies.execute("ALTER TABLE policies ALTER holder SET NOT NULL")
    store.track_table("policies", masked=["holder"])
    policies.execute("DELETE FROM policies WHERE id = 2")
    [deletion] = store.table_changes(operation="delete")
    undo = ["undo", "--transaction", deletion.transaction_id, "--yes"]
    refusal = everwas_command(dsn, *undo, status=1).stderr
    assert "holder" in refusal and "--fill" in refusal
    assert 'public.policies {"id":2}' in everwas_command(dsn, *undo, "--fill", '{"policies": {"holder": "?"}}').stdout
    assert rows_of(policies)[1] == (2, "?", 20)


def test_a_row_is_read_reverted_redacted_and_erased_by_its_id(dsn, store, policies):
    def run(*arguments):
        return everwas_command(dsn, *map(str, arguments)).stdout

    job(policies, '{"actor": "u17"}', "UPDATE policies SET premium = 11 WHERE id = 1")
    row_id = store.row_entity("policies", 1)
    assert "~ /premium  10 → 11" in run("history", row_id)
    assert "has that content again" in run("revert", store.history(row_id)[0].version_id)
    assert rows_of(policies)[0] == (1, "Ann", 10)

    contexts = ["redact-contexts", '{"actor": "u17"}', '{"actor": "erased"}']
    assert "into 1 contexts" in run(*contexts, "--dry-run") and "u17" in run("history", row_id)
    run(*contexts, "--yes")
    policies.execute("DELETE FROM policies WHERE id = 1")
    run("redact", row_id, '{"holder": "erased"}', "--yes")
    shown = run("get", row_id) + run("history", row_id)
    assert "deleted the row" in shown and "Redacted" in shown and "Ann" not in shown and "u17" not in shown
    run("delete", row_id)
    assert store.row_entity("policies", 1) is None


def test_after_a_scrub_the_folder_holds_nothing_that_was_erased_from_the_log(tmp_path):
    folder, words = tmp_path / "store", ["Pruned-7f3a", "Redacted-9c1d", "Kept-0b2b"]

    def on_disk():
        contents = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
        return [word for word in words if any(word.encode() in content for content in contents)]

    try:
        with everwas.connect(folder) as store, connect(ready_dsn(folder)) as db:
            db.execute("""
                CREATE TABLE people (id integer PRIMARY KEY, name text, town text) PARTITION BY HASH (id);
                CREATE TABLE everyone PARTITION OF people FOR VALUES WITH (MODULUS 1, REMAINDER 0);
                CREATE STATISTICS pairs (mcv) ON name, town FROM everyone;
                SELECT everwas.track_table('people')""")
            db.execute("INSERT INTO people VALUES (1, %s), (2, %s), (3, %s)", words)
            db.execute("ANALYZE; DELETE FROM people WHERE id = 1")
            store.prune(now(db))
            db.execute("UPDATE people SET name = 'erased' WHERE id = 2")
            store.redact(store.row_entity("people", 2), {"name": "erased"})
            db.execute("CHECKPOINT")
        assert on_disk() == words
        everwas_command(folder, "scrub")
        assert on_disk() == words[-1:]
    finally:
        Server(folder).stop()
