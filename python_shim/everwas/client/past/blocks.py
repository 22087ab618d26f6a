"""Which `everwas.as_of` block this thread or task is in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from everwas.client.errors import Invalid

_numbers = count()


class Token(NamedTuple):
    """Marks the objects that one block has loaded."""

    block_no: int


@dataclass
class PastBlock:
    moment: str
    token: Token
    endings: dict[Any, Callable[[], None]] = field(default_factory=dict)
    is_over: bool = False


_blocks: ContextVar[tuple[PastBlock, ...]] = ContextVar("everwas_as_of", default=())


def current_block() -> PastBlock | None:
    # A task that was started in a block has a copy of it, and may outlive it.
    for block in reversed(_blocks.get()):
        if not block.is_over:
            return block
    return None


@contextmanager
def _within(blocks: tuple[PastBlock, ...]) -> Iterator[None]:
    outer = _blocks.get()
    _blocks.set(blocks)
    try:
        yield
    finally:
        # Not by a token: a web framework may leave the block in another copy of the context than it entered.
        _blocks.set(outer)


@contextmanager
def at(moment: str) -> Iterator[None]:
    block = PastBlock(moment, Token(next(_numbers)))
    try:
        with _within((*_blocks.get(), block)):
            yield
    finally:
        block.is_over = True
        while block.endings:
            block.endings.popitem()[1]()


@contextmanager
def returning_to(token: Any) -> Iterator[None]:
    """Act as in the outer block that has this token, or as outside all blocks if none has it."""
    with _within(tuple(block for block in _blocks.get() if block.token == token)):
        yield


def refusal(what: str) -> Invalid:
    return Invalid(f"Inside everwas.as_of a program can only read the past, so {what} is refused; end the block first.")


def refuse_write() -> None:
    if current_block():
        raise refusal("a write")
