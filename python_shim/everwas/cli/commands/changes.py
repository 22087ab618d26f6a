"""`everwas changes`."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any
from uuid import UUID

import typer

from everwas import Change, Invalid, Store, TableChange, connect
from everwas.cli import options as o
from everwas.cli.confirming import connected
from everwas.cli.describing import described_change, heading_of
from everwas.cli.output import complain, json_text, print_json, visible
from everwas.client import exact_json
from everwas.ui.clock import Clock
from everwas.ui.lookups import history_name


def changes(
    context: typer.Context,
    after: Annotated[
        str | None,
        typer.Option(
            metavar="SEQ|NEXT", help="Only what came after this seq, or after the table's change with this next."
        ),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more, until interrupted.")] = False,
    tables: Annotated[
        bool, typer.Option("--tables", help="List the changes of tracked tables. Each filter implies this.")
    ] = False,
    table: o.OfTable = None,
    name: o.OfHistory = None,
    key: Annotated[str | None, typer.Option(metavar="VALUE|JSON", help="Only the table's row with this key.")] = None,
    row: Annotated[UUID | None, typer.Option(metavar="ID", help="Only the row with this id.")] = None,
    transaction: Annotated[str | None, typer.Option(metavar="ID", help="Only this transaction.")] = None,
    context_containing: Annotated[
        Any, o.json_option("Only transactions whose context contains this.", "", "--context")
    ] = None,
    column: Annotated[str | None, typer.Option(help="Only changes of this column.")] = None,
    operation: Annotated[
        str | None, typer.Option(help="Only insert, update, delete, found, redact, erase, retire or prune.")
    ] = None,
    first: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="A period alone means just that period.")
    ] = None,
    last: Annotated[str | None, typer.Option("--to", metavar="TIME", help="The end, which is not included.")] = None,
    descending: o.Descending = False,
    time_zone: o.TimeZone = None,
    limit: o.Limit = None,
    as_json: o.AsJson = False,
) -> None:
    """List the changes of declared types in commit order, or those of tracked tables."""
    clock = Clock(time_zone)
    if descending and (follow or after):
        raise Invalid("--follow and --after go forward; leave --descending out.")
    with connect(context.obj, decimals=True) as store:
        filters: dict[str, Any] = {
            "resource_name": history_name(store, table, name),
            "key": _key(key),
            "entity_id": row,
            "transaction_id": transaction,
            "context_containing": context_containing,
            "column_name": column,
            "operation": operation,
        }
        if first is not None or last is not None:
            filters["from_at"], filters["to_at"] = clock.range("all" if first is None else first, last)
        filters = {argument: given for argument, given in filters.items() if given is not None}
        found: Iterable[Change | TableChange]
        if not (tables or filters or descending):
            found = _of_declared_types(store, after or "0", follow, limit)
        elif after or not (filters or descending):
            feed = store.follow_tables(after) if follow else store.table_feed(after, page_size=o.page_size(limit))
            found = _passing(store, feed, filters) if filters else feed
        elif follow:
            found = _past_and_future(context.obj, store, filters)
        else:
            found = _listed(store, **filters, descending=descending, page_size=o.page_size(limit))
        _print(itertools.islice(found, limit), clock, as_json, flush=follow)


def _key(text: str | None) -> Any:
    """An object of columns, or else a text, which the store reads as the key's type."""
    with suppress(ValueError, ArithmeticError, RecursionError):
        return exact_json.loads(text) if text and text.startswith("{") else text
    return text


def _of_declared_types(store: Store, after: str, follow: bool, limit: int | None) -> Iterator[Change]:
    try:
        seq = int(after)
    except ValueError:
        raise typer.BadParameter("it must be a seq; for a table's change, add --tables", param_hint="--after") from None
    if sys.stderr.isatty() and store.list_tables():
        complain("For the changes of tracked tables, add --tables.")
    return store.follow_changes(seq) if follow else store.changes(seq, page_size=o.page_size(limit))


def _listed(store: Store, **arguments: Any) -> Iterator[TableChange]:
    # A page's cursor is no position for --after.
    return (dataclasses.replace(change, next=None) for change in store.table_changes(**arguments))


def _past_and_future(target: str | None, store: Store, filters: dict[str, Any]) -> Iterator[TableChange]:
    """The past comes through the log's indexes. In one snapshot, it ends just where the feed begins."""
    with connected(target) as connection, connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        end = Store(connection).table_feed_end()
        yield from _listed(Store(connection, decimals=True), **filters)
    yield from _passing(store, store.follow_tables(end), filters)


def _passing(store: Store, feed: Iterator[TableChange], filters: dict[str, Any]) -> Iterator[TableChange]:
    """The feed has no filters. For those that a change does not answer itself, `table_changes` is asked."""

    def identity(change: TableChange) -> tuple[object, ...]:
        return change.resource_name, change.entity_id, change.version_id, change.operation

    @functools.lru_cache(1)
    def passing_in(transaction_id: str) -> set[tuple[object, ...]]:
        narrowed: dict[str, Any] = {**filters, "transaction_id": transaction_id}
        return set(map(identity, store.table_changes(**narrowed)))

    # A mistaken filter is refused now, and not when the first change comes.
    store.table_changes(**filters, page_size=1).page()
    plain = {name: filters[name] for name in ("resource_name", "transaction_id", "operation") if name in filters}
    for change in feed:
        is_candidate = all(getattr(change, name) == given for name, given in plain.items())
        if is_candidate and (plain == filters or identity(change) in passing_in(change.transaction_id)):
            yield change


def _print(found: Iterable[Change | TableChange], clock: Clock, as_json: bool, *, flush: bool) -> None:
    heading = None
    for change in found:
        if as_json:
            print_json(change)
        elif isinstance(change, Change):
            what = json_text(change.content) if change.content is not None else change.path or ""
            print(visible(f"{change.seq}  {change.kind:8}  {change.entity_id}  {what}".rstrip()))
        else:
            if heading != (heading := heading_of(f"Transaction {change.transaction_id}", change, clock)):
                print(heading)
            print(f"    {described_change(change)}")
        if flush:
            sys.stdout.flush()
