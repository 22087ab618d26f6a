"""`everwas restore`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Annotated

import typer

from everwas.activity.files import READ_ERRORS, export_lines, open_bytes, unreadable
from everwas.cli import options as o
from everwas.cli.output import counted, print_result, working
from everwas.cli.refreshing import refresh_reports
from everwas.cli.waiting import writing


def restore(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="An export; - is standard input.")],
    as_json: o.AsJson = False,
) -> None:
    """Load an export into an empty store, all or nothing."""

    def lines(say: Callable[[str], None]) -> Iterator[str]:
        try:
            with ExitStack() as stack:
                yield from counted(export_lines(open_bytes(stack, file)[1]), say, "Read")
        except READ_ERRORS as error:
            problem = unreadable(error)
            raise type(problem)(f"{file}: {problem.detail} Nothing was loaded.") from error
        say("Loading and checking")

    with writing(context.obj) as store:
        with working("Restoring") as say:
            counts = store.restore(lines(say))
        refresh_reports(store)
        store.trim_log()
    sentence = "Restored {version} versions, {deletion} deletions and {retirement} retirements.".format(**counts)
    if "history" in counts:
        sentence += f" Tables whose history is restored: {counts['history']}. Run everwas track to continue it."
    print_result(counts, as_json, sentence)
