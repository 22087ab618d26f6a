"""What one request has learnt of the tracked tables, from PostgreSQL's catalog and from the store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from psycopg import sql

from everwas import ListedColumn, ListedTable, TableChange, Version
from everwas.client.exact_json import json_text
from everwas.web.record_types import NAMING_FIELDS, escaped, steps_of
from everwas.web.showing import BETWEEN_PARTS, cut, plain
from everwas.web.site import Visit
from everwas.web.tables.columns import Column

# A cast to regclass would need the right to use the table's schema.
_RELATION = sql.SQL("""
    SELECT c.oid::bigint FROM parse_ident({}) name, pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = name[1]::name AND c.relname = name[2]::name""")
_FACTS = sql.SQL("""
    SELECT has_schema_privilege(relnamespace, 'USAGE'), row_security_active(oid), relkind = 'p',
           ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                                                          AND has_column_privilege(c.oid, attnum, 'SELECT'))
    FROM pg_class c WHERE oid = {}""")
_COLUMNS = sql.SQL("""
    WITH RECURSIVE typed (attnum, type, is_array, depth) AS (
        SELECT attnum, atttypid, false, 0 FROM pg_attribute WHERE attrelid = {0} AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT c.attnum, CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
               c.is_array OR t.typtype <> 'd', c.depth + 1
        FROM typed c JOIN pg_type t ON t.oid = c.type WHERE t.typtype = 'd' OR t.typcategory = 'A')
    SELECT DISTINCT ON (a.attnum) a.attname::text, format_type(a.atttypid, a.atttypmod), format_type(t.oid, -1),
           c.is_array, t.typcategory = 'S',
           t.typtype IN ('e', 'r', 'm') OR t.typcategory IN ('S', 'I') OR t.oid <> 'jsonb'::regtype AND EXISTS (
               SELECT FROM pg_opclass o JOIN pg_am m ON m.oid = o.opcmethod
               WHERE m.amname = 'btree' AND o.opcdefault AND o.opcintype = t.oid),
           a.attnotnull,
           (SELECT pg_get_expr(d.adbin, d.adrelid) FROM pg_attrdef d WHERE d.adrelid = {0} AND d.adnum = a.attnum)
    FROM typed c JOIN pg_type t ON t.oid = c.type JOIN pg_attribute a ON a.attrelid = {0} AND a.attnum = c.attnum
    ORDER BY a.attnum, c.depth DESC""")
_RULES = sql.SQL("""
    SELECT conname::text, pg_get_constraintdef(oid, true) FROM pg_constraint
    WHERE conrelid = {0} AND contype IN ('p', 'u', 'c', 'f', 'x') AND conparentid = 0
    UNION ALL
    SELECT indexrelid::regclass::text,
           concat(CASE WHEN indisunique THEN 'UNIQUE ' END, 'INDEX',
                  substring(pg_get_indexdef(indexrelid), ' USING .*'))
    FROM pg_index i WHERE indrelid = {0} AND NOT EXISTS (
        SELECT FROM pg_constraint c WHERE c.conrelid = {0} AND c.conindid = i.indexrelid AND c.contype <> 'f')""")
_UNIQUE_COLUMNS = sql.SQL("""
    SELECT a.attname::text FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
    WHERE i.indrelid = {} AND i.indisunique AND i.indnkeyatts = 1 ORDER BY a.attnum""")
_END = """
    (SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = {0}),
    ARRAY(SELECT attname::text FROM unnest({1}) WITH ORDINALITY k (no, place)
          JOIN pg_attribute ON attrelid = {0} AND attnum = k.no ORDER BY k.place)"""
_FOREIGN_KEYS = sql.SQL(f"""
    SELECT {_END.format("conrelid", "conkey")}, {_END.format("confrelid", "confkey")}
    FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND {{}} IN (conrelid, confrelid) ORDER BY 1, conkey""")


@dataclass(frozen=True)
class ForeignKey:
    child: "Table"
    columns: list[str]
    parent: "Table"
    parent_columns: list[str]


class Table:
    """One that is tracked, that once was, or that a foreign key leads to."""

    def __init__(self, tables: "Tables", in_sql: str | None, listed: ListedTable | None) -> None:
        self._tables, self.visit, self.in_sql, self.listed = tables, tables.visit, in_sql, listed
        self.name = listed.resource_name if listed else str(in_sql)
        self.key = listed.key_columns if listed else []
        self.warnings: set[str] = set()

    @cached_property
    def _oid(self) -> int | None:
        found = self.visit.rows(_RELATION.format(self.in_sql)) if self.in_sql else []
        return int(found[0][0]) if found else None

    @cached_property
    def _facts(self) -> tuple[Any, ...]:
        return self.visit.rows(_FACTS.format(self._oid))[0] if self._oid else (False, False, False, [])

    def may_read(self, names: Sequence[str] | None = None) -> bool:
        """Those columns, or else all that the page shows."""
        may_use_schema, *_, readable = self._facts
        return bool(may_use_schema and set(readable) >= set(names or (column.name for column in self.columns)))

    @property
    def has_policies(self) -> bool:
        return bool(self._facts[1])

    @cached_property
    def known_columns(self) -> list[ListedColumn]:
        """Those of its history, with the dropped ones."""
        return self.visit.store.list_columns(resource_name=self.name) if self.listed else []

    @cached_property
    def all_columns(self) -> dict[str, Column]:
        listed = {each.column_name: each for each in self.known_columns if not each.is_dropped}
        found = self.visit.rows(_COLUMNS.format(self._oid)) if self._oid else []
        return {row[0]: Column(*row, listed.get(row[0])) for row in found}  # type: ignore[call-arg]

    @cached_property
    def columns(self) -> list[Column]:
        return [column for column in self.all_columns.values() if not column.is_secret]

    @cached_property
    def fields(self) -> dict[str, Column]:
        return {column.pointer: column for column in self.columns}

    def name_today(self, name: str) -> str:
        """A bookmark may have a column's former name, or the name of its field."""
        known = [] if name in self.all_columns else [each for each in self.known_columns if not each.is_dropped]
        return next((each.column_name for each in known if name in (each.field, *each.former_names)), name)

    def pointer_today(self, pointer: str) -> str:
        return f"/{escaped(self.name_today('/'.join(steps_of(pointer))))}"

    def row_in(self, version: Version) -> dict[str, Any]:
        known = (each for each in self.known_columns if each.field in version.content)
        return {each.column_name: version.content[each.field] for each in known}

    @cached_property
    def rules(self) -> list[tuple[Any, ...]]:
        """The name and the definition of each constraint and index."""
        return self.visit.rows(_RULES.format(self._oid)) if self._oid else []

    @cached_property
    def _foreign_keys(self) -> list[ForeignKey]:
        found = self.visit.rows(_FOREIGN_KEYS.format(self._oid)) if self._oid else []
        table = self._tables.called
        return [ForeignKey(table(child), own, table(parent), theirs) for child, own, parent, theirs in found]

    @property
    def to_parents(self) -> list[ForeignKey]:
        return [each for each in self._foreign_keys if each.child is self]

    @property
    def from_children(self) -> list[ForeignKey]:
        return [each for each in self._foreign_keys if each.parent is self]

    def source(self, at: datetime | None) -> sql.Composable:
        """A FROM item called t."""
        if at is None:
            return sql.SQL(f"{'' if self._facts[2] else 'ONLY '}{self.in_sql} t")
        return sql.SQL(f"({self.visit.store.as_of_sql(str(self.in_sql), at)}) t")

    @cached_property
    def naming_columns(self) -> list[str]:
        """The key, and then the row's name or title, or else a text that is unique."""
        texts = {c.name.casefold().replace("_", ""): c.name for c in self.columns if c.is_text and not c.is_array}
        others = [texts[name] for name in NAMING_FIELDS if name in texts]
        if texts and not others:
            others = [name for (name,) in self.visit.rows(_UNIQUE_COLUMNS.format(self._oid)) if name in texts.values()]
        return [*self.key, *(name for name in others[:1] if name not in self.key)]

    def name_of(self, row: Mapping[str, Any]) -> str:
        values = (self.shown(name, row[name]) for name in self.naming_columns if row.get(name) is not None)
        return BETWEEN_PARTS.join(cut(" ".join(plain(value)[:200].split()), 60) for value in values)

    def name_by_key(self, key: Mapping[str, Any]) -> str:
        """It may be one that the table no longer has."""
        return self.name_of(key) if key.keys() == set(self.key) else cut(json_text(key))

    def sides_of(self, change: TableChange) -> tuple[dict[str, Any], dict[str, Any], list[str]]:
        """The changed values before and after, and the columns whose change no longer shows in them."""
        before = self.in_order(change.before or {})
        after = self.in_order({name: (change.after or {}).get(name) for name in before})
        return before, after, [name for name in before if json_text(before[name]) == json_text(after[name])]

    def shown(self, name: str, value: Any) -> Any:
        return self.all_columns[name].shown(self.visit.clock, value) if name in self.all_columns else value

    def in_order(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Values as they are shown, in the order of the table's columns."""
        names = dict.fromkeys([*(each.column_name for each in self.known_columns), *row])
        return {name: self.shown(name, row[name]) for name in names if name in row}

    def link(self, row: Mapping[str, Any], at: datetime | None = None) -> str:
        query = {"key": json_text({name: row.get(name) for name in self.key}), **({"at": at.isoformat()} if at else {})}
        return f"/types/{self.name}/row?{urlencode(query)}"


class Tables:
    def __init__(self, visit: Visit) -> None:
        self.visit = visit

    @cached_property
    def by_name(self) -> dict[str, Table]:
        return {each.resource_name: Table(self, each.tracked, each) for each in self.visit.store.list_tables()}

    @cached_property
    def _by_sql(self) -> dict[str | None, Table]:
        return {table.in_sql: table for table in self.by_name.values()}

    def called(self, in_sql: str) -> Table:
        return self._by_sql.setdefault(in_sql, Table(self, in_sql, None))
