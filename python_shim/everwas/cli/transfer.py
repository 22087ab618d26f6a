"""Commands that carry the whole store out and in."""

import gzip
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Annotated

import typer

from everwas import connect
from everwas.activity.files import READ_ERRORS, export_lines, open_bytes, unreadable
from everwas.cli import options as o
from everwas.cli.output import print_result, visible, working
from everwas.cli.replacing import check_replaceable, written_whole
from everwas.cli.waiting import writing
from everwas.client import exact_json

commands = typer.Typer()
_PANEL = "Data in and out"


def _counted(lines: Iterable[str], say: Callable[[str], None], verb: str) -> Iterator[str]:
    for count, line in enumerate(lines, start=1):
        if count % 10_000 == 0:
            say(f"{verb} {count:,} records")
        yield line


@commands.command(rich_help_panel=_PANEL)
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
                check_replaceable(Path(file), is_store_empty=exact_json.loads(head[1])["record"] == "end")
            out = stack.enter_context(written_whole(Path(file)))
        if file.lower().endswith(".gz"):
            out = stack.enter_context(gzip.GzipFile(fileobj=out, mode="wb", compresslevel=6))
        is_shown = out.isatty()
        for line in _counted(itertools.chain(head, lines), stack.enter_context(working("Exporting")), "Wrote"):
            out.write(f"{visible(line) if is_shown else line}\n".encode())


@commands.command(rich_help_panel=_PANEL)
def restore(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="An export; - is standard input.")],
    as_json: o.AsJson = False,
) -> None:
    """Load an export into an empty store, all or nothing."""

    def lines(say: Callable[[str], None]) -> Iterator[str]:
        try:
            with ExitStack() as stack:
                yield from _counted(export_lines(open_bytes(stack, file)[1]), say, "Read")
        except READ_ERRORS as error:
            problem = unreadable(error)
            raise type(problem)(f"{file}: {problem.detail} Nothing was loaded.") from error
        say("Loading and checking")

    with writing(context.obj) as store, working("Restoring") as say:
        counts = store.restore(lines(say))
    sentence = "Restored {version} versions, {deletion} deletions and {retirement} retirements.".format(**counts)
    print_result(counts, as_json, sentence)
