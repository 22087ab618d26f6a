import json
import subprocess
import sys

import pytest

from everwas.embedded.server import Server
from tests.support.cluster import ROOT


@pytest.mark.packaging
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_stands_alone(tmp_path, source):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
        [requirement] = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", requirement)
    try:
        for _ in range(2):
            assert "Firefox" in run("venv/bin/everwas", "--db", "a store", "demo")
        listed = run("venv/bin/everwas", "--db", "a store", "list", "--json").splitlines()
        assert {"name": "Firefox"} in [json.loads(line)["content"] for line in listed]
    finally:
        Server(tmp_path / "a store").stop()
    assert list(tmp_path.glob("venv/lib/*/site-packages/everwas/py.typed"))
