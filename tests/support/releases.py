"""The last release, from git's history, and a made-up next one."""

import io
import os
import shutil
import subprocess
import sys
import tarfile

from procedures.render import render
from tests.support.cluster import ROOT

FORMAT_1 = "46e97a3"
PAUSE_KEY = 4242
FAILURES = ["step 3", "step 4", "routines", "first batch", "later batch"]


def released(folder):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", FORMAT_1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def run_released(release, *arguments, **options):
    """Run Python with that release's package in place of this one, and return what it prints."""
    environment = os.environ | {"PYTHONPATH": str(release / "python_shim"), "COLUMNS": "80", "TZ": "UTC"}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, cwd=release, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    return done.stdout


def _fails_at(point):
    """Divides by zero where the database's setting made_up.failure names this point."""
    return f"1 / (current_setting('made_up.failure', true) IS DISTINCT FROM '{point}')::integer"


_STEP_3 = f"""
INSERT INTO everwas.format_steps (step, breaking, converts_data) VALUES (3, false, false);
ALTER TABLE everwas.entities ADD made_up text;
ALTER TABLE everwas.current_observations ADD made_up text;
ALTER TABLE everwas.superseded_observations ADD made_up text;
ALTER TABLE everwas.version_references ADD made_up text;
SELECT {_fails_at("step 3")};
"""

_STEP_4 = f"""
INSERT INTO everwas.format_steps (step, breaking, converts_data) VALUES (4, false, {{converts}});
ALTER TABLE everwas.versions ADD made_up_size integer;
SELECT {_fails_at("step 4")};
"""

# A test that holds the advisory lock stops this after its first batch.
_CONVERSION = f"""
DO $$
BEGIN
    PERFORM {_fails_at("first batch")};
    LOOP
        PERFORM everwas_internal.begin_conversion_batch();
        UPDATE everwas.versions SET made_up_size = length(content::text)
        WHERE version_id IN (SELECT version_id FROM everwas.versions WHERE made_up_size IS NULL LIMIT 5);
        EXIT WHEN NOT FOUND;
        COMMIT;
        PERFORM pg_advisory_xact_lock({PAUSE_KEY}), {_fails_at("later batch")};
    END LOOP;
END
$$;
"""


def next_release(folder, converts=True):
    """Its steps 3 and 4 add columns to the tables, and three functions gain an argument."""
    for part in ("sql", "procedures", "migrations", "docs"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "sql/steps/0003_columns.sql").write_text(_STEP_3)
    (folder / "sql/steps/0004_sizes.sql").write_text(_STEP_4.format(converts=converts))
    if converts:
        (folder / "sql/steps/0004_sizes_convert.sql").write_text(_CONVERSION)
    for name, earlier in [("0003_columns", "0002_applications"), ("0004_sizes", "0003_columns")]:
        migration = (ROOT / "migrations/0002_applications.py").read_text().replace("0002_applications", name)
        (folder / f"migrations/{name}.py").write_text(migration.replace("0001_tables", earlier))
    for template, last in [
        ("questions/trace", '"max_depth integer DEFAULT 10"'),
        ("questions/summarize", '"step interval DEFAULT NULL"'),
        ("delete/delete_entity", '"entity_id uuid"'),
    ]:
        _edit(folder / f"procedures/{template}.sql.j2", f"{last}]", f'{last}, "made_up time DEFAULT NULL"]')
    _edit(
        folder / "procedures/install/finish.sql.j2", "    INSERT", f"    PERFORM {_fails_at('routines')};\n    INSERT"
    )
    for path, text in render(folder).items():
        path.write_text(text)
    return folder


def _edit(path, old, new):
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))
