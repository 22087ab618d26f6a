"""The reader for ActivityWatch's CSV files, also after a spreadsheet or pandas has saved them."""

import ast
import csv
import itertools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import IO, Any

from everwas.activity.events import PLAIN_NUMBER, identity_of, read_event
from everwas.activity.items import UNKNOWN_HOST, Event, Item, Options, Unusable
from everwas.activity.kinds import bare_bucket, kind_of
from everwas.activity.read_json import UNKNOWN_FORMAT
from everwas.client.errors import Invalid

_LINES_ABOVE_HEADER = 100
_LONGEST_CELL = 2**24
# ActivityWatch's own event ids do not last. Their column gets a name that no header has, those being in lower case.
_EVENT_ID = "EVENT ID"
_NOT_DATA = (_EVENT_ID, "timestamp", "duration", "")
_PANDAS_INDEX = re.compile(r"unnamed: \d+(\.\d+)?")
_NAMED_FILE = re.compile(r"aw-events-export-(.+?)-\d{4}-\d\d-\d\d.*\.csv(\.gz)?", re.IGNORECASE)
_LONGEST_DICT = 2**20
_GROUPED = {mark: re.compile(rf"[+-]?[1-9][0-9]{{0,2}}(\{mark}[0-9]{{3}})+(?![0-9])") for mark in ".,"}


class _Ambiguous(ValueError):
    pass


def activitywatch_events(text: IO[str], file_name: str, options: Options) -> Iterator[Item]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    header_line, delimiter, is_spaced, header = _find_header(text)
    rows = _rows(text, header, header_line, delimiter, is_spaced)
    first = list(itertools.islice(rows, 1))
    cells = dict.fromkeys(header, "") | dict(zip(header, first[0][1] if first else [], strict=False))
    written = {name: cell for name, cell in cells.items() if name not in _NOT_DATA}

    named = _NAMED_FILE.fullmatch(file_name)
    columns = [name.lower() for name in _unpacked(written)]
    bucket = bare_bucket("csv", columns, options._replace(bucket=options.bucket or (named[1] if named else None)))
    former = bare_bucket("csv", list(written), options).name, options.host or UNKNOWN_HOST
    yield replace(bucket, former=former)

    layout = _Layout(header, delimiter, kind_of(bucket.type).fields)
    for where, row in itertools.chain(first, rows):
        yield layout.event(where, row)


def _unpacked(data: dict[str, Any]) -> dict[str, Any]:
    """Data without what pandas adds: its index, the prefix of json_normalize, and a dict in one cell."""
    members = {name.removeprefix("data."): cell for name, cell in data.items() if not _PANDAS_INDEX.fullmatch(name)}
    cell = members.get("data")
    if isinstance(cell, str) and cell.startswith("{") and len(cell) < _LONGEST_DICT:
        with suppress(ValueError, SyntaxError, TypeError, ArithmeticError, RecursionError, MemoryError):
            return {name: value for name, value in members.items() if name != "data"} | _dict(cell)
    return members


def _dict(cell: str) -> dict[str, Any]:
    """An object as JSON or Python writes it."""
    if not re.match(r'\{\s*"', cell):
        cell = json.dumps(ast.literal_eval(cell))
    return dict(json.loads(cell, parse_float=Decimal, parse_constant=str))


def _rows(
    text: IO[str], header: list[str], header_line: int, delimiter: str, is_spaced: bool
) -> Iterator[tuple[str, list[str]]]:
    rows = csv.reader(text, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    line = header_line + 1
    try:
        for row in rows:
            if any(cell.strip() for cell in row) and _names(row) != header:
                yield f"line {line}", row
            line = header_line + rows.line_num + 1
    except csv.Error as error:
        raise Invalid(f"The file is cut short, or has a stray quote, from line {line} ({error}).") from error


def _names(row: list[str]) -> list[str]:
    names = [cell.strip().lower() for cell in row]
    # An id column after the timestamp is part of the data.
    if "timestamp" in names and "id" in names[: names.index("timestamp")]:
        names[names.index("id")] = _EVENT_ID
    return names


def _find_header(text: IO[str]) -> tuple[int, str, bool, list[str]]:
    """The header's line number, its delimiter, whether spaces follow that, and its names."""
    for number in range(1, _LINES_ABOVE_HEADER + 1):
        line = text.readline(65536)
        for delimiter in ",;\t|":
            header = _names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            if "timestamp" in header and "duration" in header:
                for name, repeats in itertools.groupby(sorted(filter(None, header))):
                    if len(list(repeats)) > 1:
                        raise Invalid(f"Line {number} names the column {name!r:.60} twice; rename or remove one.")
                return number, delimiter, f"{delimiter} " in line, header
    raise Invalid(UNKNOWN_FORMAT)


class _Layout:
    def __init__(self, header: list[str], delimiter: str, fields: dict[str, str]) -> None:
        spelling = {name.lower(): name for name in fields}
        self._header = [spelling.get(name, name) for name in header]
        # pandas leaves the column of its index without a name.
        self._header[0] = self._header[0] or _EVENT_ID
        self._is_of_pandas = any(name.startswith(("data", "unnamed")) for name in header)
        self._width = max(place for place, name in enumerate(header, start=1) if name)
        self._delimiter = delimiter
        self._fields = fields
        self._has_decimal_commas = False

    def event(self, where: str, row: list[str]) -> Event | Unusable:
        if len(row) < self._width:
            return Unusable(where, f"The row has {len(row)} of {self._width} cells; the file may be cut short.")
        cells = {}
        for name, cell in itertools.zip_longest(self._header, row, fillvalue=""):
            if name:
                cells[name] = cell
            elif cell.strip():
                return Unusable(where, "The row has a cell under no column name; a quote may be missing.")
        try:
            data = {
                name: self._typed(cell, self._fields.get(name))
                for name, cell in cells.items()
                # An empty cell is empty text where the field is text, and otherwise no value.
                if name not in _NOT_DATA and (cell or self._fields.get(name) == "string")
            }
            duration = self._typed(cells["duration"], "number")
            event = read_event(
                where, cells["timestamp"], duration, self._unpacked(data) if self._is_of_pandas else data
            )
            if self._is_of_pandas and isinstance(event, Event):
                return event._replace(former_identity=identity_of(data).encode())
            return event
        except _Ambiguous as error:
            return Unusable(where, f"The number {error} could have a decimal or a thousands mark; write it as 1234.5.")

    def _unpacked(self, data: dict[str, Any]) -> dict[str, Any]:
        spelling = {name.lower(): name for name in self._fields}
        members = {spelling.get(name, name): cell for name, cell in _unpacked(data).items()}
        return {
            n: self._typed(cell, self._fields.get(n)) if isinstance(cell, str) else cell for n, cell in members.items()
        }

    def _typed(self, cell: str, type_name: str | None) -> Any:
        """A cell as its field's type, or as it is if it is not of that type."""
        if type_name == "boolean":
            return {"true": True, "false": False}.get(cell.strip().lower(), cell)
        if type_name == "number":
            number = self._plain_number(cell.strip())
            return Decimal(number) if PLAIN_NUMBER.fullmatch(number) else cell
        return cell

    def _plain_number(self, text: str) -> str:
        if "," not in text:
            if self._has_decimal_commas and _GROUPED["."].fullmatch(text):
                raise _Ambiguous(text)
            return text
        self._has_decimal_commas |= self._delimiter == ";" and text.rfind(",") > text.rfind(".")
        if "." in text:
            thousands = min(".,", key=text.index)
            return text.replace(thousands, "").replace(",", ".") if _GROUPED[thousands].match(text) else text
        # Spreadsheets separate by semicolons exactly where the comma is the decimal mark.
        if self._delimiter != ";" and _GROUPED[","].fullmatch(text):
            raise _Ambiguous(text)
        return text.replace(",", ".")
