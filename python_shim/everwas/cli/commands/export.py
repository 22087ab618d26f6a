"""`everwas export`, which writes a file without losing what was there."""

import gzip
import itertools
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import IO, Annotated

import typer

from everwas import Conflict, Invalid, connect
from everwas.activity.files import is_events_export, is_store_export
from everwas.cli import options as o
from everwas.cli.output import complain, counted, visible, working
from everwas.ui.clock import Clock


class Format(StrEnum):
    everwas = "everwas"
    activitywatch = "activitywatch"


def export(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Compressed if it ends in .gz.")] = "-",
    force: Annotated[bool, typer.Option("--force", help="Replace FILE, whatever it holds.")] = False,
    form: Annotated[
        Format, typer.Option("--format", help="The whole store, for restore; or only events, for an import.")
    ] = Format.everwas,
    first: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Only events from then on.")] = None,
    last: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Only events before then.")] = None,
    device: o.Device = None,
    time_zone: o.TimeZone = None,
) -> None:
    """Write the whole store as JSON Lines, or its events as ActivityWatch does, to a file or to standard output."""
    is_whole = form is Format.everwas
    if is_whole and any(given is not None for given in (first, last, device, time_zone)):
        raise Invalid("--from, --to, --device and --time-zone need --format activitywatch.")
    with connect(context.obj, any_format=is_whole) as store, ExitStack() as stack:
        if is_whole:
            lines = stack.enter_context(closing(store.export()))
        else:
            clock = Clock(time_zone)
            start, end = clock.range(first or "all", None)[0], clock.optional_moment(last)
            entries = store.activity_entries(start, end)
            if count := sum(e.kind == "assignment" and (not device or e.device in (None, device)) for e in entries):
                complain(f"Assignments are no events, so this export leaves {count} behind. A whole export has them.")
            lines = stack.enter_context(closing(store.export_events(start, end, device)))
        # Where there is nothing to export, there are only an opening line and a closing one.
        head = list(itertools.islice(lines, 3))
        out: IO[bytes] | gzip.GzipFile = sys.stdout.buffer
        if file != "-":
            if not force:
                _check_replaceable(Path(file), is_whole, is_empty=len(head) < 3)
            out = stack.enter_context(_written_whole(Path(file)))
        if file.lower().endswith(".gz"):
            out = stack.enter_context(gzip.GzipFile(fileobj=out, mode="wb", compresslevel=6))
        is_shown = out.isatty()
        for line in counted(itertools.chain(head, lines), stack.enter_context(working("Exporting")), "Wrote"):
            out.write(f"{visible(line) if is_shown else line}\n".encode())
    if len(head) < 3 and not is_whole:
        complain("The export has no events; everwas devices shows where there are some.")


def _check_replaceable(path: Path, is_whole: bool, is_empty: bool) -> None:
    """Only an earlier export may go. This catches export typed for import or for restore."""
    if not path.is_file() or not path.stat().st_size:
        return
    if not is_whole and not is_events_export(str(path)):
        cause = "is not an export of events that Everwas has written"
    elif not is_whole and is_empty:
        cause = "has events, and this export has none; to read it in, use everwas import"
    elif is_whole and not is_store_export(str(path)):
        cause = "is not an export of a store; to read it in, use everwas import"
    elif is_empty:
        cause = "is an export, and this store is empty; to load it, use everwas restore"
    elif not path.stat().st_mode & 0o222:
        cause = "is read-only"
    else:
        return
    raise Conflict(f"{path} {cause}. To replace it, add --force.")


@contextmanager
def _written_whole(path: Path) -> Iterator[IO[bytes]]:
    """A file that only its owner can read, and that replaces an earlier one only once it is complete."""
    if path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
        return
    path = path.resolve()
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent))
        except OSError as error:
            error.filename = path
            raise
        draft = Path(folder) / path.name
        draft.touch(0o600)
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
