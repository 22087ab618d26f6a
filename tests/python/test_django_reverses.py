"""Reversing Django's migrations never lets an excluded column into the history."""

import subprocess
import sys

import pytest

from tests.support.cluster import connect
from tests.support.plain_sql import call
from tests.support.tables import past

pytestmark = pytest.mark.slow

# Django's settings are global, so each case has a process. It applies the migrations, and reverses the last.
PROGRAM = """
import sys, django
from django.conf import settings
from psycopg.conninfo import conninfo_to_dict

options = conninfo_to_dict(sys.argv[1])
database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
settings.configure(DATABASES={"default": database})
django.setup()
from django.db import connection
from django.db.migrations import *
from django.db.migrations.state import ProjectState
from django.db.models import IntegerField, TextField
from everwas.django import InstallStore, TrackTable, UntrackTable

fields = [("id", IntegerField(primary_key=True)), ("note", TextField(null=True)), ("pin", TextField(null=True))]
first = [CreateModel("P", fields), InstallStore(), TrackTable("P", excluded=["pin"])]
state = ProjectState()
for operations in [first, [RunSQL("INSERT INTO a_p VALUES (1, 'note', 'secret')")], *%s]:
    migration, before = Migration("m", "a"), state
    migration.operations = operations
    with connection.schema_editor() as editor:
        state = migration.apply(state.clone(), editor)
with connection.schema_editor() as editor:
    migration.unapply(before, editor)
"""
WRITING = """RunSQL("SELECT", "UPDATE a_p SET pin = 'secret'")"""


@pytest.mark.parametrize(
    "migrations",
    [
        f'[[{WRITING}, RemoveField("P", "pin"), TrackTable("P", excluded=[])]]',
        f'[[{WRITING}, RenameField("P", "pin", "code"), TrackTable("P", renamed={{"pin": "code"}})]]',
        '[[UntrackTable("P")], [TrackTable("P")], [TrackTable("P", excluded=["pin", "note"])]]',
        """[[RenameField("P", "pin", "old"), AddField("P", "pin", TextField(default="secret")),
             TrackTable("P", renamed={"pin": "old"})], [UntrackTable("P")]]""",
    ],
)
def test_a_reverse_keeps_the_secret_out_and_tracks_the_rest(dsn, migrations):
    subprocess.run([sys.executable, "-c", PROGRAM % migrations, dsn], check=True)
    with connect(dsn) as db:
        db.execute("UPDATE a_p SET note = 'later'")
        contents = past(db, 1, table="a_p")
        assert (contents[-1], "secret" in str(contents), call(db, "verify")) == ({"_id": 1, "note": "later"}, False, [])
