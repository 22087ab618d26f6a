"""Import paths of earlier releases. Each gives the module that has its names now, and never another old path."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_CLIENT = ["adapters", "batch", "errors", "exact_json", "results", "store_format"]
_IMPORTER = ["batches", "events", "files", "ids", "items", "kinds", "read_csv", "read_json", "report"]
_UI = ["clock", "lookups", "periods", "spreadsheet"]

MOVED = {
    **{f"everwas.{name}": f"everwas.client.{name}" for name in _CLIENT},
    **{f"everwas.importing.{name}": f"everwas.activity.{name}" for name in _IMPORTER},
    **{f"everwas.{name}": f"everwas.ui.{name}" for name in _UI},
    "everwas.activity.tables": "everwas.ui.activity_csv",
    "everwas.async_store": "everwas.opening",
    "everwas.calls": "everwas.client",
    "everwas.calls.call": "everwas.client.calls",
    "everwas.calls.running": "everwas.client.running",
    "everwas.cli.asking": "everwas.cli.confirming",
    "everwas.cli.clock": "everwas.ui.clock",
    "everwas.importing": "everwas.activity",
    "everwas.install": "everwas.embedded.install",
    "everwas.store": "everwas.opening",
}


class MovedModules(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
