import json
import subprocess
import sys
import tomllib

import httpx2
import pytest

from everwas.embedded.server import Server
from tests.support.browser import serving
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


@pytest.mark.packaging
def test_the_lowest_versions_that_are_declared(tmp_path, dsn):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    lowest = [requirement.replace(">=", "==") for requirement in declared]
    subprocess.run([tmp_path / "venv/bin/pip", "install", "--quiet", ROOT, *lowest], check=True)

    def run(*arguments, **options):
        return subprocess.run([tmp_path / "venv/bin/everwas", *arguments], capture_output=True, text=True, **options)

    assert "Firefox" in run("demo").stdout
    assert run("--db", dsn, "import", "-", input="timestamp,duration\n2026-03-01T12:00:00Z,1\n").returncode == 0
    assert run("--db", dsn, "import", "-", input='{"buckets": {}}').returncode == 0
    for wrong in (["forget", "--yes"], ["list", "--type", "a", "--type", "b"]):
        assert run("--db", dsn, *wrong).returncode == 2
    assert "--dry-run" in run("forget", "--help").stdout
    with serving(dsn, program=[tmp_path / "venv/bin/everwas"]) as address, httpx2.Client(trust_env=False) as browser:
        assert "<h1>" in browser.get(address, follow_redirects=True).text
        assert "fetch" in browser.get(address.replace("/?", "/static/panels.js?"), follow_redirects=True).text
