"""The readers for files of versions."""

from collections.abc import Iterator
from typing import IO, Any

import orjson

from everwas.activity.items import Item, Unusable, VersionText
from everwas.activity.json_stream import elements, tokens_of
from everwas.client import exact_json
from everwas.client.errors import Invalid


def version_lines(stream: IO[bytes]) -> Iterator[Item]:
    for number, line in enumerate(stream, start=1):
        if line.isspace():
            continue
        where = f"line {number}"
        try:
            # Only a check. The line itself is sent, so that its numbers stay exact.
            orjson.loads(line)
        except orjson.JSONDecodeError:
            yield _unusual_line(where, line)
        else:
            yield VersionText(where, line)


def _unusual_line(where: str, line: bytes) -> Item:
    """orjson also refuses some lines that are JSON, such as those with a huge number."""
    try:
        return _version(where, exact_json.loads(line.decode()))
    except UnicodeDecodeError:
        return Unusable(where, "The line is not UTF-8 text.")
    except (ValueError, ArithmeticError, RecursionError):
        return Unusable(where, "The line is not one JSON value; it may be cut short.")


def version_array(stream: IO[bytes]) -> Iterator[Item]:
    with tokens_of(stream) as tokens:
        next(tokens)
        for number, value in enumerate(elements(tokens), start=1):
            yield _version(f"item {number}", value)


def _version(where: str, value: Any) -> Item:
    try:
        return VersionText(where, exact_json.dumps(value))
    except Invalid as error:
        return Unusable(where, error.detail)
