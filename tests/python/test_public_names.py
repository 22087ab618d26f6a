"""What the releases let a program import, read from their commits, is still there."""

import ast
import dataclasses
import subprocess
from importlib import import_module

import pytest

import everwas
from everwas.client import activity_results, results
from everwas.moved import MOVED
from tests.support.cluster import ROOT

RELEASES = {"46e97a3": ["everwas"], "d22516e": ["everwas", "everwas.activity"]}
# Workings of the first release that the second had already dropped. No manual named them.
DROPPED = {
    "everwas.async_store": {"P"},
    "everwas.calls.running": {"running"},
    "everwas.importing": {"T"},
    "everwas.importing.batches": {"ReadyEvent"},
    "everwas.importing.kinds": {"OBSERVERS", "bucket_type_for"},
    "everwas.importing.read_json": {"version_array", "version_lines"},
    "everwas.store": {"P"},
    "everwas.store_format": {"CHECK"},
}


def statements(commit, module):
    """None, if that release has no such module."""
    for ending in (".py", "/__init__.py"):
        path = f"{commit}:python_shim/{module.replace('.', '/')}{ending}"
        if (shown := subprocess.run(["git", "-C", ROOT, "show", path], capture_output=True)).returncode == 0:
            return ast.parse(shown.stdout).body
    return None


def defined(body):
    targets = [target for node in body for target in getattr(node, "targets", [getattr(node, "target", node)])]
    return {name for node in targets if (name := getattr(node, "id", getattr(node, "name", "_")))[0] != "_"}


@pytest.mark.parametrize("commit", RELEASES)
def test_what_a_release_exported_is_exported_and_where_it_was(commit):
    for name in RELEASES[commit]:
        body, module = statements(commit, name), import_module(name)
        [exported] = [ast.literal_eval(node.value) for node in body if ast.unparse(node).startswith("__all__")]
        assert set(exported) <= set(module.__all__)
        imports = [each for node in body for each in ast.walk(node) if isinstance(each, ast.ImportFrom)]
        homes = {alias.name: node.module for node in imports for alias in node.names}
        for each in exported:
            assert getattr(import_module(homes[each]), each) is getattr(module, each)


@pytest.mark.parametrize("old", MOVED)
def test_a_moved_module_has_its_old_names(old):
    bodies = [body for commit in RELEASES if (body := statements(commit, old)) is not None]
    assert bodies
    assert MOVED[old] not in MOVED
    names, module = set().union(*map(defined, bodies)), import_module(old)
    assert {name for name in names if not hasattr(module, name)} == DROPPED.get(old, set())


def test_every_result_class_is_exported():
    for module, exporters in [(results, ["everwas"]), (activity_results, ["everwas", "everwas.activity"])]:
        classes = {name for name, value in vars(module).items() if dataclasses.is_dataclass(value)}
        assert all(classes <= set(import_module(exporter).__all__) for exporter in exporters)
        assert all(getattr(everwas, name) is getattr(module, name) for name in classes)
