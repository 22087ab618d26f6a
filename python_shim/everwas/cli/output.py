"""Printing for people and for programs. Stored text is shown, and never obeyed."""

import dataclasses
import itertools
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, TypeVar

import orjson
from psycopg.types.range import Range
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from everwas.client.exact_json import json_text as json_text

T = TypeVar("T")

# Control characters, line separators, and the marks that reorder text.
_OBEYED = re.compile("[\0-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ROWS_FOR_WIDTHS, _CHARACTERS_FOR_WIDTHS = 200, 10**6
_NARROWEST_LAST_COLUMN = 30
_EIGHTHS = " ▏▎▍▌▋▊▉"


def visible(text: str) -> str:
    """Text with those characters as escapes. Inside JSON strings, that keeps the value."""
    return _OBEYED.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def complain(message: str) -> None:
    print(f"everwas: {visible(message)}", file=sys.stderr)


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def fitted(text: str, width: int) -> str:
    """Text of exactly this many terminal cells."""
    return set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def bar(share: float, room: int) -> str:
    whole, part = divmod(round(8 * room * share), 8)
    return f"{'█' * whole}{_EIGHTHS[part]}".rstrip()


def as_plain(value: Any) -> Any:
    """A result as JSON values, with camelCase names. Content stays as it is."""
    if dataclasses.is_dataclass(value):
        return {
            re.sub("_(.)", lambda found: found[1].upper(), field.name): as_plain(getattr(value, field.name))
            for field in dataclasses.fields(value)
        }
    if isinstance(value, tuple):
        return [as_plain(element) for element in value]
    if isinstance(value, datetime):
        return re.sub(r"(\.\d*?)0+Z", r"\1Z", value.isoformat().replace("+00:00", "Z"))
    if isinstance(value, timedelta):
        return orjson.Fragment(f"{Decimal(value // timedelta(microseconds=1)).scaleb(-6).normalize():f}")
    if isinstance(value, Range):
        return {"start": as_plain(value.lower), "end": as_plain(value.upper)}
    return value


def print_json(value: Any) -> None:
    print_json_text(json_text(as_plain(value)))


def print_json_text(text: str) -> None:
    """In UTF-8, whatever the locale."""
    sys.stdout.buffer.writelines(f"{visible(line)}\n".encode() for line in text.split("\n"))


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(visible(line))


def shortened(value: Any, most: int = 60) -> str:
    """The start of a value's JSON."""
    text = json_text(value)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def print_csv(lines: Iterable[str]) -> None:
    is_shown = sys.stdout.isatty()
    for line in lines:
        sys.stdout.buffer.write((f"{visible(line.rstrip())}\n" if is_shown else line).encode())


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], rows_for_widths: int = _ROWS_FOR_WIDTHS
) -> None:
    """Print rows as they come. On a narrow terminal the last column gets a line of its own."""
    cells = ([visible("" if cell is None else str(cell)) for cell in row] for row in rows)
    first, size = [list(headers)], 0
    for row in cells:
        first.append(row)
        size += sum(map(len, row))
        if len(first) > rows_for_widths or size > _CHARACTERS_FOR_WIDTHS:
            break
    if len(first) == 1:
        print("Nothing found.")
        return
    *widths, last_width = (max(map(cell_len, column)) for column in zip(*first, strict=True))
    room = terminal_width() - sum(widths) - 2 * len(widths)
    gap = "\n    " if sys.stdout.isatty() and room < min(last_width, _NARROWEST_LAST_COLUMN) else "  "
    for *leading, last in itertools.chain(first, cells):
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(leading, widths, strict=True))
        print(f"{'  '.join(padded)}{gap}{last}".rstrip())


def print_results(
    results: Iterable[T],
    as_json: bool,
    headers: Sequence[str],
    row_of: Callable[[T], Sequence[object]],
    rows_for_widths: int = _ROWS_FOR_WIDTHS,
) -> None:
    if as_json:
        for result in results:
            print_json(result)
    else:
        print_table(headers, map(row_of, results), rows_for_widths)


def print_result(result: Any, as_json: bool, sentence: str) -> None:
    if as_json:
        print_json(result)
    else:
        print(visible(sentence))


def progress_display(*columns: Any) -> Progress:
    """Shown on standard error, and only on a terminal."""
    return Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        *columns,
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )


@contextmanager
def working(description: str) -> Iterator[Callable[[str], None]]:
    """Show that a long run goes on, and yield a function that changes what it says."""
    with progress_display() as progress:
        task = progress.add_task(visible(description))
        yield lambda text: progress.update(task, description=visible(text))


def counted(lines: Iterable[str], say: Callable[[str], None], verb: str) -> Iterator[str]:
    for count, line in enumerate(lines, start=1):
        if count % 10_000 == 0:
            say(f"{verb} {count:,} records")
        yield line
