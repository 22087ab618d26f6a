"""Something that holds for a stretch of a program: in `with`, in `async with`, or during each call of a function."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any, TypeVar, cast

from everwas.client.errors import Invalid

Function = TypeVar("Function", bound=Callable[..., Any])


class Block:
    def __init__(self, make: Callable[[], AbstractContextManager[None]]) -> None:
        self._make = make
        self._entered: AbstractContextManager[None] | None = None

    def __enter__(self) -> None:
        # Two threads or tasks would each end the other's block.
        if self._entered:
            raise Invalid("This block is open already; make a new one for each `with`.")
        entered = self._make()
        entered.__enter__()
        self._entered = entered

    def __exit__(self, *exception: Any) -> None:
        entered, self._entered = self._entered, None
        if entered:
            entered.__exit__(*exception)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *exception: Any) -> None:
        self.__exit__(*exception)

    def __call__(self, function: Function) -> Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise Invalid("A generator's body runs after its call has ended; put a `with` block inside it instead.")

        async def awaited(pending: Any) -> Any:
            with self._make():
                return await pending

        @wraps(function)
        async def asynchronous(*arguments: Any, **options: Any) -> Any:
            with self._make():
                return await function(*arguments, **options)

        @wraps(function)
        def plain(*arguments: Any, **options: Any) -> Any:
            with self._make():
                result = function(*arguments, **options)
            # Another decorator may hide an `async def`, as Django's `as_view` does.
            return awaited(result) if inspect.iscoroutine(result) else result

        return cast(Function, asynchronous if inspect.iscoroutinefunction(function) else plain)
