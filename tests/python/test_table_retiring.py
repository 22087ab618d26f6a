"""Removing a column, or a member of one, from the past of every row."""

import pytest

from tests.support.cluster import connect, value, wait_until
from tests.support.concurrency import ISOLATIONS, in_background
from tests.support.plain_sql import call, one, refused
from tests.support.tables import as_of, now, versions


def retire(db, path, options=""):
    """How many versions changed, and the warnings."""
    warnings = []
    db.add_notice_handler(lambda notice: notice.severity == "WARNING" and warnings.append(notice.message_primary))
    return value(db, f"CALL everwas.retire_field('policies', %s, 1{options})", path), warnings[:]


def logged(db):
    values = "string_agg(concat(key, before, after, seen), ' ')"
    return value(db, f"SELECT {values} FROM everwas.table_log WHERE operation <> 'y'")


def past(db, field):
    return [version.content.get(field) for version in versions(db, 1)]


@pytest.mark.parametrize("path", ["/name", "/holder"])
def test_a_column_goes_under_any_of_its_names_and_stays_out(policies, path):
    db = policies
    db.execute("ALTER TABLE policies RENAME holder TO name; UPDATE policies SET premium = 0 WHERE id = 2")
    assert (retire(db, path, ", dry_run => true"), "Ann" in logged(db)) == ((3, []), True)
    changed, (warning,) = retire(db, path, """, context => '{"ticket": 7}'""")
    assert (changed, "public.policies still has" in warning, retire(db, path)[0]) == (3, True, 0)
    assert one(db, "table_changes", operation="retire").context == {"ticket": 7}
    db.execute("UPDATE policies SET name = 'Al'; UPDATE policies SET name = 'Cy', premium = 1")
    assert one(db, "track_table", "policies", excluded=[]) == 0
    db.execute("ALTER TABLE policies DROP name, ADD name text, ADD holder text")
    db.execute("UPDATE policies SET name = 'Di', holder = 'Ed', premium = 2")
    assert past(db, "premium") == [10, 1, 2]
    assert [name for name in ("Ann", "Bo", "Al", "Cy", "Di", "Ed") if name in logged(db)] == []


@pytest.mark.parametrize(
    ("path", "says"),
    [("/_id", "key"), ("/id", "key"), ("/nothing", "never had"), ("/holder/a", "never had"), ("", "never had")],
)
def test_a_path_that_cannot_go_changes_nothing(policies, path, says):
    with refused(400, says=says):
        retire(policies, path)
    assert (call(policies, "health"), past(policies, "holder")) == ([], ["Ann"])


def test_a_member_stays_out_under_its_columns_new_name(policies):
    db = policies
    db.execute("""ALTER TABLE policies ADD data jsonb; UPDATE policies SET data = '{"a": 1, "secret": 1}'""")
    assert retire(db, "/data/secret")[0] == 2
    db.execute("""UPDATE policies SET data = '{"a": 1, "secret": 2}'; ALTER TABLE policies RENAME data TO info""")
    db.execute("""UPDATE policies SET info = '{"a": 2, "secret": 3}'""")
    assert (past(db, "info"), "secret" in logged(db)) == ([None, {"a": 1}, {"a": 2}], False)


def test_a_member_goes_from_the_time_when_its_column_was_text(policies):
    db = policies
    db.execute("""UPDATE policies SET holder = '{"a": 1, "secret": 1}'""")
    before = now(db)
    db.execute("ALTER TABLE policies ALTER holder TYPE jsonb USING holder::jsonb")
    one(db, "track_table", "policies")
    retire(db, "/holder/secret")
    assert (as_of(db, before)[0][1], "secret" in logged(db), "Ann" in logged(db)) == ({"a": 1}, False, True)


def test_retiring_a_name_spares_the_column_that_once_had_it(policies):
    db = policies
    db.execute("ALTER TABLE policies RENAME holder TO name; ALTER TABLE policies ADD holder text")
    db.execute("UPDATE policies SET holder = 'new'")
    retire(db, "/holder")
    db.execute("UPDATE policies SET name = 'Al'")
    assert (past(db, "name"), "new" in logged(db)) == (["Ann", "Ann", "Al"], False)


def test_a_column_that_was_retired_while_untracked_does_not_return(policies):
    db = policies
    one(db, "untrack_table", "policies")
    assert retire(db, "/holder") == (2, [])
    db.execute("ALTER TABLE policies RENAME holder TO name")
    assert (one(db, "track_table", "policies"), "Ann" in logged(db)) == (0, False)


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_earlier_writers_are_awaited_and_none_is_held_up(dsn, policies, isolation):
    with connect(dsn) as early, connect(dsn) as late:
        early.execute(f"BEGIN ISOLATION LEVEL {isolation}; UPDATE policies SET holder = 'Al' WHERE id = 1")
        late.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT FROM policies")
        retiring = in_background(retire, policies, "/holder")
        with connect(dsn) as watcher:
            wait_until(lambda: value(watcher, "SELECT bool_or(wait_event = 'PgSleep') FROM pg_stat_activity"), "a wait")
            assert one(watcher, "health").check_name == "retirement"
        late.execute("UPDATE policies SET holder = 'Cy', premium = 0 WHERE id = 2")
        early.execute("UPDATE policies SET holder = 'Di' WHERE id = 1; COMMIT")
        retiring.result()
        late.execute("COMMIT")
    assert [name for name in ("Ann", "Al", "Cy", "Di") if name in logged(policies)] == call(policies, "health") == []


@pytest.mark.slow
def test_a_writer_that_stays_open_leaves_the_retirement_unfinished(dsn, policies):
    db = policies
    with connect(dsn) as early, early.transaction():
        early.execute("UPDATE policies SET holder = 'Al' WHERE id = 1")
        assert "unfinished" in retire(db, "/holder")[1][-1]
    assert one(db, "stats")["unfinishedRetirements"] == [{"resourceName": "policies", "path": "/holder"}]
    assert (call(db, "table_changes", operation="retire"), call(db, "verify")) == ([], [])
    retire(db, "/holder")
    assert ("Al" in logged(db), call(db, "health")) == (False, [])
