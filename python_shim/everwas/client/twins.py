"""Pairs that differ only by Async or async_, so that one source can serve both clients."""

from asyncio import Lock as AsyncLock
from asyncio import Task, current_task
from asyncio import sleep as async_sleep
from asyncio import to_thread as async_call
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from operator import call
from threading import Lock, RLock
from time import sleep
from typing import Any

__all__ = [
    "AsyncLock",
    "AsyncRLock",
    "Lock",
    "RLock",
    "async_call",
    "async_call_early",
    "async_each",
    "async_sleep",
    "call",
    "call_early",
    "each",
    "sleep",
]


class AsyncRLock:
    """A lock that its own task can take again."""

    def __init__(self) -> None:
        self._lock, self._depth = AsyncLock(), 0
        self._holder: Task[Any] | None = None

    async def __aenter__(self) -> None:
        if not self._depth or self._holder is not current_task():
            await self._lock.acquire()
            self._holder = current_task()
        self._depth += 1

    async def __aexit__(self, *exception: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._holder = None
            self._lock.release()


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
