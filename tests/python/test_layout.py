"""Which parts of the package may use which."""

import ast
import subprocess
import sys

from tests.support.cluster import ROOT

PACKAGE = ROOT / "python_shim/everwas"


def nodes(*folders):
    files = [file for folder in folders for file in (PACKAGE / folder).rglob("*.py")]
    assert files
    return [node for file in files for node in ast.walk(ast.parse(file.read_text()))]


def test_a_program_with_a_dsn_loads_only_the_client(dsn):
    script = "import everwas, sys; everwas.connect(sys.argv[1]).new_id(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, dsn], text=True).split()
    parts = {name.split(".")[1] for name in loaded if name.startswith("everwas.")}
    assert parts == {"client", "moved", "opening", "target"}
    assert not {"yoyo", "typer", "ijson", "rich"} & set(loaded)


def test_the_client_imports_nothing_else_of_the_package():
    imported = {node.module for node in nodes("client") if isinstance(node, ast.ImportFrom)}
    assert {module.split(".")[1] for module in imported if module.startswith("everwas")} == {"client"}


def test_the_faces_use_no_private_name_of_another_object():
    private = [
        ast.unparse(node)
        for node in nodes("cli", "web")
        if isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1] and ast.unparse(node.value) != "self"
    ]
    assert private == []


def test_templates_keep_to_120_columns():
    lines = [line for file in ROOT.glob("procedures/**/*.j2") for line in file.read_text().splitlines()]
    assert [line for line in lines if len(line) > 120] == [] != lines
