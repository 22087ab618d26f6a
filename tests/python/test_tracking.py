"""Who may write and track a table, and how tracking outlives dumps, other owners and other sessions' changes."""

from datetime import timedelta

import psycopg
import pytest

from tests.support.cluster import ROOT, connect, temporary_cluster, value, wait_until
from tests.support.concurrency import ISOLATIONS
from tests.support.installers import dump
from tests.support.plain_sql import call, one, refused, with_context
from tests.support.tables import POLICIES, as_of, changes_of, new_role, now, rows_of


def checks(db):
    return {finding.check_name for finding in call(db, "health")}


def test_a_writer_needs_only_the_tables_rights_and_is_recorded(policies):
    role = new_role(policies)
    policies.execute(f"GRANT INSERT ON policies TO {role}; SET ROLE {role}")
    with with_context(policies, actor="ann"), policies.cursor().copy("COPY policies (id) FROM STDIN") as copy:
        copy.write_row([3])
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        as_of(policies, now(policies))
    policies.execute("SET ROLE everwas_reader")
    assert [(c.saved_by, c.context) for c in changes_of(policies, 3)] == [(role, {"actor": "ann"})]


def test_the_past_begins_at_the_time_of_the_rows_that_were_found(policies):
    (found,) = changes_of(policies, 1)
    assert as_of(policies, found.recorded_at) == rows_of(policies)
    with refused(410):
        as_of(policies, found.recorded_at - timedelta(microseconds=1))


def test_another_role_cannot_put_the_trigger_on_a_table_of_its_own(policies):
    role = new_role(policies, "IN ROLE everwas_admin")
    function = value(policies, "SELECT tgfoid::regproc FROM pg_trigger WHERE tgrelid = 'policies'::regclass")
    policies.execute(f"SET ROLE {role}; CREATE TEMPORARY TABLE forged (id integer, holder text, premium numeric)")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        policies.execute(f"CREATE TRIGGER t AFTER INSERT ON forged FOR EACH ROW EXECUTE FUNCTION {function}()")


def test_only_the_owner_tracks_and_no_policy_or_new_owner_stops_a_write(cluster, new_database):
    dsn = new_database("")
    with connect(dsn) as db:
        owner = new_role(db, "CREATEROLE")
        db.execute(f"ALTER DATABASE {db.info.dbname} OWNER TO {owner}")
        cluster.psql(dsn, "-c", f"SET ROLE {owner}", "-f", ROOT / "sql/install.sql")
        db.execute(f"SET ROLE {owner}; {POLICIES}")
        db.execute("GRANT EXECUTE ON FUNCTION everwas.track_schema TO everwas_admin; SET ROLE everwas_admin")
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="Only the store's owner"):
            call(db, "track_schema", "public")
        db.execute(f"SET ROLE {owner}; ALTER TABLE policies ENABLE ROW LEVEL SECURITY")
        db.execute("CREATE POLICY cheap ON policies USING (premium < 15)")
        assert one(db, "track_table", "policies") == 2
        db.execute("ALTER TABLE policies FORCE ROW LEVEL SECURITY; UPDATE policies SET premium = 11")
        with refused(400, says="NO FORCE"):
            one(db, "track_table", "policies")
        db.execute("TRUNCATE policies; RESET ROLE")
        assert [c.operation for c in changes_of(db, 2)] == ["found", "delete"]
        db.execute(f"ALTER TABLE policies OWNER TO {new_role(db)}; INSERT INTO policies VALUES (5)")
        assert [c.operation for c in changes_of(db, 5)] == ["insert"]


@pytest.mark.parametrize(
    ("change", "after"),
    [
        ("ALTER TABLE notes RENAME word TO term", {"count": 2, "term": "2"}),
        ("ALTER TABLE notes DROP word; ALTER TABLE notes ADD word integer", {"count": 2, "word": 2}),
        ("ALTER TABLE notes ALTER count TYPE bigint", {"count": 2, "word": "2"}),
        ("SELECT everwas.track_table('notes', excluded => '{word}')", {"count": 2}),
        ("ALTER TYPE mood RENAME TO temper; VACUUM FULL notes", {"count": 2, "word": "2"}),
    ],
)
@pytest.mark.parametrize("level", ISOLATIONS)
def test_a_writer_that_has_written_before_notices_what_another_changed(dsn, db, change, after, level):
    db.execute("""
        CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN known_mood AS mood;
        CREATE TABLE notes (mood known_mood PRIMARY KEY, count integer, word text);
        INSERT INTO notes VALUES ('calm', 0); SELECT everwas.track_table('notes'); UPDATE notes SET count = 1""")
    db.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT")
    with connect(dsn) as other:
        for statement in change.split(";"):
            other.execute(statement)
    # A rewritten table looks empty to an older snapshot, with or without tracking.
    if "TYPE bigint" in change:
        db.execute("COMMIT; BEGIN")
    db.execute(f"UPDATE notes SET count = 2, {'term' if 'term' in after else 'word'} = 2; COMMIT")
    assert changes_of(db, "calm", "notes")[-1].after == after


@pytest.mark.parametrize("options", [[], ["--no-owner", "--no-privileges"]])
def test_a_dump_and_an_upgrade_need_no_call(cluster, dsn, policies, new_database, plain, options):
    policies.execute("""
        CREATE TYPE mood AS ENUM ('calm'); ALTER TABLE policies DROP holder, ADD mood mood, ADD pin text;
        SELECT everwas.track_table('policies', excluded => '{pin}'); ALTER TABLE policies RENAME premium TO price;
        UPDATE policies SET price = 0""")
    copy = new_database("")
    cluster.psql(copy, input=dump(cluster, dsn, *options))
    with connect(copy) as db:
        db.execute("UPDATE policies SET price = 1, pin = 'secret'")
        cluster.install(copy, plain)
        db.execute("UPDATE policies SET price = 2, mood = 'calm'")
        expected = [{"price": 0}, {"price": 1}, {"price": 2, "mood": "calm"}]
        assert ([c.after for c in changes_of(db, 1)[1:]], call(db, "verify"), checks(db)) == (expected, [], set())


def test_a_secret_that_a_restore_has_lost_masks_the_table_until_it_is_named(cluster, dsn, policies, new_database):
    policies.execute("SELECT everwas.track_table('policies', excluded => '{holder}')")
    policies.execute("ALTER TABLE policies RENAME holder TO name")
    copy = new_database("")
    cluster.psql(copy, input=dump(cluster, dsn))
    with connect(copy) as db:
        db.execute("UPDATE policies SET name = 'secret', premium = 1")
        assert changes_of(db, 1)[-1].after == {"name": "***", "premium": "***"}
        assert "columns_unmatched" in checks(db)
        one(db, "track_table", "policies", excluded=["name"])
        assert (as_of(db, now(db)), checks(db)) == ([(1, None, 1), (2, None, 1)], set())
        assert value(db, "SELECT count(*) FROM everwas.table_log e WHERE e::text ~ 'secret'") == 0


def test_a_copy_that_is_restored_beside_the_table_saves_nothing(cluster, dsn, policies):
    cluster.psql(dsn, input=dump(cluster, dsn, "--table=policies").replace("policies", "copied"))
    policies.execute("UPDATE copied SET premium = 0; TRUNCATE copied")
    assert as_of(policies, now(policies)) == rows_of(policies)
    assert one(policies, "track_table", "copied") == 0


def test_a_value_too_large_for_jsonb_is_saved_as_masked(tables):
    tables.execute("CREATE TABLE t (id integer PRIMARY KEY, n integer, data bytea); SELECT everwas.track_table('t')")
    tables.execute("INSERT INTO t VALUES (1, 1, convert_to(repeat(repeat('x', 1000), 135000), 'UTF8'))")
    assert changes_of(tables, 1, "t")[0].after == {"id": 1, "n": 1, "data": "***"}
    tables.execute("DROP TABLE t")


def test_a_subscriber_saves_what_arrives_once_it_is_told_to():
    with temporary_cluster(fsync="off", wal_level="logical") as server:
        source, target = server.database(), server.installed()
        with connect(source) as publisher, connect(target) as db:
            publisher.execute(f"{POLICIES}; CREATE PUBLICATION shop FOR TABLE policies")
            publisher.execute("SELECT pg_create_logical_replication_slot('shop', 'pgoutput')")
            db.execute(f"{POLICIES}; SELECT everwas.track_table('policies')")
            options = "create_slot = false, copy_data = false, enabled = false"
            db.execute(f"CREATE SUBSCRIPTION shop CONNECTION $${source}$$ PUBLICATION shop WITH ({options})")
            assert checks(db) == {"not_replicated"}
            one(db, "track_table", "policies", replicated=True)
            db.execute("ALTER SUBSCRIPTION shop ENABLE")
            publisher.execute("UPDATE policies SET premium = 1; TRUNCATE policies; INSERT INTO policies VALUES (1)")
            wait_until(lambda: rows_of(db) == [(1, None, None)], "the subscriber")
            assert [c.operation for c in changes_of(db, 1)] == ["found", "update", "delete", "insert"]
            assert (checks(db), call(db, "verify")) == (set(), [])


def test_writes_keep_their_order_when_the_clock_has_gone_back(policies):
    policies.execute(
        "SELECT setval('everwas.table_clock', pg_sequence_last_value('everwas.table_clock') + 3600e6::int8)"
    )
    policies.execute("UPDATE policies SET premium = 1; UPDATE policies SET premium = 2")
    assert [c.after["premium"] for c in changes_of(policies, 1)] == [10, 1, 2]
