"""Tracked tables with the real Django. The project is in tests/support/django_project."""

import shutil

import pytest
from psycopg.conninfo import make_conninfo

import everwas
from tests.support.cluster import connect, value
from tests.support.django_projects import PROJECT, manage
from tests.support.plain_sql import call
from tests.support.pooler import pgbouncer
from tests.support.tables import new_role, now

pytestmark = pytest.mark.slow


def test_the_projects_own_tests_pass_in_a_fresh_database(new_database):
    assert "Ran 14 tests" in manage(new_database(""), "test", "--noinput")


def test_later_migrations_and_their_reverses(new_database):
    def migrate(target):
        manage(dsn, "migrate", "policies", target)
        [table] = [each for each in call(db, "list_tables") if each.resource_name == "policies"]
        return table.tracked, table.excluded

    with connect(dsn := new_database("")) as db:
        assert migrate("0001") == ("public.policies_policy", ["pin"])
        db.execute("INSERT INTO policies_policy (holder, premium, note, pin) VALUES ('Ann', 10, 'n', 'secret')")
        at_first = now(db)
        assert migrate("0004") == ("public.covers", ["code"])
        db.execute("UPDATE covers SET premium = 10.5")
        assert migrate("0007") == ("public.covers", ["code"])
        assert "No changes detected" in manage(dsn, "makemigrations", "--check", "--dry-run")
        assert [(each.before, each.after) for each in everwas.Store(db).table_changes("covers")] == [
            (None, {"id": 1, "name": "Ann", "premium": 10, "note": "n", "owner_id": None}),
            ({"premium": 10}, {"premium": 10.5}),
        ]
        [row] = everwas.Store(db).table_as_of("covers", at_first)
        assert row == {"id": 1, "name": "Ann", "premium": 10, "code": None, "owner_id": None, "region": "EU"}
        assert call(db, "verify") == []

        assert migrate("0005") == ("public.covers", ["code", "owner_id"])
        assert migrate("0002") == ("public.policies_policy", ["pin"])
        assert everwas.Store(db).table_as_of("policies_policy", at_first)[0]["holder"] == "Ann"
        assert call(db, "verify") == []
        assert migrate("zero") == (None, ["pin"])
        assert value(db, "SELECT count(*) FROM pg_trigger WHERE tgname LIKE '%everwas%'") == 0
        assert migrate("0007") == ("public.covers", ["code"])
        assert (list(everwas.Store(db).table_changes("covers"))[-1].after, call(db, "verify")) == (None, [])
        assert value(db, "SELECT count(*) FROM everwas.table_log l WHERE l::text LIKE '%secret%'") == 0


def test_squashed_migrations_keep_their_exclusions(new_database, tmp_path):
    dsn, project = new_database(""), shutil.copytree(PROJECT, tmp_path / "project")
    manage(dsn, "squashmigrations", "policies", "0007", "--noinput", project=project)
    assert "0001_squashed_0007_tracked_again... OK" in manage(dsn, "migrate", project=project)
    with connect(dsn) as db:
        assert [table.excluded for table in call(db, "list_tables")] == [["password"], [], ["code"]]
    manage(dsn, "migrate", "policies", "zero", project=project)


WRITES = """
import everwas, psycopg, os
from django.db import transaction
from policies.models import Policy
Policy.objects.create(name="A")
with everwas.context(actor="ann"), psycopg.connect(os.environ["DSN"], autocommit=True) as next_client:
    Policy.objects.update(name="B")
    next_client.execute("UPDATE covers SET name = 'C'")
    with transaction.atomic(), everwas.context(why="D"):
        Policy.objects.update(name="D")
    next_client.execute("UPDATE covers SET name = 'E'")
Policy.objects.update(name="F")
"""


@pytest.mark.parametrize(
    "wiping, options",
    [(0, {"isolation_level": 3}), (1, {"server_side_binding": True, "pool": {"min_size": 1}})],
    ids=["one session for all", "a new session each time"],
)
def test_an_owner_who_is_no_superuser_behind_a_pooler(db, new_database, server_folder, wiping, options):
    owner = new_role(db, "LOGIN")
    dsn = make_conninfo(new_database(f"OWNER {owner}"), user=owner)
    with pgbouncer(dsn, server_folder, f"default_pool_size = 1\nserver_reset_query_always = {wiping}") as pooled:
        manage(pooled, "migrate", **options)
        manage(pooled, "shell", "-c", WRITES, **options)
    with everwas.connect(dsn) as store:
        contexts = [entry.context for entry in store.history(store.row_entity("covers", 1))]
    assert contexts == [None, {"actor": "ann"}, None, {"actor": "ann", "why": "D"}, None, None]


def test_a_refusal_takes_the_whole_migration_back(new_database):
    with connect(dsn := new_database("")) as db:
        manage(dsn, "migrate", "auth")
        db.execute("ALTER TABLE auth_user RENAME password TO hash")
        assert "The name password is no column" in manage(dsn, "migrate", status=1)
        assert value(db, "SELECT num_nulls(to_regnamespace('everwas'), to_regclass('policies_policy'))") == 2


def test_the_printed_sql_runs_and_printing_installs_nothing(cluster, new_database):
    with connect(dsn := new_database("")) as db:
        manage(dsn, "migrate", "auth")
        printed = manage(dsn, "sqlmigrate", "policies", "0001")
        assert value(db, "SELECT to_regnamespace('everwas')") is None
        cluster.install(dsn)
        cluster.psql(dsn, input=printed)
        assert len(call(db, "list_tables")) == 3


def test_another_kind_of_database_is_skipped(dsn):
    assert "0007_tracked_again... OK" in manage(dsn, "migrate", "--database", "lite")


FOLLOWING = """
import everwas
from django.db import connection
store = everwas.Store(connection)
store.define_type("things", {"name": {"type": "string", "nullable": True, "required": False}})
print(next(store.follow_changes()).content["resourceName"])
"""


def test_an_assumed_role_and_repeatable_read(db, new_database):
    owner = new_role(db)
    login = new_role(db, f"LOGIN NOINHERIT IN ROLE {owner}")
    dsn = make_conninfo(new_database(f"OWNER {owner}"), user=login)
    manage(dsn, "migrate", assume_role=owner, isolation_level=3)
    assert manage(dsn, "shell", "-v0", "-c", FOLLOWING, assume_role=owner) == "things\n"
