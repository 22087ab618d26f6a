from pathlib import Path

from tests.support.cluster import ROOT

_PLACES = [
    "usr/share/postgresql/*/extension",
    "usr/pgsql-*/share/extension",
]


def load_pgtap(connection):
    """pgTAP is a plain SQL script, so the system's copy loads into any supported server."""
    scripts = [script for place in _PLACES for script in Path("/").glob(f"{place}/pgtap.sql")]
    assert scripts, "pgTAP is not installed (Debian: apt install postgresql-pgtap)"
    connection.execute(scripts[0].read_bytes())
    connection.execute((ROOT / "tests/pgtap/helpers.sql").read_bytes())
