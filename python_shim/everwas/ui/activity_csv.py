"""Reports and search results as the rows of a CSV file, for the command line and the web page alike."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta, tzinfo

from everwas.client.activity_results import ActivityTotal, FoundActivity
from everwas.ui.spreadsheet import csv_lines

# By a row's start and key.
Notes = Mapping[tuple[datetime, str | None], list[str]]


def hours_and_seconds(length: timedelta) -> list[float]:
    return [round(length / timedelta(hours=1), 4), length.total_seconds()]


def totals_csv(
    rows: Iterable[ActivityTotal], key_name: str | None, zone: tzinfo, notes: Notes | None = None
) -> Iterator[str]:
    def cells(row: ActivityTotal) -> list[object]:
        start = row.bucket_start and row.bucket_start.astimezone(zone).replace(tzinfo=None)
        key = [row.key] if key_name else []
        noted = [] if notes is None else ["; ".join(notes.get((row.bucket_start, row.key), []))]
        return [start, *key, *hours_and_seconds(row.covered), *noted]

    headers = ["start", *([key_name] if key_name else []), "hours", "seconds", *([] if notes is None else ["notes"])]
    return csv_lines(headers, map(cells, rows))


def found_csv(rows: Iterable[FoundActivity], zone: tzinfo) -> Iterator[str]:
    def cells(row: FoundActivity) -> list[object]:
        start = row.start_at.astimezone(zone).replace(tzinfo=None)
        return [
            start,
            row.duration.total_seconds(),
            row.device,
            row.content.get("app"),
            text_of(row),
            row.content.get("url"),
        ]

    return csv_lines(["start", "seconds", "device", "app", "title", "url"], map(cells, rows))


def text_of(row: FoundActivity) -> str:
    """What names an event best."""
    texts = [row.content.get(name) for name in ("title", "label", "file", "status")]
    return next((text for text in texts if isinstance(text, str) and text), "")
