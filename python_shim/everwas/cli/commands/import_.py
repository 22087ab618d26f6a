"""`everwas import`, from files and from ActivityWatch."""

import dataclasses
import functools
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, NoReturn

import psycopg
import typer
from rich.progress import BarColumn, DownloadColumn

from everwas import Error, Invalid, Unavailable, connect
from everwas.activity.importing import import_file, unused_options
from everwas.activity.items import Options
from everwas.activity.pulling import TIMEOUT_SECONDS, pull
from everwas.activity.report import Counts, ImportReport, Refusal
from everwas.activity.server import ActivityWatch
from everwas.cli import options as o
from everwas.cli.output import complain, print_json, print_table, progress_display, visible, working
from everwas.cli.waiting import writing
from everwas.client.errors import cause_of

_EVERY_SECONDS = 300
_FLAGS = {"bucket": "--bucket", "bucket_type": "--type", "host": "--host"}
_NOTES = {
    "shorter": "Of those already there, copies shorter than what is stored",
    "corrected": "Of those already there, stopwatches that were edited in ActivityWatch, and are corrected",
    "hidden": "Of those added, hidden by a privacy rule",
    "skipped": "Of those left out, skipped by a privacy rule",
    "running": "Of those left out, stopwatches that still run",
    "replaced_characters": "Characters that PostgreSQL cannot store, replaced by U+FFFD",
}


def import_files(
    context: typer.Context,
    sources: Annotated[
        list[str], typer.Argument(metavar="FILE...|URL", help="Files, - for standard input, or http://localhost:5600.")
    ],
    bucket: Annotated[str | None, typer.Option(help="The bucket of files that name none.")] = None,
    bucket_type: Annotated[
        str | None, typer.Option("--type", help="Their bucket's type, such as currentwindow.")
    ] = None,
    host: Annotated[str | None, typer.Option(help="The device of every bucket whose host is unknown.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Go on pulling from the server.")] = False,
    every: Annotated[float | None, o.seconds_option(f"How often to pull; {_EVERY_SECONDS} by default.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Read all of the server's events again.")] = False,
    api_key: Annotated[
        str | None, typer.Option(envvar="EVERWAS_API_KEY", help="The server's key, if it has one.")
    ] = None,
    timeout: Annotated[
        float | None, o.seconds_option(f"How long to wait for the server; {TIMEOUT_SECONDS:g} by default.")
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """Import from a running ActivityWatch, from its JSON or CSV files, or from files of versions."""
    # The parsing thread must hand over quickly, or the server waits for each reply to be read.
    sys.setswitchinterval(0.0002)
    if every and not follow:
        raise Invalid("--every needs --follow.")
    for source in sources:
        if re.fullmatch(r"[\w.-]+:\d+/?", source) and not Path(source).exists():
            raise Invalid(f"There is no file {source}. For a server, write http://{source}")
    report = ImportReport()
    if not any("://" in source and not Path(source).exists() for source in sources):
        for flag, given in [("--follow", follow), ("--all", everything), ("--timeout", timeout)]:
            if given:
                raise Invalid(
                    f"{flag} is for a running ActivityWatch, such as http://localhost:5600, and not for files."
                )
        has_failed = _import_files(context.obj, sources, Options(bucket, bucket_type, host), report)
    else:
        if len(sources) > 1 or bucket or bucket_type:
            raise Invalid("A server is imported by itself, without other files, --bucket or --type.")
        ActivityWatch(sources[0], api_key)
        pulling = functools.partial(
            pull, url=sources[0], host=host, api_key=api_key, timeout=timeout or TIMEOUT_SECONDS, on_refusal=_tell
        )
        if follow:
            # A service that lacks its user's environment would feed a second store, which has no privacy rules.
            o.require_store(context.obj, even_by_default=True)
            _follow(context.obj, pulling, everything, every or _EVERY_SECONDS, as_json)
        with writing(context.obj) as store, working("Pulling") as say:
            has_failed = (
                _failure(lambda: pulling(store, everything=everything, report=report, on_notice=say)) is not None
            )
    _print_report(report, as_json)
    if has_failed or report.total.refused:
        raise typer.Exit(1)


def _tell(refusal: Refusal) -> None:
    complain(str(refusal))


def _failure(work: Callable[[], object]) -> Error | None:
    try:
        work()
    except Error as error:
        complain(error.detail)
        return error
    return None


def _import_files(target: str | None, files: list[str], options: Options, report: ImportReport) -> bool:
    """Return whether any failed."""
    if unused := unused_options(files, options):
        whose = "whose host is unknown" if unused == ["host"] else "that the file does not name"
        flags = " and ".join(_FLAGS[name] for name in unused)
        raise Invalid(f"{flags} would change nothing, since there is no bucket {whose}. Nothing was imported.")
    has_failed = False
    with writing(target) as store, progress_display(BarColumn(), DownloadColumn()) as progress:
        task = progress.add_task("", total=None)
        importing = functools.partial(
            import_file,
            bucket=options.bucket,
            bucket_type=options.bucket_type,
            host=options.host,
            on_refusal=_tell,
            on_progress=lambda done, size: progress.update(task, completed=done, total=size),
            on_notice=lambda text: progress.update(task, description=text),
            report=report,
        )
        for number, file in enumerate(files, start=1):
            progress.update(task, description=visible(Path(file).name))
            failure = _failure(functools.partial(importing, store, file, refresh=number == len(files)))
            has_failed |= failure is not None
            if isinstance(failure, Unavailable):
                break
    return has_failed


def _follow(
    target: str | None, pulling: Callable[..., ImportReport], everything: bool, every: float, as_json: bool
) -> NoReturn:
    """Each round connects anew, and so outlives a restart of either server. A trouble is told once."""
    trouble = None
    with suppress(KeyboardInterrupt):
        while True:
            report = ImportReport()
            try:
                with connect(target) as store:
                    pulling(store, everything=everything, report=report)
                everything, trouble = False, None
            except (Error, psycopg.Error) as error:
                if trouble != (trouble := error.detail if isinstance(error, Error) else f"{cause_of(error)}."):
                    complain(f"{trouble} Trying again every {every:g} seconds.")
            if as_json:
                _print_report(report, as_json)
            elif (total := report.total).added or total.grown or total.corrected:
                corrected = f", {total.corrected} corrected" if total.corrected else ""
                print(f"{datetime.now():%Y-%m-%d %H:%M:%S}  {total.added} added, {total.grown} grown{corrected}")
            sys.stdout.flush()
            time.sleep(every)
    raise typer.Exit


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
    for name, note in _NOTES.items():
        if count := getattr(report.total, name):
            print(f"{note}: {count}.")
