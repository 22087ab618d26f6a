"""A made-up next release, to prove upgrades while the real one has a single step."""

import shutil

from procedures.render import render
from tests.support.cluster import ROOT

PAUSE_KEY = 4242

_STEP = """
INSERT INTO everwas.format_steps (step, breaking, converts_data) VALUES (2, {breaking}, {converts});
ALTER TABLE everwas.entities ADD CONSTRAINT ck_entities_made_up CHECK (current_ordinal > 0);
ALTER TYPE everwas.listed_entity ADD ATTRIBUTE made_up integer;
CREATE TABLE everwas.made_up_sizes (version_id uuid PRIMARY KEY, size integer NOT NULL);
"""

# A test that holds the advisory lock stops this after its first batch.
_CONVERSION = f"""
DO $$
BEGIN
    LOOP
        INSERT INTO everwas.made_up_sizes
        SELECT version_id, length(content::text) FROM everwas.versions v
        WHERE NOT EXISTS (SELECT FROM everwas.made_up_sizes s WHERE s.version_id = v.version_id) LIMIT 5;
        EXIT WHEN NOT FOUND;
        COMMIT;
        PERFORM pg_advisory_xact_lock({PAUSE_KEY});
    END LOOP;
END
$$;
"""


def next_release(folder, converts=True, breaking=False):
    """Its step 2 adds a table and a result column, and `trace` gains an argument."""
    for part in ("sql", "procedures", "migrations", "docs"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "sql/steps/0002_sizes.sql").write_text(_STEP.format(breaking=breaking, converts=converts))
    if converts:
        (folder / "sql/steps/0002_sizes_convert.sql").write_text(_CONVERSION)
    migration = (folder / "migrations/0001_tables.py").read_text().replace("0001_tables", "0002_sizes")
    (folder / "migrations/0002_sizes.py").write_text(f'{migration}__depends__ = {{"0001_tables"}}\n')
    _edit(
        folder / "procedures/questions/trace.sql.j2",
        '"max_depth integer DEFAULT 10"',
        '"max_depth integer DEFAULT 10", "more text DEFAULT NULL"',
    )
    _edit(folder / "procedures/shared/lists.j2", "> page_size)\n", "> page_size){{ ', 1' if 'entities' in cursor }}\n")
    for path, text in render(folder).items():
        path.write_text(text)
    return folder


def _edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
