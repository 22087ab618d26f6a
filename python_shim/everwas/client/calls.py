"""What a call is, and how its arguments travel."""

from collections.abc import Callable, Iterable, Mapping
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
_PAGE_BYTES = 8 * 2**20
_CONTENTS = ("content", "observed", "before", "after")


@dataclass(frozen=True)
class Call(Generic[T]):
    query: str
    arguments: list[Any]
    decode: Callable[[list[Row]], T]
    commits: bool = False
    needs_transaction: bool = False
    context: str | None = None
    on_notice: OnNotice | None = None
    on_warning: OnNotice | None = None
    """Without this, warnings go to `on_notice` too."""
    has_any_columns: bool = False
    """The columns are a user's. They come as text, which every type has, and each as a pair of name and value."""


@dataclass(frozen=True)
class PageCall(Generic[T]):
    """Asks for one page, whose rows have their cursor last."""

    name: str
    result: type[Any]
    make: Callable[..., T]
    arguments: Mapping[str, Any]
    cursor: str = "next"

    def whole(self) -> Call[Page[T]]:
        return select(self.name, f"{columns_of(self.result)}, {self.cursor}", self._page, **self.arguments)

    def count(self) -> Call[int]:
        arguments = {**self.arguments, "page_size": None}
        return select(self.name, "pg_catalog.count(*)", lambda rows: int(rows[0][0]), **arguments)

    def if_small(self) -> Call[Page[T] | int]:
        """The page or, if its contents would fill the memory, how many of its rows would not."""
        source, values = invocation(self.name, self.arguments)
        contents = [field.name for field in fields(self.result) if field.name in _CONTENTS]
        # The empty path unpacks a value, so that its true size shows.
        size = " + ".join(f"coalesce(pg_catalog.pg_column_size({name} #> '{{}}'), 0)" for name in contents)
        query = f"""
            SELECT {columns_of(self.result)}, {self.cursor}, row_no < total AND bytes >= {_PAGE_BYTES} FROM (
                SELECT *, {size} AS own, sum({size}) OVER so_far AS bytes,
                       row_number() OVER so_far AS row_no, count(*) OVER () AS total
                FROM {source} WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
            ) page WHERE bytes - own < {_PAGE_BYTES}"""
        return Call(
            query, values, lambda rows: len(rows) if rows and rows[-1][-1] else self._page([r[:-1] for r in rows])
        )

    def _page(self, rows: list[Row]) -> Page[T]:
        cursor = rows[-1][-1] if len(rows) == self.arguments["page_size"] else None
        return Page([self.make(*row[:-1]) for row in rows], None if cursor is None else str(cursor))


def statement(query: str) -> Call[None]:
    return Call(query, [], lambda rows: None)


def invocation(name: str, arguments: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """SQL that calls a routine by argument names. Values go as untyped text, for the server to read."""
    slots = ", ".join(f'"{argument}" => %s' for argument in arguments)
    return f"everwas.{name}({slots})", list(map(_text, arguments.values()))


def _text(value: Any) -> str | list[str] | None:
    if isinstance(value, list | tuple | set):
        return [str(element) for element in value]
    return None if value is None else str(value)


def listed(values: Iterable[Any]) -> list[Any]:
    """One text is not taken for the list of its letters."""
    return [values] if isinstance(values, str) else list(values)


def listed_if_given(values: Iterable[Any] | None) -> list[Any] | None:
    return None if values is None else listed(values)


def select(name: str, columns: str, decode: Callable[[list[Row]], T], /, **arguments: Any) -> Call[T]:
    source, values = invocation(name, arguments)
    return Call(f"SELECT {columns} FROM {source}", values, decode)


def columns_of(result: type[Any]) -> str:
    return ", ".join(field.name for field in fields(result))


def scalar(name: str, /, **arguments: Any) -> Call[T]:
    return select(name, "*", lambda rows: rows[0][0], **arguments)


def void(name: str, /, **arguments: Any) -> Call[None]:
    return select(name, "true", lambda rows: None, **arguments)


def one(name: str, result: type[T], /, **arguments: Any) -> Call[T]:
    return select(name, columns_of(result), lambda rows: result(*rows[0]), **arguments)


def many(name: str, result: type[T], /, **arguments: Any) -> Call[list[T]]:
    return select(name, columns_of(result), lambda rows: [result(*row) for row in rows], **arguments)


def paged(name: str, result: type[T], make: Callable[..., T] | None = None, /, **arguments: Any) -> PageCall[T]:
    return PageCall(name, result, make or result, arguments)


def feed(name: str, result: type[T], /, **arguments: Any) -> PageCall[T]:
    return PageCall(name, result, result, arguments, cursor="seq")


def procedure(name: str, make: Callable[..., T], /, **arguments: Any) -> Call[T]:
    source, values = invocation(name, arguments)
    # A procedure without INOUT arguments gives no row.
    commits = not arguments.get("dry_run")
    return Call(f"CALL {source}", values, lambda rows: make(*(rows[0] if rows else ())), commits=commits)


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


def if_given(**arguments: Any) -> dict[str, Any]:
    """For arguments that an earlier format lacks: without them, a store that was opened as it is still answers."""
    return {name: value for name, value in arguments.items() if value is not None and value is not False}


def filters(containing: Any, matching: str | None, referring_to: Id | None) -> dict[str, Any]:
    return {"containing": json_text(containing), "matching": matching, "referring_to": referring_to}
