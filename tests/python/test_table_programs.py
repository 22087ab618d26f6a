"""PostgreSQL's own programs on tracked tables: psql and pgbench, which know nothing of the store."""

import re
import subprocess

import pytest

from tests.support.cluster import connect, crash, value, wait_until
from tests.support.plain_sql import call, one
from tests.support.tables import as_of, now, past, rows_of

PARTS = """
    CREATE TABLE parts (id int PRIMARY KEY, whole int REFERENCES parts ON UPDATE CASCADE, name text, slug text);
    CREATE FUNCTION fill_slug() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        UPDATE parts SET slug = lower(name) WHERE id = NEW.id;
        RETURN NULL;
    END $$;
    CREATE TRIGGER fill_slug AFTER INSERT OR UPDATE OF name ON parts FOR EACH ROW EXECUTE FUNCTION fill_slug();
    SELECT everwas.track_table('parts')"""


def test_psql_with_copy_merge_a_trigger_and_a_cascade(cluster, dsn, tables, file):
    tables.execute(PARTS)
    rows = file('1,1,Bike\n2,1,"Wheel, front"\n3,2,Spoke\n')
    for statement in [
        f"\\copy parts (id, whole, name) FROM '{rows}' CSV",
        """MERGE INTO parts p USING (VALUES (2, 'Rim'), (3, NULL), (4, 'Bell')) s (id, name) ON p.id = s.id
           WHEN MATCHED AND s.name IS NULL THEN DELETE WHEN MATCHED THEN UPDATE SET name = s.name
           WHEN NOT MATCHED THEN INSERT VALUES (s.id, 1, s.name)""",
        "UPDATE parts SET id = 9, name = 'Tandem' WHERE id = 1",
    ]:
        cluster.psql(dsn, "-c", statement)
        assert as_of(tables, now(tables), "parts") == rows_of(tables, "parts")
    assert rows_of(tables, "parts") == [(2, 9, "Rim", "rim"), (4, 9, "Bell", "bell"), (9, 9, "Tandem", "tandem")]
    assert past(tables, 2, "slug", "parts") == [None, "wheel, front", "wheel, front", "rim", "rim"]
    assert [past(tables, key, "slug", "parts")[-2:] for key in (1, 3)] == [["bike", "archived"], ["spoke", "archived"]]


@pytest.mark.slow
def test_pgbench_through_a_kill_of_the_server(own_cluster):
    def start(*options):
        command = [own_cluster.programs / "pgbench", "-n", "-c", "8", *options, dsn]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def run_on():
        done = "SELECT count(*) FROM pgbench_history"
        enough = value(db, done) + 100
        wait_until(lambda: value(db, done) >= enough or bench.poll() is not None, "pgbench")
        assert bench.poll() is None, bench.stdout.read()

    tracked, dsn = ["pgbench_accounts", "pgbench_tellers", "pgbench_branches"], own_cluster.installed()
    own_cluster.run("pgbench", "-i", "-q", dsn)
    with connect(dsn) as db:
        assert [one(db, "track_table", table) for table in tracked] == [100_000, 10, 1]
        with start("-T", "3600") as bench:
            try:
                run_on()
                # Each transaction begins with an account, so this waits for those under way and holds up the rest.
                with db.transaction():
                    db.execute("LOCK TABLE pgbench_accounts IN SHARE MODE")
                    pause, copies = now(db), [rows_of(db, table) for table in tracked]
                run_on()
                assert value(db, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'") == 8
                crash(own_cluster)
                printed = bench.communicate(timeout=120)[0]
            finally:
                bench.kill()
    assert "number of failed transactions: 0 " in printed and "ERROR" not in printed
    confirmed = int(re.search(r"actually processed: (\d+)", printed)[1])

    with connect(dsn) as db:
        assert 200 - 8 <= confirmed <= value(db, "SELECT count(*) FROM pgbench_history")
        assert "processed: 40/40" in start("-t", "5").communicate()[0]
        changes = value(db, "SELECT count(*) FROM pgbench_history WHERE delta <> 0")
        assert len(past(db, 1, table="pgbench_branches")) == 1 + changes
        assert [as_of(db, pause, table) for table in tracked] == copies != [rows_of(db, table) for table in tracked]
        assert call(db, "verify") == []
