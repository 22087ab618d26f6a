"""Pairs that differ only by Async or async_, so that one source can serve both clients."""

from asyncio import Lock as AsyncLock
from asyncio import sleep as async_sleep
from asyncio import to_thread as async_call
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from operator import call
from threading import Lock
from time import sleep

__all__ = [
    "AsyncLock",
    "Lock",
    "async_call",
    "async_call_early",
    "async_each",
    "async_sleep",
    "call",
    "call_early",
    "each",
    "sleep",
]


def call_early(check: Callable[[], object]) -> None:
    """Make a check in a constructor, which the object's first use would otherwise make."""
    check()


def async_call_early(check: Callable[[], object]) -> None:
    """A constructor cannot await, so the check is left to the first use."""


def each(lines: Iterable[str]) -> Iterator[str]:
    return iter(lines)


async def async_each(lines: Iterable[str] | AsyncIterable[str]) -> AsyncIterator[str]:
    if isinstance(lines, AsyncIterable):
        async for line in lines:
            yield line
    else:
        for line in lines:
            yield line
