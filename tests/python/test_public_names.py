"""What the releases let a program import, read from their commits, is still there."""

import ast
import dataclasses
import subprocess
from importlib import import_module

import pytest

import everwas
from everwas.client import activity_results, results
from tests.support.cluster import ROOT

RELEASES = {
    "46e97a3": ["everwas"],
    "d22516e": ["everwas", "everwas.activity"],
    "3f952ad": ["everwas", "everwas.activity"],
}


def statements(commit, module):
    """None, if that release has no such module."""
    for ending in (".py", "/__init__.py"):
        path = f"{commit}:python_shim/{module.replace('.', '/')}{ending}"
        if (shown := subprocess.run(["git", "-C", ROOT, "show", path], capture_output=True)).returncode == 0:
            return ast.parse(shown.stdout).body
    return None


@pytest.mark.parametrize("commit", RELEASES)
def test_what_a_release_exported_is_exported(commit):
    for name in RELEASES[commit]:
        body, module = statements(commit, name), import_module(name)
        [exported] = [ast.literal_eval(node.value) for node in body if ast.unparse(node).startswith("__all__")]
        assert set(exported) <= set(module.__all__)


def test_every_result_class_is_exported():
    for module, exporters in [(results, ["everwas"]), (activity_results, ["everwas", "everwas.activity"])]:
        classes = {name for name, value in vars(module).items() if dataclasses.is_dataclass(value)}
        assert all(classes <= set(import_module(exporter).__all__) for exporter in exporters)
        assert all(getattr(everwas, name) is getattr(module, name) for name in classes)
