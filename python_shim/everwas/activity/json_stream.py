"""Reading JSON one value at a time, in flat memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import ijson

from everwas.client.errors import Invalid

Tokens = Iterator[tuple[str, Any]]

_DEPTH_CHANGE = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
_MOST_VALUES, _MOST_LEVELS = 2_000_000, 10_000


class _Chunks:
    """Feeds the parser, which cannot bear an error in the middle of a string, and so is told of the end instead."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._rest = stream, b""
        self.failure: Exception | None = None

    def read(self, size: int) -> bytes:
        try:
            chunk = self._rest + self._stream.read(size)
        except Exception as error:
            self.failure = error
            return b""
        # It drops what it has read only when a chunk ends between two tokens, as one mostly does after a brace.
        cut = chunk.rfind(b"}") + 1 or len(chunk)
        self._rest = chunk[cut:]
        return chunk[:cut]


@contextmanager
def tokens_of(stream: IO[bytes]) -> Iterator[Tokens]:
    # The C back ends mangle lone surrogates.
    chunks = _Chunks(stream)
    tokens = ijson.get_backend("python").basic_parse(chunks, buf_size=2**18)
    try:
        yield tokens
        # Reading on finds anything that follows the value.
        next(tokens, None)
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        if chunks.failure:
            raise chunks.failure from None
        if isinstance(error.__context__, UnicodeDecodeError):
            raise error.__context__ from None
        raise Invalid(f"The file is cut short, or is not valid JSON ({error!s:.80}).") from error
    if chunks.failure:
        raise chunks.failure


def members(tokens: Tokens) -> Iterator[tuple[str, str, Any]]:
    """An object's keys, each with the first token of its value. The caller reads the rest of the value."""
    for token, key in tokens:
        if token == "end_map":
            return
        yield key, *next(tokens)


def elements(tokens: Tokens) -> Iterator[Any]:
    for token, value in tokens:
        if token == "end_array":
            return
        yield value_of(tokens, token, value)


def value_of(tokens: Tokens, token: str, value: Any) -> Any:
    builder, depth = ijson.ObjectBuilder(), 0
    for _ in range(_MOST_VALUES):
        builder.event(token, value)
        depth += _DEPTH_CHANGE.get(token, 0)
        if depth == 0:
            return builder.value
        if depth > _MOST_LEVELS:
            break
        token, value = next(tokens)
    raise Invalid(f"The file has an item of over {_MOST_VALUES:,} values or {_MOST_LEVELS:,} levels.")
