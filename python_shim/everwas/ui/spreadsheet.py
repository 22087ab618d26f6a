"""CSV that a spreadsheet shows, and never runs."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

# Some spreadsheets skip white space first, or fold these characters' wide forms.
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")


def csv_lines(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    for row in chain([headers], rows):
        line = io.StringIO()
        csv.writer(line).writerow(
            f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row
        )
        yield line.getvalue()
