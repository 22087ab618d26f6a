"""Commands that carry data in and out."""

import dataclasses
import gzip
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Annotated

import typer
from rich.progress import BarColumn, DownloadColumn

from everwas import Error, Unavailable, connect
from everwas.activity.files import READ_ERRORS, export_lines, open_bytes, unreadable
from everwas.activity.importing import import_file
from everwas.activity.report import Counts, ImportReport
from everwas.cli import options as o
from everwas.cli.output import complain, print_json, print_result, print_table, progress_display, visible, working
from everwas.cli.replacing import check_replaceable, written_whole
from everwas.cli.waiting import writing
from everwas.client import exact_json

commands = typer.Typer()
_PANEL = "Data in and out"


@commands.command("import", rich_help_panel=_PANEL)
def import_files(
    context: typer.Context,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Files to import; - is standard input.")],
    bucket: Annotated[
        str | None, typer.Option(help="The bucket of CSV files. By default their columns name it.")
    ] = None,
    bucket_type: Annotated[
        str | None, typer.Option("--type", help="The bucket type of CSV files, such as currentwindow.")
    ] = None,
    host: Annotated[str | None, typer.Option(help="The computer that CSV files come from.")] = None,
    as_json: o.AsJson = False,
) -> None:
    """Import ActivityWatch JSON or CSV files, or versions as JSON Lines or a JSON array."""
    # The parsing thread must hand over quickly, or the server waits for each reply to be read.
    sys.setswitchinterval(0.0002)
    report, has_failed = ImportReport(), False
    with writing(context.obj) as store, progress_display(BarColumn(), DownloadColumn()) as progress:
        task = progress.add_task("", total=None)
        for file in files:
            progress.update(task, description=visible(Path(file).name))
            try:
                import_file(
                    store,
                    file,
                    bucket=bucket,
                    bucket_type=bucket_type,
                    host=host,
                    on_refusal=lambda refusal: complain(str(refusal)),
                    on_progress=lambda done, size: progress.update(task, completed=done, total=size),
                    report=report,
                )
            except Error as error:
                complain(error.detail)
                has_failed = True
                if isinstance(error, Unavailable):
                    break
    _print_report(report, as_json)
    if has_failed or report.total.refused:
        raise typer.Exit(1)


@dataclasses.dataclass
class _SourceCounts(Counts):
    source: str = ""


def _print_report(report: ImportReport, as_json: bool) -> None:
    rows = [_SourceCounts(**vars(counts), source=source) for source, counts in report.sources.items()]
    if as_json:
        for row in rows:
            print_json(row)
        return
    if len(rows) > 1:
        rows.append(_SourceCounts(**vars(report.total), source="in all"))
    if rows:
        print_table(
            ["ADDED", "GROWN", "ALREADY THERE", "LEFT OUT", "REFUSED", "FROM"],
            ((r.added, r.grown, r.already_there, r.left_out, r.refused, r.source) for r in rows),
        )
    if replaced := report.total.replaced_characters:
        print(f"Characters that PostgreSQL cannot store, replaced by U+FFFD: {replaced}.")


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
