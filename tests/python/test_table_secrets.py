"""What a tracked table's history leaves out stays out, and nothing else goes with it."""

import pytest

from tests.support.cluster import value
from tests.support.plain_sql import call, one, refused
from tests.support.tables import POLICIES, past, rows_of, versions


def warnings_of(db):
    """A list that fills as they come."""
    warnings = []
    db.add_notice_handler(lambda notice: notice.severity == "WARNING" and warnings.append(notice.message_primary))
    return warnings


def retire(db, path):
    """How many versions changed, and the warnings."""
    warnings = warnings_of(db)
    return value(db, "CALL everwas.retire_field('policies', %s)", path), warnings[:]


def test_an_excluded_column_is_never_saved_by_accident(tables):
    db = tables
    db.execute(POLICIES)
    one(db, "track_table", "policies", excluded=["holder"])
    db.execute("UPDATE policies SET holder = 'Al'; ALTER TABLE policies RENAME holder TO name")
    for statement in ["UPDATE policies SET premium = 0", "SELECT everwas.track_table('policies')"]:
        with refused(400, says="excluded column holder is missing"):
            db.execute(statement)
    assert [one(db, "track_table", "policies", renamed={"holder": "name"}) for _ in range(2)] == [0, 0]
    db.execute("ALTER TABLE policies DROP name; UPDATE policies SET premium = 1; ALTER TABLE policies ADD region text")
    with refused(400, says="excluded column name is missing"):
        db.execute("UPDATE policies SET region = 'EU'")
    one(db, "track_table", "policies", excluded=["premium"])
    db.execute("UPDATE policies SET region = 'EU'")
    assert past(db, 1) == [{"_id": 1, "premium": 10}, {"_id": 1, "premium": 1}, {"_id": 1}, {"_id": 1, "region": "EU"}]


@pytest.mark.parametrize("path", ["/name", "/holder"])
def test_retiring_follows_a_column_and_excludes_it(policies, path):
    db = policies
    db.execute("ALTER TABLE policies RENAME holder TO name")
    one(db, "track_table", "policies", renamed={"holder": "name"})
    db.execute("UPDATE policies SET premium = 0 WHERE id = 2")
    changed, (warning,) = retire(db, path)
    assert (changed, "public.policies still has" in warning, one(db, "list_tables").excluded) == (5, True, ["name"])
    db.execute("UPDATE policies SET name = 'Al', premium = 1")
    assert one(db, "track_table", "policies", excluded=[]) == 0
    assert past(db, 1) == [{"_id": 1, "premium": premium} for premium in (10, 10, 1)]
    with refused(400, says="primary key"):
        retire(db, "/_id")


def test_a_member_that_was_retired_from_a_column_stays_out(policies):
    db = policies
    db.execute("""ALTER TABLE policies ADD data jsonb; UPDATE policies SET data = '{"a": 1, "secret": 1}'""")
    assert retire(db, "/data/secret")[0] == 2
    db.execute("""UPDATE policies SET data = '{"a": 1, "secret": 2}'; ALTER TABLE policies RENAME data TO info""")
    one(db, "track_table", "policies", renamed={"data": "info"})
    db.execute("""UPDATE policies SET info = '{"a": 2, "secret": 3}'""")
    assert [v.content.get("data") or v.content.get("info") for v in versions(db, 1)] == [
        None,
        {"a": 1},
        {"a": 1},
        {"a": 2},
    ]


def test_a_write_of_a_column_that_is_still_being_retired_saves_nothing(policies):
    policies.execute("SELECT everwas_internal.retire_batch('policies', '/holder', 1, NULL)")
    policies.execute("UPDATE policies SET holder = 'Cy'")
    assert len(versions(policies, 1)) == 1
    policies.execute("CALL everwas.retire_field('policies', '/holder')")


def test_retiring_a_name_spares_the_column_that_once_had_it(policies):
    db = policies
    db.execute("ALTER TABLE policies RENAME holder TO name; ALTER TABLE policies ADD holder text DEFAULT 'new'")
    one(db, "track_table", "policies", renamed={"holder": "name"})
    one(db, "untrack_table", "policies")
    retire(db, "/holder")
    db.execute("SELECT everwas.track_table('policies'); UPDATE policies SET name = 'Al'")
    assert past(db, 1, "name") == [None, "Ann", "Al"]
    one(db, "revert_entity", versions(db, 1)[1].version_id)
    assert rows_of(db)[0] == (1, "Ann", 10, "new")


@pytest.mark.parametrize("secret", ["holder", "premium"])
def test_a_secret_stays_out_when_a_new_column_takes_its_name(tables, secret):
    db = tables
    db.execute(POLICIES)
    one(db, "track_table", "policies", excluded=[secret])
    before = past(db, 1)
    db.execute(f"ALTER TABLE policies RENAME {secret} TO old; ALTER TABLE policies ADD {secret} text DEFAULT 'new'")
    for statement in ["UPDATE policies SET id = id", "TRUNCATE policies", "SELECT everwas.track_table('policies')"]:
        with refused(400, says=f"may be the former column {secret}"):
            db.execute(statement)
    assert [one(db, "track_table", "policies", renamed={secret: "old"}) for _ in range(2)] == [0, 0]
    assert (set(one(db, "list_tables").excluded), past(db, 1)) == ({"old", secret}, before)


def test_other_changes_before_an_excluded_column_need_no_call(tables):
    db = tables
    db.execute(POLICIES + "; SELECT everwas.track_table('policies', excluded => '{premium}')")
    db.execute("ALTER TABLE policies RENAME holder TO name; ALTER TABLE policies ADD region text DEFAULT 'EU'")
    db.execute("UPDATE policies SET premium = 0")
    assert past(db, 1)[-1] == {"_id": 1, "name": "Ann", "region": "EU"}
    db.execute("ALTER TABLE policies ADD n integer DEFAULT 1, ADD pin text DEFAULT 'p'")
    assert one(db, "track_table", "policies", excluded=["premium", "pin"]) == 2


def test_a_tracked_column_that_takes_a_secrets_name_stays_tracked(tables):
    db = tables
    db.execute(POLICIES + "; SELECT everwas.track_table('policies', excluded => '{premium}')")
    db.execute("ALTER TABLE policies RENAME premium TO price; ALTER TABLE policies RENAME holder TO premium")
    one(db, "track_table", "policies", renamed={"premium": "price", "holder": "premium"})
    assert past(db, 1)[-1] == {"_id": 1, "premium": "Ann"}


@pytest.mark.parametrize("more", ["", "ALTER TABLE policies ADD data jsonb"])
def test_a_retired_member_does_not_return_under_its_columns_new_name(policies, more):
    db = policies
    db.execute("""ALTER TABLE policies ADD data jsonb; UPDATE policies SET data = '{"a": 1, "secret": 1}'""")
    retire(db, "/data/secret")
    db.execute(f"ALTER TABLE policies RENAME data TO info; {more}")
    with refused(400, says="may be the former column data"):
        db.execute("UPDATE policies SET premium = 0")
    one(db, "track_table", "policies", renamed={"data": "info"})
    assert past(db, 1, "info")[-1] == {"a": 1}


def test_a_column_with_a_retired_member_can_be_replaced(policies):
    db = policies
    db.execute("""ALTER TABLE policies ADD data jsonb; UPDATE policies SET data = '{"secret": 1}'""")
    retire(db, "/data/secret")
    db.execute("ALTER TABLE policies DROP data, ADD region text; SELECT everwas.track_table('policies', NULL, '{}')")
    db.execute("ALTER TABLE policies ADD n integer; UPDATE policies SET n = 1, region = 'EU'")
    assert past(db, 1)[-1] == {"_id": 1, "holder": "Ann", "premium": 10, "n": 1, "region": "EU"}


def test_a_column_that_was_retired_while_untracked_does_not_return_under_a_new_name(policies):
    db = policies
    one(db, "untrack_table", "policies")
    retire(db, "/holder")
    db.execute("ALTER TABLE policies RENAME holder TO name")
    with refused(400, says="excluded column holder is missing"):
        one(db, "track_table", "policies")
    assert one(db, "track_table", "policies", renamed={"holder": "name"}) == 0
    assert call(db, "verify") == []


def test_a_column_that_takes_a_retired_name_is_shown_as_excluded(policies):
    db = policies
    db.execute("ALTER TABLE policies DROP holder")
    retire(db, "/holder")
    assert one(db, "list_tables").excluded == []
    db.execute("ALTER TABLE policies ADD holder text")
    assert one(db, "list_tables").excluded == ["holder"]
    warnings = warnings_of(db)
    db.execute("SELECT everwas.track_table('policies'); SELECT everwas.track_table('policies')")
    assert ["holder has the name of a retired field" in warning for warning in warnings] == [True]
