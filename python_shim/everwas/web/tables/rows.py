"""Reading a table's rows, now or as of a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import psycopg
from psycopg import sql

from everwas import Invalid
from everwas.client.errors import cause_of
from everwas.web.conditions import Test, all_of, any_of
from everwas.web.tables.catalog import Table
from everwas.web.tables.columns import Column

Row = dict[str, Any]
# More than a page shows of one value, and more than a key can have.
_LONGEST_VALUE = 20_000
_COMMONEST = sql.SQL("""
    SELECT {as_json}, count(*)
    FROM (SELECT {column} FROM {source} WHERE {passes}) t
    LEFT JOIN LATERAL (SELECT DISTINCT {comparable} FROM (SELECT {each}) e (x) WHERE NOT {is_empty}) g (x) ON true
    GROUP BY g.x ORDER BY count(*) DESC, g.x LIMIT {most}""")


def having(table: Table, names: Sequence[str], values: Sequence[Sequence[Any]]) -> sql.Composed:
    """The test for the rows whose columns have one of these lists of values."""
    columns = [table.all_columns[name] for name in names]
    tests = (all_of(column.has(value) for column, value in zip(columns, each, strict=True)) for each in values)
    return any_of([Test(test) for test in tests]).as_sql()


@dataclass(frozen=True)
class Rows:
    """Those of a table that pass a test."""

    table: Table
    at: datetime | None
    passes: sql.Composable
    sort: Column | None = None
    descending: bool = False

    def page(self, skipped: int, size: int, names: Sequence[str] | None = None) -> list[Row]:
        columns = [column for column in self.table.columns if names is None or column.name in names]
        cut = sql.SQL("CASE WHEN octet_length({0}::text) > {1} THEN to_jsonb(left({0}::text, {1})) ELSE {2} END")
        values = sql.SQL(", ").join(cut.format(each.in_sql, _LONGEST_VALUE, each.as_json()) for each in columns)
        with self._reading():
            query = sql.SQL("SELECT {} FROM ({} OFFSET {} LIMIT {}) t")
            found = self.table.visit.rows(query.format(values, self._sorted(columns, skipped + size), skipped, size))
        return [dict(zip((column.name for column in columns), row, strict=True)) for row in found]

    def whole(self) -> sql.Composed:
        """The query for all of them, uncut."""
        values = sql.SQL(", ").join(column.as_json() for column in self.table.columns)
        return sql.SQL("SELECT {} FROM ({}) t").format(values, self._sorted(self.table.columns, None))

    def count(self) -> int:
        with self._reading():
            query = sql.SQL("SELECT count(*) FROM {} WHERE {}").format(self.table.source(self.at), self.passes)
            return int(self.table.visit.rows(query)[0][0])

    def commonest(self, column: Column, most: int) -> list[tuple[Any, ...]]:
        """Values of a column, as "is exactly" compares them, with how many of the rows have each."""
        value = sql.SQL("g.x")
        with self._reading():
            query = _COMMONEST.format(
                as_json=column.as_json(value),
                column=column.in_sql,
                source=self.table.source(self.at),
                passes=self.passes,
                comparable=column.comparable(sql.SQL("e.x")),
                each=sql.SQL("unnest({})").format(column.in_sql) if column.is_array else column.in_sql,
                is_empty=column.is_empty().as_sql(),
                most=most,
            )
            return self.table.visit.rows(query)

    def _sorted(self, columns: Sequence[Column], wanted: int | None) -> sql.Composed:
        names = sql.SQL(", ").join(column.in_sql for column in columns)
        source, direction = self.table.source(self.at), sql.SQL(" DESC" if self.descending else "")
        keys = [column.in_sql for name in self.table.key if (column := self.table.all_columns.get(name))]

        def ordered(by: Sequence[sql.Composable], *tests: sql.Composable) -> sql.Composed:
            order = sql.SQL(", ").join(each + direction for each in by) if by else sql.SQL("1")
            query = sql.SQL("SELECT {} FROM {} WHERE {} ORDER BY {}")
            return query.format(names, source, all_of([self.passes, *tests]), order)

        if self.sort is None:
            return ordered(keys)
        first = self.sort.in_sql
        if not self.descending or (self.sort.is_required and self.at is None):
            return ordered([first, *keys])
        # The blanks come last. NULLS LAST could not use the column's index.
        filled, blank = (sql.SQL(test).format(first) for test in ("{} IS NOT NULL", "{} IS NULL"))
        query = sql.SQL("({0} LIMIT {2}) UNION ALL ({1} LIMIT {2})")
        return query.format(ordered([first, *keys], filled), ordered(keys, blank), wanted)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """PostgreSQL refuses a value that a type lacks, and the store warns of a doubtful past. Both reach the page."""
        connection = self.table.visit.connection

        def keep(notice: psycopg.errors.Diagnostic) -> None:
            self.table.warnings.add(notice.message_primary or "")

        connection.add_notice_handler(keep)
        try:
            with connection.transaction():
                yield
        except (psycopg.DataError, psycopg.errors.UndefinedFunction) as error:
            raise Invalid(f"A value does not suit its column in {self.table.name}: {cause_of(error)}.") from error
        finally:
            connection.remove_notice_handler(keep)


def values_in(row: Mapping[str, Any], names: Sequence[str]) -> list[Any] | None:
    """None if one is missing, since a foreign key then refers to nothing."""
    values = [row.get(name) for name in names]
    return None if any(value is None for value in values) else values
