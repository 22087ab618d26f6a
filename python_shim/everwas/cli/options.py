"""Arguments and options that several commands share."""

from collections import Counter
from typing import Annotated, Any
from uuid import UUID

import typer
from typer.core import TyperCommand

from everwas import Store, Version
from everwas.client import exact_json


def _json(text: str) -> Any:
    try:
        value = exact_json.loads(text)
    except (ValueError, ArithmeticError, RecursionError):
        value = None
    # null would mean no filter at all, which for forget is everything.
    if not isinstance(value, dict):
        raise typer.BadParameter("""it must be a JSON object, such as '{"app": "Firefox"}'""")
    return value


class CommandWithoutRepeats(TyperCommand):
    """The parser keeps only the last of an option's values, so a second filter would widen what is forgotten."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for parameter, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not getattr(parameter, "is_flag", False):
                raise typer.BadParameter("it can be given only once", ctx, param_hint=parameter.opts[0])
        return super().parse_args(ctx, args)


def json_option(help: str) -> Any:
    return typer.Option(parser=_json, metavar="JSON", help=help)


_TIMES = "today, yesterday, 2026-10-06, '2026-10-06 14:00', or a time with an offset"

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON Lines, for programs.")]
AnyId = Annotated[UUID, typer.Argument(metavar="ID", help="An entity id or a version id.")]
From = Annotated[str, typer.Argument(metavar="FROM", help=f"{_TIMES}; or all. A day alone means that day.")]
To = Annotated[str | None, typer.Argument(metavar="TO", help="The end, which is not included.")]
TimeZone = Annotated[
    str | None, typer.Option(help="An IANA zone for typed and printed times. By default this machine's.")
]
AsOf = Annotated[str | None, typer.Option(metavar="TIME", help="Answer from what the store held at that time.")]
TypeName = Annotated[str, typer.Argument(metavar="TYPE", help="A type's resource name.")]
OfType = Annotated[str | None, typer.Option("--type", help="Only this type, by its resource name.")]
Containing = Annotated[Any, json_option("Only content that contains this JSON.")]
Matching = Annotated[
    str | None, typer.Option(metavar="JSONPATH", help="Only content that matches this predicate, such as '$.n > 1'.")
]
ReferringTo = Annotated[UUID | None, typer.Option(help="Only content that refers to this entity.")]
Observer = Annotated[UUID | None, typer.Option(help="Only what this entity observed.")]
Limit = Annotated[int | None, typer.Option(min=1, max=10**18, metavar="N", help="Stop after this many rows.")]
BatchSize = Annotated[int | None, typer.Option(help="Rows for each transaction; 1000 by default.")]


def find_version(store: Store, any_id: UUID) -> Version:
    """An entity's current version, or the version with that id."""
    return store.get_entity(any_id) if store.entity_id_of(any_id) == any_id else store.get_version(any_id)
