"""Tracked tables through Django: writes beside django-pghistory, an idle `migrate`, and reads of the past."""

import os
import statistics
import subprocess
import sys
import tempfile
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connections, models
from psycopg.conninfo import conninfo_to_dict

import everwas
from tests.benchmarks.measure import SCALE, print_rates, spread, take_turns
from tests.support.cluster import connect

ROUNDS, SINGLES, CHANGES_SINCE = 41, 50, 1000
SIZES = [10_000, max(int(1_000_000 * SCALE), 20_000)]
FILL = """
INSERT INTO register_tool SELECT n, 'S-' || n, n / 100.0, date '2026-01-01' + n / 1000
FROM generate_series(1, {rows}) n;
CREATE VIEW trail AS SELECT *, now() - interval '2 days' AS recorded_at FROM register_tool;
SELECT everwas.track_table('register_tool', history => 'trail')"""
urlpatterns = []


def database(dsn):
    address = conninfo_to_dict(dsn)
    return {"ENGINE": "django.db.backends.postgresql", "NAME": address.pop("dbname"), "OPTIONS": address}


def set_up(dsns):
    """Returns a model like the one that django-pghistory tracks. That package works on the default database."""
    contrib = [f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes")]
    settings.configure(
        DATABASES={alias: database(dsn) for alias, dsn in dsns.items()},
        INSTALLED_APPS=[*contrib, "pghistory", "pgtrigger", "everwas.django", "tests.benchmarks.register"],
        TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
        PGTRIGGER_INSTALL_ON_MIGRATE=True,
        ROOT_URLCONF=__name__,
        STATIC_URL="/static/",
    )
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)

    class Tool(models.Model):
        id = models.BigAutoField(primary_key=True)
        serial = models.CharField(max_length=20, unique=True)
        price = models.DecimalField(max_digits=12, decimal_places=2)
        due = models.DateField(db_index=True)

        class Meta:
            app_label = "register"
            constraints = (models.CheckConstraint(condition=models.Q(price__gte=0), name="tool_price"),)

    for alias in dsns.keys() - {"default"}:
        with connections[alias].schema_editor() as editor:
            editor.create_model(Tool)
    return Tool


def writes(tool):
    import pghistory
    from django.db.backends.postgresql.base import Cursor

    from tests.benchmarks.register.models import Instrument

    def creating(model, alias, context):
        def prepare(round_no):
            keys = range(round_no * 1000 + 1, round_no * 1000 + 1001)
            made = [model(id=n, serial=f"S-{n}", price=n, due=date(2026, 1, 1)) for n in keys]
            return lambda: context(actor="ann")(model.objects.using(alias).bulk_create)(made), len(made)

        return prepare

    def saving(model, alias, context):
        def prepare(round_no):
            rows = list(model.objects.using(alias).filter(pk__gt=round_no * SINGLES).order_by("pk")[:SINGLES])

            def save():
                # One context for each write, as in a request that saves one record.
                for row in rows:
                    row.price += 1
                    with context(actor="ann"):
                        row.save()

            return save, len(rows)

        return prepare

    # The other package's connection must not pay for our cursor.
    connections["default"].connection.cursor_factory = Cursor
    connections["default"].execute_wrappers.clear()
    everwas.Store(connections["tracked"]).track_table("register_tool")
    sides = {
        "tracked": (tool, "tracked", everwas.context),
        "django-pghistory": (Instrument, "default", pghistory.context),
    }
    for title, work in [("bulk_create of 1,000, under a context", creating), ("save() under a context", saving)]:
        print(f"\n{title}")
        rates = take_turns({name: work(*side) for name, side in sides.items()}, ROUNDS)
        print_rates(rates, {"tracked": "django-pghistory"}, "rows/s")


def print_ratio(title, rates, what):
    first, second = rates.values()
    ratio = spread([a / b for a, b in zip(first, second, strict=True)])
    print(f"{title}: {1000 / statistics.median(second):,.1f} ms, {ratio} of its time {what}", flush=True)


def idle_migrate(cluster, folder):
    """The whole command, in a project as `startproject` makes it. The untracked one does not load Everwas."""

    def manage(name, *arguments):
        command = [sys.executable, "-m", "django", *arguments, f"--settings={name}"]
        subprocess.run(command, cwd=folder, env=compiling, check=True, stdout=subprocess.DEVNULL)

    # An installed package has its bytecode, and a checkout may not.
    compiling = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    fields = "".join(f"    f{n} = models.TextField(default='')\n" for n in range(8))
    classes = "".join(f"class M{n}(models.Model):\n{fields}" for n in range(100))
    (folder / "many").mkdir()
    (folder / "many/__init__.py").touch()
    (folder / "many/models.py").write_text(f"from django.db import models\n{classes}")
    tracking = "INSTALLED_APPS += ['everwas.django']\nEVERWAS = {'track': ['many'], 'ignored': ['*.f0']}"
    subprocess.run([sys.executable, "-m", "django", "startproject", "mysite", folder], check=True)
    for name, more in [("untracked", ""), ("tracked", tracking)]:
        (folder / f"{name}.py").write_text(
            "from mysite.settings import *\n"
            f"DATABASES = {{'default': {database(cluster.database())}}}\nINSTALLED_APPS += ['many']\n"
            f"DEFAULT_AUTO_FIELD = 'django.db.models.AutoField'\n{more}"
        )
        manage(name, "makemigrations", "many")
        manage(name, "migrate")
    sides = {name: lambda _, name=name: (lambda: manage(name, "migrate"), 1) for name in ("untracked", "tracked")}
    print_ratio("\nmigrate with nothing to do, on 100 tables", take_turns(sides, 11), "untracked")


def reads(tool, dsns):
    from django.contrib import admin
    from django.contrib.auth.models import User
    from django.test import RequestFactory
    from django.urls import path

    from everwas.django import HistoryAdmin

    class ToolAdmin(HistoryAdmin, admin.ModelAdmin):
        def get_queryset(self, request):
            return tool.objects.using(request.GET["database"])

    def by_key(alias):
        def read():
            with everwas.as_of(datetime.now(UTC) - timedelta(days=1)):
                assert [tool.objects.using(alias).get(pk=key).price * 100 for key in (1, 5000)] == [1, 5000]

        return lambda _: (read, 2)

    def history_page(alias):
        def read():
            page = admin.site.get_model_admin(tool).history_view(request, "1").render()
            assert page.text.count("As it was") == 11

        request = RequestFactory().get("/", {"database": alias})
        request.user = User(is_superuser=True, is_staff=True)
        return lambda _: (read, 1)

    admin.site.register(tool, ToolAdmin)
    urlpatterns.append(path("admin/", admin.site.urls))
    for rows in SIZES:
        with connect(dsns[str(rows)]) as db:
            db.execute(FILL.format(rows=rows))
            for n in range(CHANGES_SINCE):
                db.execute("UPDATE register_tool SET price = price + 1 WHERE id = %s", [n % 100 + 1])
            db.execute("VACUUM ANALYZE")
    print(f"\nIn {SIZES[1]:,} rows, with {CHANGES_SINCE:,} changes in the last day")
    for title, work in [("A record's history page", history_page), ("A query by key, as of a day ago", by_key)]:
        print_ratio(title, take_turns({rows: work(str(rows)) for rows in SIZES}, ROUNDS), f"in {SIZES[0]:,}")


def run(cluster):
    dsns = {"default": cluster.database()} | {alias: cluster.installed() for alias in ["tracked", *map(str, SIZES)]}
    tool = set_up(dsns)
    writes(tool)
    with tempfile.TemporaryDirectory() as folder:
        idle_migrate(cluster, Path(folder))
    reads(tool, dsns)
