"""What health, verify and stats say of tracked tables."""

import psycopg
import pytest

from tests.support.cluster import value
from tests.support.plain_sql import call, one
from tests.support.tables import POLICIES, entity, new_role

TRACK = "SELECT everwas.track_table('policies')"
UNTRACK = "SELECT everwas.untrack_table(resource_name => 'policies')"
COPY = "CREATE TABLE copy (LIKE policies INCLUDING ALL); INSERT INTO copy TABLE policies"


def failed(db):
    return {finding.check_name for finding in call(db, "health")}


@pytest.mark.parametrize(
    ("mishap", "check", "remedy"),
    [
        ("DROP TABLE policies", "table_gone", UNTRACK),
        (f"{COPY}; DROP TABLE policies; ALTER TABLE copy RENAME TO policies", "table_swapped", TRACK),
        (
            f"{COPY}; ALTER TABLE policies RENAME TO old; ALTER TABLE copy RENAME TO policies",
            "table_swapped",
            f"{UNTRACK}; {TRACK}",
        ),
        ("ALTER TABLE policies DISABLE TRIGGER USER", "triggers_off", TRACK),
        ('DROP TRIGGER "!everwas_rows" ON policies', "triggers_off", TRACK),
        (
            'DROP TRIGGER "!everwas_rows" ON policies; DROP TRIGGER "~everwas_truncate" ON policies',
            "triggers_off",
            TRACK,
        ),
        (f"{UNTRACK}; SELECT everwas.track_table('policies', 'anew', later => true)", "not_caught_up", TRACK),
        ("ALTER TABLE policies ALTER premium TYPE numeric USING premium * 100", "behind", TRACK),
        (
            "ALTER TABLE policies DROP CONSTRAINT policies_pkey",
            "key_lost",
            f"ALTER TABLE policies ADD PRIMARY KEY (id); {TRACK}",
        ),
        ("ALTER TABLE policies ADD region text", "slow_trigger", TRACK),
        (
            "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET session_replication_role = replica', current_catalog); "
            "END $$",
            "triggers_off",
            "SELECT everwas.track_table('policies', replicated => true)",
        ),
        ("CREATE TABLE child () INHERITS (policies)", "inherited", "DROP TABLE child"),
        ("ALTER TABLE policies OWNER TO pg_monitor", "unreadable", "ALTER TABLE policies OWNER TO CURRENT_USER"),
        (
            "GRANT INSERT ON everwas.table_log TO PUBLIC",
            "rights",
            "REVOKE INSERT ON everwas.table_log FROM PUBLIC",
        ),
        (
            "UPDATE everwas.format_steps SET applied_at = NULL WHERE step = 4",
            "upgrade",
            "UPDATE everwas.format_steps SET applied_at = now() WHERE step = 4",
        ),
    ],
)
def test_health_reports_a_mishap_until_its_remedy(policies, mishap, check, remedy):
    assert failed(policies) == set()
    policies.execute(mishap)
    assert failed(policies) - {"slow_trigger"} == {check} - {"slow_trigger"} and check in failed(policies)
    policies.execute(remedy)
    assert failed(policies) == set()


def test_health_notices_partitions_and_a_strangers_trigger(tables):
    db = tables
    db.execute("""
        CREATE TABLE t (id integer PRIMARY KEY) PARTITION BY RANGE (id); SELECT everwas.track_table('t');
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t VALUES (1)""")
    assert failed(db) == set()
    db.execute("ALTER TABLE low DISABLE TRIGGER USER")
    assert failed(db) == {"triggers_off"}
    db.execute("ALTER TABLE low ENABLE TRIGGER USER; ALTER TABLE t DETACH PARTITION low")
    assert "behind" in failed(db)
    db.execute("CALL everwas.catch_up('t')")
    function = value(db, "SELECT min(tgfoid)::regproc::text FROM pg_trigger WHERE tgrelid = 't'::regclass")
    db.execute(f"CREATE TRIGGER stray AFTER INSERT ON low FOR EACH ROW EXECUTE FUNCTION {function}()")
    assert one(db, "health")[:2] == ("unknown_trigger", "public.low")


def test_a_monitor_may_ask_and_reads_no_data(policies):
    db = policies
    db.execute(f"ALTER TABLE policies DISABLE TRIGGER USER; SET ROLE {new_role(db, 'IN ROLE pg_monitor')}")
    scans = "SELECT sum(seq_scan + idx_scan) FROM pg_stat_xact_user_tables WHERE relname IN ('policies', 'table_log')"
    with db.transaction():
        db.execute("SET TRANSACTION READ ONLY")
        before = value(db, scans)
        assert (failed(db), value(db, scans)) == ({"triggers_off"}, before)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        call(db, "table_changes")
    db.execute(f"RESET ROLE; {TRACK}")


def test_verify_reports_what_the_triggers_missed(policies):
    db = policies
    db.execute("""
        ALTER TABLE policies DISABLE TRIGGER USER; UPDATE policies SET premium = 10.0 WHERE id = 1;
        DELETE FROM policies WHERE id = 2; INSERT INTO policies VALUES (3)""")
    faults = {fault.entity_id: fault.detail for fault in call(db, "verify")}
    assert one(db, "track_table", "policies") == 3
    for key, says in [(1, "differs"), (2, "is gone"), (3, "not in its history")]:
        assert says in faults.pop(entity(db, key))
    assert ["trigger" in detail for detail in faults.values()] == [True]


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        ("UPDATE everwas.table_log SET beat = beat + 1", "not in the form"),
        ("UPDATE everwas.table_log SET operation = '?'", "not in the form"),
        ("UPDATE everwas.table_log SET after = '7'", "not in the form"),
        ("""UPDATE everwas.table_log SET after = after || '{"99": 1}'""", "never had"),
        ("""UPDATE everwas.table_log SET key = '{"1": 7}'""", "another row"),
        ("""UPDATE everwas.table_log SET after = after || '{"2": "Ann"}' WHERE after IS NOT NULL""", "retired"),
        ("DELETE FROM everwas.table_histories", "no row in table_histories"),
        ("DELETE FROM everwas.table_log", "not in its history"),
    ],
)
def test_verify_finds_damage_in_the_log(db, damage, says):
    db.execute(f"{POLICIES}; {TRACK}")
    db.execute("CALL everwas.retire_field('policies', '/holder')")
    assert call(db, "verify") == []
    db.execute(f"SET session_replication_role = replica; {damage}")
    assert any(says in fault.detail for fault in call(db, "verify"))


def test_stats_counts_the_changes_of_each_history(policies):
    db = policies
    db.execute("DELETE FROM policies WHERE id = 1")
    one(db, "redact", entity(db, 1), {"holder": None})
    stats = one(db, "stats")
    assert (stats["trackedTables"], stats["tableChanges"]) == ({"policies": "public.policies"}, {"policies": 4})
    assert (stats["redactions"], stats["tables"]["table_log"]["tableBytes"] > 0) == (1, True)
