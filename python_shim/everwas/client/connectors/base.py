"""What a store needs of a framework: the psycopg connection, and so the transaction, behind its own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from typing import Any, TypeVar

import psycopg

from everwas.client.errors import Invalid

Driver = TypeVar("Driver", psycopg.Connection[Any], psycopg.AsyncConnection[Any])


class Connector(ABC):
    holds_writes_back = False

    @abstractmethod
    def own(self) -> Any:
        """The framework's object for this thread or task. What the store was given may only stand for it."""

    def driver(self) -> AbstractContextManager[psycopg.Connection[Any]]:
        """The framework does not see the store's calls, so this tells it when one has lost the connection."""
        raise needs_psycopg(self.own())

    def async_driver(self) -> AbstractAsyncContextManager[psycopg.AsyncConnection[Any]]:
        raise needs_psycopg(self.own())

    def flush(self) -> None:  # noqa: B027
        """Send what the ORM holds back, so that its rows are locked before the store, as the code reads."""

    async def async_flush(self) -> None:  # noqa: B027
        """The same, for an asynchronous session."""

    def role(self) -> str | None:
        """The role that the framework takes after it connects."""
        return None


@contextmanager
def driver_errors() -> Iterator[None]:
    """Unwrap a failure to connect, so that it becomes `Unavailable` as on any other connection."""
    try:
        yield
    except Exception as error:
        if isinstance(error.__cause__, psycopg.OperationalError):
            raise error.__cause__ from None
        raise


def checked(connection: Any, wanted: type[Driver]) -> Driver:
    if not isinstance(connection, wanted):
        raise needs_psycopg(connection)
    return connection


def needs_psycopg(given: Any) -> Invalid:
    return Invalid(
        f"Everwas needs psycopg 3, and got {type(given).__module__}.{type(given).__name__}. Give Store a psycopg "
        "connection or pool, a SQLAlchemy Session or Connection (postgresql+psycopg://), or Django's connection; "
        "give AsyncStore the asynchronous ones."
    )
