"""`everwas scrub`."""

import typer

from everwas.cli import options as o
from everwas.cli.output import print_result, working
from everwas.embedded.scrub import scrub as scrub_files


def scrub(context: typer.Context, as_json: o.AsJson = False) -> None:
    """Clear what was deleted, redacted, hidden or retired from the store's files."""
    with working("Scrubbing"):
        is_log_replaced = scrub_files(context.obj)
    sentence = (
        "The store's folder now holds nothing that was deleted. Exports and backups that you made before still do."
        if is_log_replaced
        else "The tables now hold nothing that was deleted. It remains in the server's write-ahead log until that is "
        "reused, in its archives, standbys and backups, and perhaps in its log files."
    )
    print_result({"isLogReplaced": is_log_replaced}, as_json, sentence)
