"""The manual's examples, run as they stand."""

import csv
import os
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import everwas
from everwas.ui.periods import Period
from tests.support.activitywatch import made_up_buckets
from tests.support.cluster import ROOT, connect, value
from tests.support.data import everwas_command, rows, varied_store
from tests.support.manual import blocks, check_sql, environment_of, tidy


@pytest.mark.parametrize(
    "page", ["sql", "questions", "records", "ending", "undoing", "changing-types", "table-history", "tables"]
)
def test_sql_examples(cluster, dsn, page):
    check_sql(cluster, dsn, f"docs/{page}.md")


def test_the_examples_for_dbas(own_cluster, tmp_path):
    dsn, copy = own_cluster.installed("history"), own_cluster.installed("history_copy")
    with everwas.connect(dsn) as store:
        varied_store(store)
    for page in ("roles", "checking", "erasing"):
        check_sql(own_cluster, dsn, f"docs/{page}.md")

    environment = environment_of(own_cluster)
    [transfer] = [code for code, _ in blocks("docs/backup.md", "sh") if "everwas.restore" in code]
    subprocess.run(["sh", "-ec", transfer], env=environment, cwd=tmp_path, check=True)
    with connect(dsn) as original, connect(copy) as restored:
        assert rows(restored) == rows(original)

        [uninstall] = [code for code, _ in blocks("docs/installing.md", "sh") if "DROP SCHEMA" in code]
        original.execute("CREATE TABLE stays (room int, at tstzrange, EXCLUDE USING gist (room WITH =, at WITH &&))")
        for database in ("history", "history_copy"):
            subprocess.run(["sh", "-c", uninstall.replace("history", database)], env=environment, capture_output=True)
        left = "SELECT array_agg(nspname::text) FROM pg_namespace WHERE nspname LIKE 'everwas%'"
        assert (value(original, left), value(restored, left)) == (["everwas_btree_gist"], None)
        assert value(original, "SELECT count(*) FROM pg_constraint WHERE contype = 'x'") == 1


def check_python(dsn, page):
    examples = blocks(page, "python")
    script = "".join(code for code, _ in examples)
    environment = os.environ | {"EVERWAS_DB": dsn, "DATABASE_URL": dsn}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert tidy(printed) == tidy("".join(shown for _, shown in examples)) != []


def test_python_examples(dsn):
    check_python(dsn, "docs/python.md")


def test_the_steps_for_erasing_leave_nothing(cluster, dsn):
    check_python(dsn, "docs/erasing.md")
    dump = cluster.run("pg_dump", "-d", dsn, "--data-only").stdout
    assert [word in dump for word in ("Ann Example", "example.org", "erased")] == [False, False, True]


def test_the_examples_for_production(own_cluster):
    shop, staging = own_cluster.installed("shop"), own_cluster.database(name="staging")
    check_sql(own_cluster, shop, "docs/production.md")
    dump = own_cluster.run("pg_dump", "-d", shop, "--data-only").stdout
    assert [word in dump for word in ("Example", "customer 1", "r-17")] == [False, False, True]

    [(copying, _)] = blocks("docs/production.md", "sh")
    environment = environment_of(own_cluster)
    environment["PATH"] += f":{ROOT}/.venv/bin"
    subprocess.run(["sh", "-ec", copying], env=environment, check=True, capture_output=True)
    with everwas.connect(staging) as copy:
        assert list(copy.table_changes()) == []
        assert [copy.catch_up(table) for table in ("customers", "orders")] == [1, 0]
        assert copy.health() == copy.verify() == []


def test_the_tutorial_for_an_application(cluster, dsn, tmp_path):
    page = "docs/tutorial-application.md"
    (declared, _), (served, _), (tried, shown), (tests, _), (changed, _), (migration, migrated) = blocks(page, "python")
    (tmp_path / "register.py").write_text(declared + served)
    url = cluster.dsn.replace("/postgres?", f"/{conninfo_to_dict(dsn)['dbname']}?")
    environment = os.environ | {"DATABASE_URL": url}
    assert subprocess.check_output([sys.executable, "-c", tried], env=environment, cwd=tmp_path, text=True) == shown

    (tmp_path / "test_register.py").write_text(tests)
    assert "2 passed" in subprocess.check_output([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, text=True)

    [(slips, _)] = blocks(page, "sql")
    rules = re.findall(r'"rule": "(.*?)"', cluster.run("psql", "-X", "-d", dsn, input=slips).stderr)
    assert rules == re.findall(r"`([A-Z]+-\d)`", (ROOT / page).read_text()) != []
    with connect(dsn) as db:
        assert value(db, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == 0

    declared = re.sub(r"class Instrument.*?\n\n\n", lambda _: f"{changed}\n\n", declared, flags=re.DOTALL)
    (tmp_path / "register.py").write_text(declared.replace('["due"])', '["due"], upgrade=upgrade)') + served)
    printed = subprocess.check_output([sys.executable, "-c", migration], env=environment, cwd=tmp_path, text=True)
    assert printed == migrated


def test_the_tutorial_for_a_self_tracker(dsn, store, new_database, activitywatch, tmp_path):
    week = Period.named("last-week", datetime.now(UTC).date())
    buckets = made_up_buckets(week.first, 7)
    buckets[0]["events"][0]["data"]["title"] = "The Clinic's results"
    activitywatch.feed(*buckets)
    script = "".join(code for code, _ in blocks("docs/tutorial-activity.md", "sh"))
    environment = os.environ | {"EVERWAS_DB": dsn, "TZ": "UTC", "PATH": f"{ROOT}/.venv/bin:{os.environ['PATH']}"}
    command = ["sh", "-ec", f"day={week.first}\n" + script.replace("http://localhost:5600", activitywatch.url)]
    printed = subprocess.check_output(command, env=environment, cwd=tmp_path, text=True)
    assert "Acme workshop\nNothing found.\n" in printed and " to Clients/Lighthouse\n" in printed
    hours = list(csv.DictReader((tmp_path / "hours.csv").read_text().splitlines()))
    assert {row["category"] for row in hours} == {"Clients/Acme", "Clients/Lighthouse"}
    assert {float(row["hours"]) % 0.25 for row in hours} == {0}
    assert not any("Clinic" in line for line in store.export())

    restored = new_database()
    everwas_command(restored, "restore", tmp_path / "everwas-backup.jsonl.gz")
    [timesheet] = re.findall("everwas (report .*) > hours.csv", script)
    assert everwas_command(restored, *timesheet.split()).stdout == (tmp_path / "hours.csv").read_text()


def test_the_examples_for_categories_and_corrections(dsn, store):
    page = (ROOT / "docs/activity.md").read_text()
    for line in re.findall(r"^everwas ((?:category|assign|add|entries|report) .*)", page, re.MULTILINE):
        everwas_command(dsn, *shlex.split(line))
    assert sorted(entry.kind for entry in store.activity_entries()) == ["assignment", "entry"]
    assert len(store.export_categories()["categories"]) == 3


def test_the_tutorial_for_psql(own_cluster):
    [(installing, _)] = blocks("docs/tutorial-sql.md", "sh")
    subprocess.run(
        ["sh", "-ec", installing], env=environment_of(own_cluster), cwd=ROOT, check=True, capture_output=True
    )
    check_sql(own_cluster, make_conninfo(own_cluster.dsn, dbname="history"), "docs/tutorial-sql.md")


def test_the_demo_shows_a_week_and_saves_none_of_it(dsn, store):
    assert all(heading in everwas_command(dsn, "demo").stdout for heading in ("Firefox │", "Work/Acme"))
    assert store.activity_observers() == []


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / (target or page.name)).read_text(errors="ignore")
            headings = re.findall("^#+ (.*)", text, re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ], (page, anchor)
