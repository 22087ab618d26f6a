"""A table's column: how its values are read, shown and compared. In SQL, its table is called t."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from psycopg import sql

from everwas import ListedColumn
from everwas.client.exact_json import json_text
from everwas.ui.clock import Clock
from everwas.web import times
from everwas.web.conditions import Bounds, Test, all_of
from everwas.web.record_types import escaped
from everwas.web.showing import plain

_INTEGERS = ("smallint", "integer", "bigint")
_COMPARED_AS = dict.fromkeys([*_INTEGERS, "numeric", "real", "double precision"], "number") | {
    "boolean": "boolean",
    "date": "date",
    "timestamp with time zone": "date-time",
    "timestamp without time zone": "local time",
    "time without time zone": "time of day",
}


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    base: str
    """The type of one value, without domains and limits."""
    is_array: bool
    is_text: bool
    has_order: bool
    is_required: bool
    default: str | None
    listed: ListedColumn | None

    @property
    def label(self) -> str:
        return self.name

    @property
    def pointer(self) -> str:
        return f"/{escaped(self.name)}"

    @property
    def is_secret(self) -> bool:
        """The page keeps what the history keeps out, though the role could read it in the table."""
        return bool(self.listed and self.listed.list not in (None, "ignored"))

    @property
    def is_sortable(self) -> bool:
        return self.has_order and not self.is_array

    @property
    def in_sql(self) -> sql.Composable:
        return sql.Identifier("t", self.name)

    def as_json(self, value: sql.Composable | None = None) -> sql.Composed:
        """Its value, or one of its elements, much as the log has it."""
        is_json = self.compared_as in ("number", "boolean", "date-time") or self.base in ("json", "jsonb")
        is_whole_array = self.is_array and value is None
        return sql.SQL("to_jsonb({})" if is_json or is_whole_array else "to_jsonb({}::text)").format(
            value or self.in_sql
        )

    def shown(self, clock: Clock, value: Any) -> Any:
        if self.compared_as != "date-time":
            return value
        if isinstance(value, list):
            return [self.shown(clock, each) for each in value]
        with suppress(ValueError, TypeError, OverflowError):
            moment = datetime.fromisoformat(value)
            return times.shown(clock, moment, exactly=bool(moment.microsecond))
        return value

    def has(self, value: Any) -> sql.Composed:
        """Whether it equals a value that a table or the log gave as JSON."""
        if self.is_array or self.base == "jsonb":
            query = sql.SQL("{} = (SELECT v FROM jsonb_to_record({}) k (v {}))")
            return query.format(self.in_sql, json_text({"v": value}), sql.SQL(self.type))
        return self._compared(self.in_sql, "=", plain(value))

    def comparable(self, value: sql.Composable) -> sql.Composed:
        # A domain over an enum has no operators of its own.
        return sql.SQL("{}::{}").format(value, sql.SQL(self.base if self.has_order else "text"))

    @property
    def compared_as(self) -> str:
        return _COMPARED_AS.get(self.base, "text" if self.is_text or not self.has_order else "other")

    def is_empty(self) -> Test:
        blank = "{}" if self.is_array else "" if self.is_text else "null" if self.base in ("json", "jsonb") else None
        query = sql.SQL("{0} IS NULL" if blank is None else "({0} IS NULL OR {0}::text = {1})")
        return Test(query.format(self.in_sql, blank))

    def has_text(self, pattern: str, typed: str, is_whole: bool) -> Test:
        # A nondeterministic collation has no regular expressions.
        return self._some(sql.SQL('{}::text COLLATE "C" ~ {}').format(self._one, pattern))

    def is_within(self, bounds: Bounds) -> Test:
        return self._some(all_of(self._compared(self._one, sign, text) for sign, text in bounds))

    @property
    def _one(self) -> sql.Composable:
        return sql.SQL("e.x") if self.is_array else self.in_sql

    def _some(self, predicate: sql.Composed) -> Test:
        query = sql.SQL("EXISTS (SELECT FROM (SELECT unnest({})) e (x) WHERE {})")
        return Test(query.format(self.in_sql, predicate) if self.is_array else predicate)

    def _compared(self, value: sql.Composable, sign: str, text: str) -> sql.Composed:
        bound = self.comparable(sql.Literal(text))
        if self.base in _INTEGERS:
            # 2.5 or 10000000000 is a fair bound for any integer, though only an integer can use the index.
            bound = sql.SQL("{}::bigint" if re.fullmatch(r"-?\d{1,18}", text) else "{}::numeric").format(text)
        return sql.SQL("{} {} {}").format(self.comparable(value), sql.SQL(sign), bound)
