"""Running either installer as a process."""

import re
import subprocess
import sys

from tests.support.cluster import ROOT

INSTALLERS = ["psql", "yoyo"]


def start_installer(cluster, name, dsn, release=ROOT):
    migrate = "import everwas, pathlib, sys; everwas.migrate(sys.argv[1], release=pathlib.Path(sys.argv[2]))"
    command = {
        "psql": [cluster.programs / "psql", "-X", "-d", dsn, "-f", release / "sql/install.sql"],
        "yoyo": [sys.executable, "-c", migrate, dsn, release],
    }[name]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def succeeds(process):
    errors = process.communicate()[1]
    assert (process.returncode, errors) == (0, "")


def refusal(process):
    errors = process.communicate()[1]
    assert process.returncode != 0
    return errors


def dump(cluster, dsn, *options):
    return re.sub(r"\\(un)?restrict .*", "", cluster.run("pg_dump", "-d", dsn, *options).stdout)
