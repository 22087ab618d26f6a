"""The server is stopped hard, or the client killed, at a random moment of a job. Running it again must complete it."""

import os
import random
import subprocess
import sys
import time
from contextlib import suppress

import psycopg
import pytest

import everwas
from tests.benchmarks import workload
from tests.support import table_job
from tests.support.cluster import EVERWAS, Cluster, connect, crash, value, wait_until
from tests.support.data import ALWAYS, SOAK, everwas_command, thing

VERSIONS = 3000
LOG_JOBS = ["pruning", "retiring a column"]
# Prints each version id once the store has confirmed it.
SAVER = """
import everwas, json, sys
lines = [json.loads(line) for line in open(sys.argv[2])]
with everwas.connect(sys.argv[1]) as store:
    for first in range(0, len(lines), 50):
        print(*(receipt.version_id for receipt in store.submit(lines[first : first + 50])), flush=True)
"""
LEDGER = [
    "CREATE TABLE ledger (id integer PRIMARY KEY, n integer, note text); SELECT everwas.track_table('ledger')",
    "INSERT INTO ledger SELECT id, 0, 'note ' || id FROM generate_series(1, 600) id",
    *(f"UPDATE ledger SET n = n + 1 WHERE id % {n} = 0" for n in range(1, 12)),
    "DELETE FROM ledger WHERE id % 7 = 0",
]
# Only a trace has the time of the job that left it.
LOG = """
    SELECT row_id, operation, before, after, seen,
           CASE WHEN operation NOT IN ('p', 'y') THEN (tick, xid, began)::text END
    FROM everwas.table_log ORDER BY row_id, tick"""


def state(dsn):
    """All that does not depend on when it was saved."""
    with connect(dsn) as db:
        assert everwas.Store(db).verify() == []
        if rows := table_job.state(db):
            return rows
        if value(db, "SELECT to_regclass('ledger')"):
            return db.execute(LOG).fetchall(), everwas.Store(db).health()
        digest = "SELECT md5(string_agg(version_id || content::text, '' ORDER BY version_id)) FROM everwas.versions"
        return value(db, digest), everwas.Store(db).stats()["unfinishedRetirements"]


@pytest.mark.soaked
@pytest.mark.parametrize("job", ["saving", "importing", "restoring", "retiring", "migrating", "tracking", *LOG_JOBS])
@pytest.mark.slow
def test_a_job_survives_crashes(own_cluster, tmp_path, job):
    lines, events, export = tmp_path / "versions", tmp_path / "events", tmp_path / "export"
    workload.write_lines(lines, VERSIONS)
    workload.write_activitywatch(events, VERSIONS)
    template, before = own_cluster.installed(name="prepared"), None
    if job in ("restoring", "retiring"):
        source = template if job == "retiring" else own_cluster.installed()
        everwas_command(source, "import", lines)
        everwas_command(source, "export", export)
    if job in LOG_JOBS:
        with connect(template) as db:
            for statement in LEDGER:
                db.execute(statement.encode())
            before = value(db, "SELECT clock_timestamp()").isoformat()
            db.execute("UPDATE ledger SET n = 0 WHERE id % 2 = 0; ALTER TABLE ledger DROP note")
            db.execute("SELECT everwas.track_table('ledger')")

    def new_database():
        return own_cluster.database("" if job == "migrating" else "TEMPLATE prepared")

    def start(dsn):
        """Start the job, and return once it has reached the database."""
        arguments = {
            "importing": ["import", events],
            "restoring": ["restore", export],
            "retiring": ["retire-field", "key-events", "/code", "--yes", "--batch-size", "50"],
            "migrating": ["migrate"],
            "pruning": ["prune", before, "--yes", "--batch-size", "20"],
            "retiring a column": ["retire-field", "ledger", "/note", "--yes", "--batch-size", "20"],
        }
        programs = {"saving": ["-c", SAVER, dsn, lines], "tracking": [table_job.__file__, dsn]}
        command = [sys.executable, *programs[job]] if job in programs else [*EVERWAS, "--db", dsn, *arguments[job]]
        with (tmp_path / "output").open("w") as output:
            process = subprocess.Popen(
                command, stdout=output, stderr=subprocess.PIPE, text=True, env=os.environ | {"PGAPPNAME": "job"}
            )
        with connect(own_cluster.dsn) as db:
            wait_until(lambda: process.poll() is not None or is_connected(db), "the job to connect")
        return process

    def is_connected(db):
        return value(db, "SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name = 'job'")

    undisturbed = new_database()
    process, began = start(undisturbed), time.monotonic()
    assert (process.communicate()[1], process.returncode) == ("", 0)
    length, expected = time.monotonic() - began, state(undisturbed)

    chance, interrupted, rounds = random.Random(job), 0, 20 if SOAK else 2
    while interrupted < rounds:
        dsn = new_database()
        process = start(dsn)
        time.sleep(chance.uniform(0, 0.8 * length))
        if interrupted % 2:
            process.kill()
        else:
            crash(own_cluster)
        errors = process.communicate()[1]
        assert job in ("saving", "tracking") or "Traceback" not in errors
        interrupted += process.returncode != 0
        with connect(dsn) as db:
            wait_until(lambda db=db: not is_connected(db), "the job's last statement to end")
            if job in ("saving", "tracking"):
                confirmed = list({word for word in (tmp_path / "output").read_text().split() if len(word) == 36})
                found = "SELECT count(*) FROM unnest(%s::uuid[]) id, everwas.get_version(id)"
                assert value(db, found, confirmed) == len(confirmed)
        is_done = job != "migrating" and state(dsn) == expected
        if job == "restoring" and not is_done:
            assert state(dsn) == (None, [])
        if not (job == "restoring" and is_done):
            again = start(dsn)
            assert (again.communicate()[1], again.returncode) == ("", 0)
        assert state(dsn) == expected
        own_cluster.drop(dsn)


@pytest.mark.slow
def test_a_full_disk_gives_a_clear_error_and_a_sound_store(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=75m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("this user cannot mount a file system")
    workload.write_lines(tmp_path / "versions", 30_000)
    cluster = Cluster(disk / "store")
    try:
        with everwas.connect(disk / "store") as store:
            saved = thing(store, name="before")
        [message] = everwas_command(disk / "store", "import", tmp_path / "versions", status=1).stderr.splitlines()
        assert "No space left on device" in message
        subprocess.run(["mount", "-o", "remount,size=400m", disk], check=True)
        everwas_command(disk / "store", "import", tmp_path / "versions")
        with everwas.connect(disk / "store") as store:
            assert (store.get_entity(saved.entity_id), store.verify()) == (saved, [])
            assert store.summarize(*ALWAYS, "key-events")[0].observations == 13_500
    finally:
        with suppress(psycopg.Error):
            cluster.server.stop("immediate")
        subprocess.run(["umount", "--lazy", disk], check=True)
