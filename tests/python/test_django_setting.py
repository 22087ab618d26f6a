"""The EVERWAS setting alone: on a real Wagtail site, and through migrations that know nothing of Everwas."""

import pytest
from psycopg.conninfo import conninfo_to_dict

import everwas
from tests.support.cluster import ROOT, connect, value
from tests.support.django_projects import manage
from tests.support.tables import new_role, now

pytestmark = pytest.mark.slow

SITE, MOVING = ROOT / "tests/support/wagtail_site", ROOT / "tests/support/django_moving"


def test_wagtail(new_database):
    def run(dsn, call):
        return manage(dsn, "shell", "-v0", "-c", f"import walk; walk.{call}", project=SITE)

    dsn = new_database("")
    assert int(run(dsn, "prepare()")) >= 40
    with connect(untracked := new_database(f"TEMPLATE {conninfo_to_dict(dsn)['dbname']}")) as db:
        db.execute("SELECT everwas.untrack_table(tracked::regclass) FROM everwas.list_tables()")
    walked = run(dsn, "walk(True)")
    assert walked == run(untracked, "walk(False)")
    assert "200 /news/ Second title" in walked and "404 /news/" in walked
    with everwas.connect(dsn) as store:
        [retitled] = store.table_changes("wagtailcore_page", column_name="title", operation="update")
        assert (retitled.after["title"], retitled.context["actor"]) == ("Second title", "ann")
        assert (store.health(), store.verify()) == ([], [])


def test_migrations_and_their_reverses_lose_no_history(db, new_database, monkeypatch):
    def migrate(release, *target):
        monkeypatch.setenv("RELEASE", release)
        return manage(dsn, "migrate", *target, project=MOVING, assume_role=owner, isolation_level=4)

    def past(table, column):
        changes = store.table_changes(table, column_name=column)
        return [each.after[column] for each in changes if each.before is None or column in each.before]

    with connect(dsn := new_database(f"OWNER {(owner := new_role(db))}")) as own:
        assert "Tracking club_person_teams" in migrate("first", "club", "0001")
        store = everwas.Store(own)
        own.execute("""
            INSERT INTO club_team VALUES (1); INSERT INTO club_person VALUES (1, 'a@x', 10, 'n', 'secret pin');
            INSERT INTO club_person_teams VALUES (1, 1, 1)""")
        then = now(own)
        assert "Tracking club_match" in migrate("second")
        own.execute("UPDATE club_member SET email = 'b@x', fee = 12.25, code = 'secret code'")
        assert (past("club_member", "email"), past("club_member_teams", "member_id")) == (["a@x", "b@x"], [1])
        assert store.table_as_of("club_member", then) == [
            {"id": 1, "email": "a@x", "fee": 10, "code": None, "token": None}
        ]
        assert (store.health(), store.verify()) == ([], [])

        with own.transaction():
            own.execute("LOCK club_member, club_member_teams, club_team, club_match IN ACCESS EXCLUSIVE MODE")
            monkeypatch.setenv("PGOPTIONS", "-c lock_timeout=5s -c default_transaction_read_only=on")
            assert migrate("second").endswith("No migrations to apply.\n")
            monkeypatch.delenv("PGOPTIONS")

        migrate("second", "club", "0001")
        own.execute("UPDATE club_person SET mail = 'c@x', pin = 'secret again'")
        assert (past("club_person", "mail"), past("club_person_teams", "person_id")) == (["a@x", "b@x", "c@x"], [1])
        assert (past("club_person", "fee")[-1], next(store.table_changes("club_person")).after["note"]) == (12, "n")
        assert (store.health(), store.verify()) == ([], [])
        assert value(own, "SELECT count(*) FROM everwas.table_log l WHERE l::text LIKE '%secret%'") == 0


def test_each_tenants_schema_has_its_own_history(dsn, db, store):
    for tenant in ("north", "east"):
        db.execute(f"CREATE SCHEMA {tenant}")
        manage(dsn, "migrate", project=MOVING, options=f"-c search_path={tenant}")
    db.execute("INSERT INTO east.club_team VALUES (1)")
    assert [store.table_changes(f"{tenant}.club_team").count() for tenant in ("north", "east")] == [0, 1]
