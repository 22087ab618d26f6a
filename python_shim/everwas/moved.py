"""Import paths of the first release, each of which gives the module that has its names now."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_CLIENT = ["adapters", "batch", "errors", "exact_json", "results", "store_format"]
_IMPORTER = [
    "batches",
    "events",
    "files",
    "ids",
    "items",
    "kinds",
    "read_csv",
    "read_json",
    "report",
    "saving",
]

MOVED = {
    **{f"everwas.{name}": f"everwas.client.{name}" for name in _CLIENT},
    **{f"everwas.importing.{name}": f"everwas.activity.{name}" for name in _IMPORTER},
    **{f"everwas.calls.{name}": f"everwas.client.synchronous.{name}" for name in ["reads", "upkeep", "writes"]},
    "everwas.async_store": "everwas.opening",
    "everwas.calls": "everwas.client",
    "everwas.calls.call": "everwas.client.calls",
    "everwas.calls.running": "everwas.client.running",
    "everwas.cli.clock": "everwas.clock",
    "everwas.importing": "everwas.activity",
    "everwas.importing.event_saver": "everwas.activity.recording",
    "everwas.install": "everwas.embedded.install",
    "everwas.store": "everwas.opening",
}


class MovedModules(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
