"""The routines that the model knows."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

ROUTINES = {}


@dataclass(frozen=True)
class Routine:
    apply: Callable
    some_arguments: Callable
    weights: dict
    is_unordered: bool
    may_idle: bool

    @property
    def is_procedure(self):
        return inspect.isgeneratorfunction(self.apply)


def routine(some_arguments, is_unordered=False, may_idle=False, **weights):
    """Registers the model of the store's routine of the same name.

    It takes the model and the routine's arguments, changes the model, and returns the result or raises Rejected.
    A procedure is a generator, with `model = yield` where it commits and others may write.

    `some_arguments` takes a Writer. Lists and dicts are sent as jsonb, and tuples as arrays.
    `weights` says how often to call it under each topic; calls of one topic run beside each other.
    With `is_unordered`, the rows of one call may come in any order in the feed, and may count as several calls.
    With `may_idle`, the manual says that a call which changes nothing waits for no one, so it holds no lock either.
    """

    def register(apply):
        ROUTINES[apply.__name__] = Routine(apply, some_arguments, weights, is_unordered, may_idle)
        return apply

    return register


class Call:
    def __init__(self, routine_name, /, **arguments):
        self.name, self.routine, self.arguments = routine_name, ROUTINES[routine_name], arguments

    def __repr__(self):
        return f"Call({self.name!r}{''.join(f', {name}={value!r}' for name, value in self.arguments.items())})"
