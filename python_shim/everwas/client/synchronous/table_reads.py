# Generated from ../asynchronous by `make generate`; do not edit.
"""Reading the past of tracked tables."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from uuid import UUID

from everwas.client import calls
from everwas.client.calls import PAGE_SIZE, Call, Id, Moment, OnNotice, PageCall, json_text, many, paged, scalar
from everwas.client.results import ListedColumn, ListedTable, TableChange
from everwas.client.synchronous.listing import Listing
from everwas.client.synchronous.runner import Runner

_ROW_TYPE = """
    SELECT pg_catalog.format('%%s.%%I', relnamespace::pg_catalog.regnamespace, relname)
    FROM pg_catalog.pg_class WHERE oid = %s::pg_catalog.regclass"""


class TableReads(Runner):
    def list_tables(self) -> list[ListedTable]:
        """The tables that are tracked, or once were."""
        return self._run(many("list_tables", ListedTable))

    def list_columns(self, tracked: str | None = None, resource_name: str | None = None) -> list[ListedColumn]:
        """The columns that a table's history knows, in the table's order; or those of all tables."""
        return self._run(many("list_columns", ListedColumn, tracked=tracked, resource_name=resource_name))

    def row_entity(self, tracked: str | None, key: Any, resource_name: str | None = None) -> UUID | None:
        """The id of a row, also of a deleted one. `key` is the primary key's value, or a dict of its columns."""
        return self._run(scalar("row_entity", tracked=tracked, key=json_text(key), resource_name=resource_name))

    def table_changes(
        self,
        tracked: str | None = None,
        key: Any = None,
        *,
        transaction_id: str | None = None,
        context_containing: Mapping[str, Any] | None = None,
        column_name: str | None = None,
        operation: str | None = None,
        from_at: Moment | None = None,
        to_at: Moment | None = None,
        descending: bool = False,
        page_size: int = PAGE_SIZE,
        after: str | None = None,
        resource_name: str | None = None,
        entity_id: Id | None = None,
    ) -> Listing[TableChange]:
        """The changes that pass every filter, oldest first. `resource_name` also finds a dropped table's."""

        def ask(page_size: int, after: str | None) -> PageCall[TableChange]:
            return paged(
                "table_changes",
                TableChange,
                tracked=tracked,
                key=json_text(key),
                transaction_id=transaction_id,
                context_containing=json_text(context_containing),
                column_name=column_name,
                operation=operation,
                from_at=calls.moment(from_at),
                to_at=calls.moment(to_at),
                descending=descending,
                page_size=page_size,
                after=after,
                resource_name=resource_name,
                entity_id=entity_id,
            )

        return Listing(self._run, ask, page_size, after)

    def table_feed(self, after: str | None = None, *, page_size: int = PAGE_SIZE) -> Listing[TableChange]:
        """The committed changes after a position. Each change's `next` is its own position."""

        def ask(page_size: int, after: str | None) -> PageCall[TableChange]:
            return paged("table_feed", TableChange, after=after, page_size=page_size)

        return Listing(self._run, ask, page_size, after)

    def table_feed_end(self) -> str | None:
        """The position after every committed change, for a follower that does not want the past."""
        return self._run(scalar("table_feed_end"))

    def table_as_of(
        self,
        sample: str,
        moment: Moment,
        containing: Mapping[str, Any] | None = None,
        *,
        on_warning: OnNotice | None = None,
    ) -> list[dict[str, Any]]:
        """The rows that the table named `sample` had at that time, as the connection would read them from the table.

        `containing` keeps those whose columns then had these values. A warning says that the history is behind.
        """
        arguments = [calls.moment(moment), json_text(containing)]
        row_type = self._run(Call(_ROW_TYPE, [sample], lambda rows: str(rows[0][0])))
        query = f"SELECT * FROM everwas.table_as_of(NULL::{row_type.replace('%', '%%')}, %s, %s)"
        call = Call(query, arguments, lambda rows: [dict(row) for row in rows], has_any_columns=True)
        return self._run(replace(call, on_warning=on_warning))

    def as_of_sql(self, tracked: str, moment: Moment) -> str:
        """A SELECT of the rows that the table had at that time. It has no parameters, and may contain % signs."""
        return self._run(scalar("as_of_sql", tracked=tracked, moment=calls.moment(moment)))
