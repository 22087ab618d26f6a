"""What a call is, and how its arguments travel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any, Generic, Literal, TypeVar
from uuid import UUID

from everwas.client import exact_json
from everwas.client.errors import Invalid
from everwas.client.results import Page

T = TypeVar("T")
Row = tuple[Any, ...]
Id = UUID | str
Moment = datetime | Literal["-infinity", "infinity"]
OnNotice = Callable[[str], None]

PAGE_SIZE = 1000


@dataclass(frozen=True)
class Call(Generic[T]):
    query: str
    arguments: list[Any]
    decode: Callable[[list[Row]], T]
    commits: bool = False
    on_notice: OnNotice | None = None
    on_warning: OnNotice | None = None
    """Without this, warnings go to `on_notice` too."""


def invocation(name: str, arguments: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """SQL that calls a routine by argument names. Values go as untyped text, for the server to read."""
    slots = ", ".join(f"{argument} => %s" for argument in arguments)
    return f"everwas.{name}({slots})", [None if value is None else str(value) for value in arguments.values()]


def select(name: str, columns: str, decode: Callable[[list[Row]], T], /, **arguments: Any) -> Call[T]:
    source, values = invocation(name, arguments)
    return Call(f"SELECT {columns} FROM {source}", values, decode)


def columns_of(result: type[Any]) -> str:
    return ", ".join(field.name for field in fields(result))


def scalar(name: str, /, **arguments: Any) -> Call[T]:
    return select(name, "*", lambda rows: rows[0][0], **arguments)


def one(name: str, result: type[T], /, **arguments: Any) -> Call[T]:
    return select(name, columns_of(result), lambda rows: result(*rows[0]), **arguments)


def many(name: str, result: type[T], /, **arguments: Any) -> Call[list[T]]:
    return select(name, columns_of(result), lambda rows: [result(*row) for row in rows], **arguments)


def paged(name: str, result: type[T], make: Callable[..., T] | None = None, /, **arguments: Any) -> Call[Page[T]]:
    def decode(rows: list[Row]) -> Page[T]:
        return Page([(make or result)(*row[:-1]) for row in rows], rows[-1][-1] if rows else None)

    return select(name, f"{columns_of(result)}, next", decode, **arguments)


def feed(name: str, result: type[T], page_size: int, after: int | str) -> Call[Page[T]]:
    """A page of the change feed, whose cursor is its first column."""

    def decode(rows: list[Row]) -> Page[T]:
        return Page([result(*row) for row in rows], str(rows[-1][0]) if len(rows) == page_size else None)

    return select(name, columns_of(result), decode, after=after, page_size=page_size)


def procedure(name: str, make: Callable[..., T], /, **arguments: Any) -> Call[T]:
    source, values = invocation(name, arguments)
    return Call(f"CALL {source}", values, lambda rows: make(*rows[0]), commits=not arguments.get("dry_run"))


def interval(value: timedelta | None) -> str | None:
    return None if value is None else f"{value // timedelta(microseconds=1)} microseconds"


def moment(value: Moment | None) -> str | None:
    if isinstance(value, datetime):
        return exact_json.time_text(value)
    if value in (None, "-infinity", "infinity"):
        return value
    raise Invalid('A time must be a datetime with a time zone, "-infinity" or "infinity".')


def json_text(value: Any) -> str | None:
    return None if value is None else exact_json.dumps(value).decode()


def filters(containing: Any, matching: str | None, referring_to: Id | None) -> dict[str, Any]:
    return {"containing": json_text(containing), "matching": matching, "referring_to": referring_to}
