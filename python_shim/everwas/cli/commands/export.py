"""`everwas export`, which writes a file without losing what was there."""

import gzip
import itertools
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, Annotated

import typer

from everwas import Conflict, connect
from everwas.activity.files import is_store_export
from everwas.cli.output import counted, visible, working
from everwas.client import exact_json


def export(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Compressed if it ends in .gz.")] = "-",
    force: Annotated[bool, typer.Option("--force", help="Replace FILE, whatever it holds.")] = False,
) -> None:
    """Write the whole store as JSON Lines, to a file or to standard output."""
    with connect(context.obj, any_format=True) as store, ExitStack() as stack:
        lines = stack.enter_context(closing(store.export()))
        # The header, and what follows it. In an empty store that is the closing record.
        head = list(itertools.islice(lines, 2))
        out: IO[bytes] | gzip.GzipFile = sys.stdout.buffer
        if file != "-":
            if not force:
                _check_replaceable(Path(file), is_store_empty=exact_json.loads(head[1])["record"] == "end")
            out = stack.enter_context(_written_whole(Path(file)))
        if file.lower().endswith(".gz"):
            out = stack.enter_context(gzip.GzipFile(fileobj=out, mode="wb", compresslevel=6))
        is_shown = out.isatty()
        for line in counted(itertools.chain(head, lines), stack.enter_context(working("Exporting")), "Wrote"):
            out.write(f"{visible(line) if is_shown else line}\n".encode())


def _check_replaceable(path: Path, is_store_empty: bool) -> None:
    """Only an earlier export may go. This catches export typed for import or for restore."""
    if not path.is_file() or not path.stat().st_size:
        return
    if not is_store_export(str(path)):
        cause = "is not an export of a store; to read it in, use everwas import"
    elif is_store_empty:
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
