# Generated from ../asynchronous by `make generate`; do not edit.
"""Keeping the history of ordinary tables. A table is named as in SQL, such as 'shop."Orders"'."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from everwas.client.calls import (
    Call,
    Moment,
    OnNotice,
    json_text,
    listed_if_given,
    many,
    moment,
    procedure,
    scalar,
    void,
)
from everwas.client.context import current as current_context
from everwas.client.results import TrackingOutcome
from everwas.client.synchronous.runner import Runner


class Tables(Runner):
    def track_table(
        self,
        tracked: str,
        resource_name: str | None = None,
        *,
        excluded: Iterable[str] | None = None,
        renamed: Mapping[str, str] | None = None,
        history: str | None = None,
        masked: Iterable[str] | None = None,
        ignored: Iterable[str] | None = None,
        unmasked: Iterable[str] | None = None,
        later: bool = False,
        replicated: bool | None = None,
        on_warning: OnNotice | None = None,
    ) -> int:
        """Save a table's rows and every later change of them, and return how many changes this call saved.

        A list of columns replaces the earlier one, and None keeps it. With `later`, the rows are left to `catch_up`.
        """
        call: Call[int] = scalar(
            "track_table",
            tracked=tracked,
            resource_name=resource_name,
            excluded=listed_if_given(excluded),
            renamed=json_text(renamed),
            history=history,
            masked=listed_if_given(masked),
            ignored=listed_if_given(ignored),
            unmasked=listed_if_given(unmasked),
            later=later,
            replicated=replicated,
        )
        # It can take long, and must not go ahead once its caller has died.
        return self._write(replace(call, needs_transaction=True, on_warning=on_warning))

    def track_schema(
        self,
        schema_name: str,
        except_tables: Iterable[str] | None = None,
        *,
        later: bool = False,
        on_warning: OnNotice | None = None,
    ) -> list[TrackingOutcome]:
        """Track every table of a schema that can be tracked, and say what became of each."""
        arguments = {"schema_name": schema_name, "except_tables": listed_if_given(except_tables), "later": later}
        call = many("track_schema", TrackingOutcome, **arguments)
        return self._write(replace(call, needs_transaction=True, on_warning=on_warning))

    def untrack_table(self, tracked: str | None = None, resource_name: str | None = None) -> None:
        """Stop saving a table's changes, and keep its history. `resource_name` names a table that was dropped."""
        call = void("untrack_table", tracked=tracked, resource_name=resource_name)
        self._write(replace(call, needs_transaction=True))

    def catch_up(self, tracked: str, batch_size: int | None = None, *, on_notice: OnNotice | None = None) -> int:
        """Save every row that differs from its history, in batches and beside writers, and return how many did."""
        call = procedure("catch_up", lambda saved: int(saved), tracked=tracked, batch_size=batch_size)
        return self._run(replace(call, on_notice=on_notice))

    def prune(
        self,
        before: Moment,
        resource_name: str | None = None,
        *,
        batch_size: int | None = None,
        dry_run: bool = False,
        context: Mapping[str, Any] | None = None,
        on_notice: OnNotice | None = None,
    ) -> int:
        """Remove the changes before a time, of one table or all, and return how many there were."""
        arguments = {"resource_name": resource_name, "batch_size": batch_size, "dry_run": dry_run}
        call = procedure(
            "prune", lambda removed: int(removed), before=moment(before), **arguments, context=current_context(context)
        )
        return self._run(replace(call, on_notice=on_notice))
