"""plpgsql_check reads every statement of every routine, also those that no test reaches."""

from pathlib import Path

from tests.support.cluster import connect, temporary_cluster
from tests.support.tables import POLICIES

CHECK = """
    SELECT p.oid::regproc, c.lineno, c.level, c.message
    FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang AND l.lanname = 'plpgsql'
             -- It crashes on a variable of a polymorphic row type.
             AND p.proname <> 'typed_rows',
         public.plpgsql_check_function_tb(
             p.oid, (SELECT coalesce(min(tgrelid), 0) FROM pg_trigger WHERE tgfoid = p.oid), fatal_errors => false,
             anyelememttype => 'public.policies') c
    WHERE p.pronamespace::regnamespace::text ~ '^everwas'
      AND c.level <> 'warning extra'
      AND c.message <> 'cannot determinate a result of dynamic SQL'
      -- It takes a literal such as '{}' for text.
      AND coalesce(c.detail, '') NOT LIKE 'cast "text" value to %'
"""


def test_every_routine_passes(monkeypatch):
    # It is a compiled extension, so this runs on the system's server that has it.
    installed = sorted(Path("/usr/share/postgresql").glob("*/extension/plpgsql_check.control"))
    assert installed, "plpgsql_check is not installed (Debian: apt install postgresql-15-plpgsql-check)"
    monkeypatch.setenv("EVERWAS_PG_BIN", f"/usr/lib/postgresql/{installed[-1].parts[4]}/bin")
    with temporary_cluster(fsync="off") as cluster, connect(cluster.installed()) as db:
        db.execute(f"{POLICIES}; SELECT everwas.track_table('policies')")
        db.execute("CREATE EXTENSION plpgsql_check; SET search_path = everwas_internal")
        assert db.execute(CHECK).fetchall() == []
        sql_functions = db.execute("""
            SELECT fmgr_sql_validator(p.oid) FROM pg_proc p JOIN pg_language l ON l.oid = prolang AND lanname = 'sql'
            WHERE pronamespace = 'everwas_internal'::regnamespace""")
        assert sql_functions.rowcount > 20

        db.execute("ALTER TABLE everwas.removals RENAME path TO place")
        assert db.execute(CHECK).rowcount > 0
