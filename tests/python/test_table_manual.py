"""The manual's pages on tracked tables, run as they stand, with the real Django, Alembic and django-pghistory."""

import os
import subprocess
import sys

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.support.cluster import ROOT, connect, value
from tests.support.data import everwas_command
from tests.support.manual import blocks, check_sql, tidy
from tests.support.plain_sql import call
from tests.support.tables import as_of, entity, new_role, now, past, rows_of


def append(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as opened:
        opened.write(text)


def add_example(folder, code):
    """Its first line names its file."""
    append(folder / code.splitlines()[0].removeprefix("# "), code)


def python_in(folder, **environment):
    def run(*arguments):
        options = {"cwd": folder, "env": os.environ | environment, "capture_output": True, "text": True}
        done = subprocess.run([sys.executable, *arguments], **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def django_project(folder, dsn, *apps):
    """Makes one as Django's own tutorial does, and returns its manage.py."""
    python, address = python_in(folder), conninfo_to_dict(dsn)
    python("-m", "django", "startproject", "mysite", ".")
    append(folder / "insurance/migrations/__init__.py", "")
    append(folder / "insurance/__init__.py", "")
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": address.pop("dbname"), "OPTIONS": address}
    append(
        folder / "mysite/settings.py", f"DATABASES['default'] = {database}\nINSTALLED_APPS += {['insurance', *apps]}\n"
    )
    return lambda *arguments: python("manage.py", *arguments)


def test_the_readme(cluster, dsn):
    check_sql(cluster, dsn, "README.md")


def test_the_tutorial(cluster, dsn, db):
    check_sql(cluster, dsn, "docs/tutorial-tables.md")
    assert call(db, "verify") == []


def test_the_tutorials_command_makes_its_store(tmp_path):
    [(setting_up, _)] = blocks("docs/tutorial-tables.md", "sh")
    environment = os.environ | {"PATH": f"{ROOT}/.venv/bin:{os.environ['PATH']}"}
    command = ["sh", "-ec", setting_up.removeprefix("pip install .\n")]
    query = "SELECT count(*) AS tracked FROM everwas.list_tables();"
    try:
        assert "tracked" in subprocess.check_output(command, input=query, env=environment, cwd=tmp_path, text=True)
    finally:
        everwas_command(tmp_path / "trial", "server", "stop")


def test_the_commands(dsn, db):
    db.execute("CREATE TABLE policies (id integer PRIMARY KEY, premium numeric, pin text)")
    [example] = [code for code, _ in blocks("docs/command-line.md", "sh") if "everwas track" in code]
    first, *rest = example.splitlines()
    script = "\n".join([first, "everwas psql -c 'ALTER TABLE policies RENAME premium TO price'", *rest])
    environment = os.environ | {"EVERWAS_DB": dsn, "PATH": f"{ROOT}/.venv/bin:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", script], env=environment, check=True)
    assert call(db, "list_tables") == [("policies", None, ["id"], ["pin"], {"premium": "price"})]
    assert "No longer tracked: policies" in everwas_command(dsn, "stats").stdout


def test_django(new_database, tmp_path):
    manage = django_project(tmp_path, new_database(""))
    (settings, _), (model, _), (used, shown) = blocks("docs/django.md", "python")
    add_example(tmp_path, settings)
    add_example(tmp_path, model)
    manage("makemigrations")
    manage("migrate")
    assert tidy(manage("shell", "-c", used))[-2:] == tidy(shown)


def test_sqlalchemy(cluster, new_database, tmp_path):
    dsn = new_database("")
    url = cluster.dsn.replace("/postgres?", f"/{conninfo_to_dict(dsn)['dbname']}?").replace(":", "+psycopg:", 1)
    python = python_in(tmp_path, DATABASE_URL=url)
    (model, _), (tracking, _), (used, shown) = blocks("docs/sqlalchemy.md", "python")
    add_example(tmp_path, model)
    python("-m", "alembic", "init", "migrations")
    own = "from models import Base; target_metadata = Base.metadata; "
    own += f"config.set_main_option('sqlalchemy.url', {url.replace('%', '%%')!r})"
    script = tmp_path / "migrations/env.py"
    script.write_text(script.read_text().replace("target_metadata = None", own))

    python("-m", "alembic", "revision", "--autogenerate", "--rev-id", "first")
    add_example(tmp_path, tracking)
    python("-m", "alembic", "upgrade", "head")
    assert "No new upgrade operations" in python("-m", "alembic", "check")
    assert python("-c", used) == shown
    python("-m", "alembic", "downgrade", "first")
    with connect(dsn) as db:
        assert call(db, "list_tables") == [("policies", None, ["id"], [], {})]


WITH_PGHISTORY = """
import pghistory
from django.db import models

@pghistory.track(pghistory.InsertEvent(), pghistory.UpdateEvent(), pghistory.DeleteEvent())
class Policy(models.Model):
    holder = models.TextField()
    premium = models.IntegerField()
"""
FILLING_THE_TRAIL = """
import pghistory
from django.db import transaction
from insurance.models import Policy

Policy.objects.bulk_create([Policy(holder=holder, premium=1) for holder in "ABC"])
with pghistory.context(user=7), transaction.atomic():
    Policy.objects.filter(pk=1).update(premium=2)
    Policy.objects.filter(pk=1).update(premium=3)
    Policy.objects.filter(pk=2).delete()
"""


def test_trails_of_an_audit_trigger_and_of_django_pghistory(cluster, dsn, db, tmp_path):
    manage = django_project(tmp_path, dsn, "pghistory", "pgtrigger")
    append(tmp_path / "insurance/models.py", WITH_PGHISTORY)
    manage("makemigrations")
    manage("migrate")
    manage("shell", "-c", FILLING_THE_TRAIL)
    between, copy = now(db), rows_of(db, "insurance_policy")
    with connect(dsn, autocommit=False) as begun_first:
        begun_first.execute("SELECT")
        db.execute("UPDATE insurance_policy SET premium = 4 WHERE id = 3")
        begun_first.execute("UPDATE insurance_policy SET premium = 5 WHERE id = 3")

    check_sql(cluster, dsn, "docs/trails.md")
    premiums = [past(db, key, "premium", "insurance_policy") for key in (1, 2, 3)]
    assert premiums == [[1, 2, 3], [1, "archived"], [1, 4, 5]]
    times = db.execute("SELECT pgh_created_at FROM insurance_policyevent WHERE id = 1 ORDER BY pgh_id")
    history = call(db, "history", entity(db, 1, "insurance_policy"))
    assert [(entry.recorded_at,) for entry in history] == times.fetchall()
    assert [entry.context for entry in history] == [None, {"user": 7}, {"user": 7}]
    assert (as_of(db, between, "insurance_policy"), call(db, "verify")) == (copy, [])


@pytest.fixture
def tenants(cluster, template, new_database):
    """The recipe, run by an owner who is no superuser. Yields connections of the owner and of each tenant."""
    with connect(cluster.dsn) as superuser:
        owner = new_role(superuser, "LOGIN CREATEROLE")
    dsn = make_conninfo(new_database(f"OWNER {owner}"), user=owner)
    cluster.install(dsn)
    with connect(dsn) as db:
        check_sql(cluster, dsn, "docs/tenants.md")
        with connect(dsn, user="bakery") as bakery, connect(dsn, user="garage") as garage:
            yield db, bakery, garage
        assert call(db, "verify") == []


def test_two_tenants(tenants):
    def seen(tenant, key):
        return [row[0] for row in tenant.execute("SELECT content -> 'total' FROM invoice_history(%s)", [key])]

    owner, bakery, garage = tenants
    bakery.execute("INSERT INTO invoices (id, total) VALUES (2, 20), (3, 30)")
    garage.execute("INSERT INTO invoices (id, total) VALUES (1, 91), (4, 94)")
    assert garage.execute("UPDATE invoices SET total = total + 1").rowcount == 2
    assert garage.execute("DELETE FROM invoices WHERE id = 2").rowcount == 0
    assert [row[0] for row in rows_of(garage, "invoices")] == [1, 4]
    before = now(owner)
    owner.execute("UPDATE invoices SET tenant = 'garage', total = 93 WHERE id = 3")

    assert [seen(bakery, key) for key in range(1, 6)] == [[10, 10], [20], [30], [], []]
    assert [seen(garage, key) for key in range(1, 6)] == [[91, 92], [], [93], [94, 95], []]
    assert garage.execute("SELECT id FROM invoices_as_of(now()) ORDER BY id").fetchall() == [(1,), (3,), (4,)]
    assert bakery.execute("SELECT id FROM invoices_as_of(%s) ORDER BY id", [before]).fetchall() == [(2,), (3,)]
    theirs = entity(owner, 2, "invoices")
    for statement in [
        "INSERT INTO invoices VALUES (5, 'bakery', 1)",
        "UPDATE invoices SET tenant = 'bakery'",
        "TRUNCATE invoices",
        "SET ROLE bakery",
        "TABLE everwas.table_log",
        "SELECT * FROM everwas.table_changes()",
        "SELECT everwas.as_of_sql('invoices', now())",
        "SELECT * FROM everwas.table_as_of(NULL::invoices, now())",
        f"SELECT * FROM everwas.history('{theirs}')",
        f"SELECT everwas.delete_entity('{theirs}')",
        f"SELECT everwas.redact('{theirs}', '{{\"total\": 0}}')",
        """SELECT everwas.undo('{"a": 1}')""",
    ]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            garage.execute(statement)
    assert value(owner, "SELECT saved_by FROM everwas.history(%s)", theirs) == "bakery"


def test_the_comparison_with_other_packages(dsn):
    printed = python_in(ROOT)("-m", "tests.support.peers", dsn).splitlines()
    shown = [line for line in (ROOT / "docs/django.md").read_text().splitlines() if line.endswith((" yes |", " no |"))]
    assert sorted(printed) == sorted(shown)
