"""`everwas status`."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import typer
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from rich.filesize import decimal

from everwas import connect
from everwas.cli import options as o
from everwas.cli.output import complain, print_json, print_lines, print_table
from everwas.target import resolve
from everwas.ui.clock import Clock


def status(context: typer.Context, time_zone: o.TimeZone = None, as_json: o.AsJson = False) -> None:
    """Show whether events still arrive, and where the store is."""
    clock, place = Clock(time_zone), resolve(context.obj)
    with connect(context.obj) as store:
        found = store.activity_status()
    if isinstance(place, Path):
        found |= {"place": str(place.resolve()), "folderBytes": _size_of(place)}
    else:
        found |= {"place": _without_secrets(place), "folderBytes": None}
    if as_json:
        print_json(found)
        return

    def shown(moment: str | None) -> str:
        return clock.show(datetime.fromisoformat(moment), "%Y-%m-%d %H:%M") if moment else "never"

    if found["devices"]:
        print_table(["DEVICE", "NEWEST EVENT"], ((d["device"], shown(d["newestAt"])) for d in found["devices"]))
    else:
        print("There are no events yet; see everwas import --help.")
    lines = ["", f"The store takes {decimal(found['folderBytes'] or found['bytes'])}, in {found['place']}"]
    if (pull := found["lastPull"]) and pull["hasWorked"]:
        lines.append(f"The last pull, from {pull['server']} at {shown(pull['triedAt'])}, worked.")
    elif pull:
        lines.append(f"The last pull, from {pull['server']} at {shown(pull['triedAt'])}, failed.")
        lines.append(f"Last success: {shown(pull['workedAt'])}. To see why, run everwas import {pull['server']}")
    print_lines(lines)
    for device in found["devices"]:
        if device["isSilent"]:
            complain(f"{device['device']} has been silent for over three days; check its watchers, and import.")


def _size_of(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        # The server removes files as it runs.
        with suppress(OSError):
            size += path.stat().st_size
    return size


def _without_secrets(dsn: str) -> str:
    given: dict[str, Any] = conninfo_to_dict(dsn)
    return make_conninfo(**{name: given[name] for name in ("service", "host", "port", "dbname") if name in given})
