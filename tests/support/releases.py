"""The releases, from git's history, and a made-up next one."""

import io
import os
import re
import shutil
import subprocess
import sys
import tarfile

from everwas.client.store_format import FORMAT_VERSION
from procedures.render import render
from tests.support.cluster import ROOT

RELEASED_COMMITS = {1: "46e97a3", 2: "d22516e", 3: "3f952ad"}
PAUSE_KEY = 4242
NEXT_FORMAT = FORMAT_VERSION + 2
FAILURES = ["first step", "second step", "routines", "first batch", "later batch"]


def released(folder, format_no=1):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASED_COMMITS[format_no]])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def run_released(release, *arguments, **options):
    """Run Python with that release's package and tests in place of these, and return what it prints."""
    environment = os.environ | {"PYTHONPATH": f"{release / 'python_shim'}:{release}", "COLUMNS": "80", "TZ": "UTC"}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, cwd=release, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    return done.stdout


def _fails_at(point):
    """Divides by zero where the database's setting made_up.failure names this point."""
    return f"1 / (current_setting('made_up.failure', true) IS DISTINCT FROM '{point}')::integer"


_FIRST_STEP = f"""
INSERT INTO everwas.format_steps (step, breaking, converts_data) VALUES ({NEXT_FORMAT - 1}, false, false);
ALTER TABLE everwas.entities ADD made_up text;
ALTER TABLE everwas.current_observations ADD made_up text;
ALTER TABLE everwas.superseded_observations ADD made_up text;
ALTER TABLE everwas.version_references ADD made_up text;
SELECT {_fails_at("first step")};
"""

_SECOND_STEP = f"""
INSERT INTO everwas.format_steps (step, breaking, converts_data) VALUES ({NEXT_FORMAT}, false, {{converts}});
ALTER TABLE everwas.versions ADD made_up_size integer;
SELECT {_fails_at("second step")};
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
    """Its two steps add columns to the tables, and three functions gain an argument."""
    for part in ("sql", "procedures", "migrations", "docs"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    last = max(ROOT.glob("migrations/0*.py")).stem
    columns, sizes = f"{NEXT_FORMAT - 1:04}_columns", f"{NEXT_FORMAT:04}_sizes"
    (folder / f"sql/steps/{columns}.sql").write_text(_FIRST_STEP)
    (folder / f"sql/steps/{sizes}.sql").write_text(_SECOND_STEP.format(converts=converts))
    if converts:
        (folder / f"sql/steps/{sizes}_convert.sql").write_text(_CONVERSION)
    for name, earlier in [(columns, last), (sizes, columns)]:
        migration = (ROOT / "migrations/0002_applications.py").read_text().replace("0002_applications", name)
        (folder / f"migrations/{name}.py").write_text(migration.replace("0001_tables", earlier))
    for name in ("trace", "summarize", "delete_entity"):
        [template] = folder.glob(f"procedures/*/*/{name}.sql.j2")
        arguments = re.search(rf'(?s)public_function\("{name}",.*?(?=\],\s+")', template.read_text())[0]
        _edit(template, arguments, f'{arguments}, "made_up time DEFAULT NULL"')
    _edit(
        folder / "procedures/install/finish.sql.j2", "    INSERT", f"    PERFORM {_fails_at('routines')};\n    INSERT"
    )
    for path, text in render(folder).items():
        if path.suffix == ".sql":
            path.write_text(text)
    return folder


def _edit(path, old, new):
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))
