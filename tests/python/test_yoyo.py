"""A DBA's own yoyo commands."""

import re
import subprocess
import sys
from urllib.parse import urlencode

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.support.cluster import ROOT, connect, value
from tests.support.installers import dump


def yoyo(dsn, *arguments, scheme="everwas", release=ROOT):
    address = f"{scheme}://?{urlencode(conninfo_to_dict(dsn))}"
    command = [sys.executable, "-m", "yoyo", *arguments, "--batch", "--no-config-file", "--database", address]
    return subprocess.run([*command, release / "migrations"], capture_output=True, text=True)


def listed(dsn, **options):
    return "".join(re.findall(r"(?m)^([AU]) ", yoyo(dsn, "list", **options).stdout))


@pytest.mark.parametrize("scheme", ["everwas", "postgresql+psycopg"])
def test_each_migration_applies_its_own_step(cluster, new_database, dsn, scheme):
    new = new_database("")
    assert yoyo(new, "apply", "--revision", "0002", scheme=scheme).stderr == ""
    with connect(new) as db:
        assert (listed(new, scheme=scheme), value(db, "SELECT max(step) FROM everwas.format_steps")) == ("AAUU", 2)
    assert yoyo(new, "apply", scheme=scheme).stderr == ""
    assert "cannot take a step back" in yoyo(new, "rollback", scheme=scheme).stderr
    assert listed(new, scheme=scheme) == "AAAA"
    assert dump(cluster, new, "--schema-only", "-T", "*yoyo*") == dump(cluster, dsn, "--schema-only")


def test_yoyo_knows_what_another_installer_did_and_upgrades_all_or_nothing(cluster, new_database, format_1):
    dsn = new_database("")
    cluster.install(dsn, format_1)
    cluster.psql(dsn, "-c", "CREATE TABLE everwas.table_log ()")
    before = dump(cluster, dsn)
    assert '"table_log" already exists' in yoyo(dsn, "apply").stderr
    assert (listed(dsn), dump(cluster, dsn)) == ("AUUU", before)
    cluster.psql(dsn, "-c", "DROP TABLE everwas.table_log")
    assert (yoyo(dsn, "apply").stderr, listed(dsn)) == ("", "AAAA")
