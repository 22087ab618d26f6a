"""Arguments and options that several commands share."""

import json
import os
from collections import Counter
from datetime import time
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

import typer
from typer.core import TyperCommand, TyperGroup

from everwas import Invalid, NotFound
from everwas.client import exact_json
from everwas.client.calls import PAGE_SIZE
from everwas.embedded.server import Server
from everwas.target import resolve

# The commands that have a use in a new store, or that need none.
_STARTING = {"demo", "migrate", "psql", "server", "import", "restore", "add"}
_STARTING |= {"category add", "category import", "active add", "private add"}


def require_store(target: str | None, *, even_by_default: bool = False) -> None:
    """A mistyped folder would otherwise become a new store, and look like one that has lost its data."""
    is_named = target is not None or bool(os.environ.get("EVERWAS_DB"))
    if (is_named or even_by_default) and isinstance(place := resolve(target), Path) and not Server(place).exists():
        raise NotFound(f"There is no store in {place}. Check --db and $EVERWAS_DB, or make one with everwas migrate.")


def _json(text: str, may_be_array: bool, advice: str) -> Any:
    def refuse_repeats(members: list[tuple[str, Any]]) -> None:
        # Only the last would count, which widens a filter.
        if len(members) > len(dict(members)):
            raise typer.BadParameter(f"it names a member twice{advice}")

    try:
        json.loads(text, object_pairs_hook=refuse_repeats, parse_int=str)
        value = exact_json.loads(text)
    except (ValueError, ArithmeticError, RecursionError):
        value = None
    # null would mean no filter at all, which for forget is everything.
    if not isinstance(value, dict | list if may_be_array else dict):
        raise typer.BadParameter("""it must be a JSON object, such as '{"app": "Firefox"}'""")
    return value


def _time_of_day(text: str) -> time:
    try:
        return time.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter("it must be a time of day, such as 04:00") from None


def _with_bare_flags(parameters: list[Any]) -> list[Any]:
    """Some releases of typer show a flag as if it took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


class CommandWithoutRepeats(TyperCommand):
    """The parser keeps only the last of an option's values, so a second filter would widen what is forgotten."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for parameter, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not (getattr(parameter, "is_flag", False) or parameter.multiple):
                raise typer.BadParameter("it can be given only once", ctx, param_hint=parameter.opts[0])
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        is_nested = ctx.parent.parent is not None
        if (f"{ctx.parent.info_name} {self.name}" if is_nested else self.name) not in _STARTING:
            require_store(ctx.obj)
        return super().invoke(ctx)


def group(help: str, *, runs_bare: bool = False) -> typer.Typer:
    """A command that has commands of its own."""
    return typer.Typer(cls=Group, no_args_is_help=not runs_bare, help=help)


def _positive(text: str) -> float:
    if not 0 < float(text) <= 10**6:
        raise typer.BadParameter("it must be above 0, and at most 1000000")
    return float(text)


def seconds_option(help: str) -> Any:
    return typer.Option(parser=_positive, metavar="SECONDS", help=help)


def json_option(help: str, advice: str = "; for either of two values, use --matching", *names: str) -> Any:
    return typer.Option(*names, parser=lambda text: _json(text, False, advice), metavar="JSON", help=help)


def json_argument(metavar: str, help: str, may_be_array: bool = False) -> Any:
    def json(text: str) -> Any:
        return _json(text, may_be_array, advice="")

    return typer.Argument(parser=json, metavar=metavar, help=help)


_TIMES = "today, yesterday, this-week, last-month, 2026, 2026-10, 2026-W41, 2026-10-06, '2026-10-06 14:00'"

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON Lines, for programs.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV, for spreadsheets.")]
AnyId = Annotated[UUID, typer.Argument(metavar="ID", help="An entity id or a version id.")]
From = Annotated[str, typer.Argument(metavar="FROM", help=f"{_TIMES}; or all. A period alone means just that period.")]
To = Annotated[str | None, typer.Argument(metavar="TO", help="The end, which is not included.")]
StretchFrom = Annotated[
    str, typer.Argument(metavar="FROM", help="A local time: 14:00 today, 'monday 14:00' or '2026-10-06 14:00'.")
]
StretchTo = Annotated[str, typer.Argument(metavar="TO", help="A time alone is the next after FROM, within 16 hours.")]
MatchCase = Annotated[bool, typer.Option("--match-case", help="Tell upper case from lower.")]
TimeZone = Annotated[
    str | None, typer.Option(help="An IANA zone for typed and printed times. By default this machine's.")
]
AsOf = Annotated[str | None, typer.Option(metavar="TIME", help="Answer from what the store held at that time.")]
TypeName = Annotated[str, typer.Argument(metavar="TYPE", help="A type's resource name.")]
Table = Annotated[
    str | None, typer.Argument(metavar="TABLE", help="A table's name as SQL spells it, such as shop.orders.")
]
OfTable = Annotated[str | None, typer.Option("--table", metavar="TABLE", help="Only this tracked table.")]
OfHistory = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="Only the history of this name, as of a dropped table.")
]
Fill = Annotated[
    Any, json_option("""Values that a deleted row needs and its history lacks: '{"users": {"password": "!"}}'.""", "")
]
OfType = Annotated[str | None, typer.Option("--type", help="Only this type, by its resource name.")]
Containing = Annotated[Any, json_option("Only content that contains this JSON.")]
Matching = Annotated[
    str | None, typer.Option(metavar="JSONPATH", help="Only content that matches this predicate, such as '$.n > 1'.")
]
ReferringTo = Annotated[UUID | None, typer.Option(help="Only content that refers to this entity.")]
Observer = Annotated[str | None, typer.Option(metavar="ID|DEVICE", help="Only what this entity or device observed.")]
Device = Annotated[str | None, typer.Option(help="Only this device.")]
DayStart = Annotated[
    time, typer.Option(parser=_time_of_day, metavar="HH:MM", help="The local time at which a day begins.")
]
MIDNIGHT: Any = "00:00"
GroupBy = Annotated[str | None, typer.Option("--by", metavar="POINTER", help="Group by this field, such as /app.")]
Descending = Annotated[bool, typer.Option("--descending", help="In reverse order.")]
Top = Annotated[int, typer.Option(min=1, help="Draw only this many keys.")]
Limit = Annotated[int | None, typer.Option(min=1, max=10**18, metavar="N", help="Stop after this many rows.")]
BatchSize = Annotated[int | None, typer.Option(help="Rows for each transaction; 1000 by default.")]


def refuse_both(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise Invalid("Give either --json or --csv.")


def page_size(limit: int | None) -> int:
    return min(limit or PAGE_SIZE, PAGE_SIZE)
