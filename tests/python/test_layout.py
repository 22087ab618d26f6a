"""Which parts of the package may use which."""

import ast
import subprocess
import sys

import typer

from everwas.cli import app
from tests.support.cluster import ROOT

PACKAGE = ROOT / "python_shim/everwas"
MAY_IMPORT = {
    "client": [],
    "target": ["client"],
    "embedded": ["client", "target"],
    "opening": ["client", "target", "embedded"],
    "pytest_plugin": ["embedded"],
    "django": ["client", "embedded"],
    "sqlalchemy": ["client", "embedded"],
    "activity": ["client"],
    "ui": ["client"],
    "web": ["client", "target", "embedded", "activity", "ui"],
    "cli": ["client", "target", "embedded", "activity", "ui", "web"],
}


def nodes(*parts):
    files = [file for part in parts for pattern in (f"{part}.py", f"{part}/**/*.py") for file in PACKAGE.glob(pattern)]
    assert files
    return [node for file in files for node in ast.walk(ast.parse(file.read_text()))]


def test_a_program_with_a_dsn_loads_only_the_client(dsn):
    script = "import everwas, sys; everwas.connect(sys.argv[1]).new_id(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, dsn], text=True).split()
    parts = {name.split(".")[1] for name in loaded if name.startswith("everwas.")}
    assert parts == {"client", "opening", "target"}
    assert not {"yoyo", "typer", "ijson", "rich"} & set(loaded)


def test_each_part_imports_only_those_below_it():
    parts = {path.stem for path in PACKAGE.iterdir() if path.name[0] != "_" and path.name != "py.typed"}
    assert parts == set(MAY_IMPORT)
    for part, allowed in MAY_IMPORT.items():
        imports = [node for node in nodes(part) if isinstance(node, ast.Import | ast.ImportFrom)]
        paths = [f"{getattr(node, 'module', '')}.{name.name}".strip(".") for node in imports for name in node.names]
        used = {path.split(".")[1] for path in paths if path.startswith("everwas.")}
        # Any other name is one that the package exports, and the client is what it takes them from.
        assert (part, used & parts if part != "client" else used) == (part, used & {part, *allowed})


def test_each_command_has_a_module_of_its_name():
    modules = {path.stem.strip("_").replace("_", "-") for path in PACKAGE.glob("cli/commands/[!_]*.py")}
    assert modules == set(typer.main.get_command(app).commands)


def test_the_faces_use_no_private_name_of_another_object():
    private = [
        ast.unparse(node)
        for node in nodes("cli", "web", "ui")
        if isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1] and ast.unparse(node.value) != "self"
    ]
    assert private == []


def test_templates_keep_to_120_columns():
    lines = [line for file in ROOT.glob("procedures/**/*.j2") for line in file.read_text().splitlines()]
    assert [line for line in lines if len(line) > 120] == [] != lines
