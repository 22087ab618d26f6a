"""Ordinary tables that keep their history in the store. A table is named as in SQL, such as 'shop."Orders"'."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any
from uuid import UUID

from everwas.client import calls
from everwas.client.asynchronous.runner import AsyncRunner
from everwas.client.calls import Call, Moment, json_text, listed, many, scalar, void
from everwas.client.results import ListedTable

_ROW_TYPE = """
    SELECT pg_catalog.format('%%s.%%I', relnamespace::pg_catalog.regnamespace, relname)
    FROM pg_catalog.pg_class WHERE oid = %s::pg_catalog.regclass"""


class AsyncTables(AsyncRunner):
    async def track_table(
        self,
        tracked: str,
        resource_name: str | None = None,
        *,
        excluded: Iterable[str] | None = None,
        renamed: Mapping[str, str] | None = None,
        history: str | None = None,
    ) -> int:
        """Save a table's rows and every later change of them, and return how many versions this call saved.

        `renamed` maps a column's earlier name to that of today. `history` names an audit trail to bring along.
        """
        call: Call[int] = scalar(
            "track_table",
            tracked=tracked,
            resource_name=resource_name,
            excluded=None if excluded is None else listed(excluded),
            renamed=json_text(renamed),
            history=history,
        )
        # It can take long, and must not go ahead once its caller has died.
        return await self._write(replace(call, needs_transaction=True))

    async def untrack_table(self, tracked: str) -> None:
        """Stop saving a table's changes, and keep its history."""
        await self._write(replace(void("untrack_table", tracked=tracked), needs_transaction=True))

    async def list_tables(self) -> list[ListedTable]:
        """The types that track a table, or have done so."""
        return await self._run(many("list_tables", ListedTable))

    async def row_entity(self, tracked: str, key: Any) -> UUID | None:
        """The entity of a row, also of a deleted one. `key` is the primary key's value, or a dict of its columns."""
        return await self._run(scalar("row_entity", tracked=tracked, key=json_text(key)))

    async def table_as_of(self, sample: str, moment: Moment) -> list[dict[str, Any]]:
        """The rows that the table named `sample` had at that time, as the connection would read them from the table."""
        at = calls.moment(moment)
        row_type = await self._run(Call(_ROW_TYPE, [sample], lambda rows: str(rows[0][0])))
        query = f"SELECT * FROM everwas.table_as_of(NULL::{row_type.replace('%', '%%')}, %s)"
        return await self._run(Call(query, [at], lambda rows: [dict(row) for row in rows], has_any_columns=True))
