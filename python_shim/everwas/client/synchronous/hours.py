# Generated from ../asynchronous by `make generate`; do not edit.
"""Deciding which hours count and whose they are: rules, assignments and timesheets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import time, timedelta
from typing import Any
from uuid import UUID

from everwas.client.activity_results import (
    ActivityEntry,
    ActivityTotal,
    CategoryRule,
    ImportedRule,
    Move,
    MovedTime,
    Overlap,
    RowNotes,
)
from everwas.client.calls import Call, Moment, OnNotice, interval, json_text, listed, many, moment, scalar
from everwas.client.synchronous.runner import Runner


def _span(from_at: Moment | None, to_at: Moment | None) -> dict[str, str | None]:
    return {"from_at": moment(from_at), "to_at": moment(to_at)}


class Hours(Runner):
    def preview_change(
        self, routine: str, arguments: Mapping[str, Any], from_at: Moment | None = None, to_at: Moment | None = None
    ) -> list[Move]:
        """The time that a call with these arguments would move between categories. Nothing is saved."""
        change = {"routine": routine, "arguments": json_text(arguments)}
        return self._write(many("preview_change", Move, **change, **_span(from_at, to_at)))

    def add_category(
        self,
        name: str,
        pattern: str,
        ignore_case: bool = True,
        *,
        priority: int | None = None,
        position: int | None = None,
        fields: Iterable[str] | None = None,
    ) -> UUID:
        """Check and save a rule for a category, and return its entity's id."""
        rank = {"priority": priority, "position": position, "fields": None if fields is None else listed(fields)}
        return self._write(scalar("add_category", name=name, pattern=pattern, ignore_case=ignore_case, **rank))

    def preview_category(
        self,
        from_at: Moment,
        to_at: Moment,
        name: str,
        pattern: str,
        ignore_case: bool = True,
        *,
        priority: int | None = None,
        position: int | None = None,
        fields: Iterable[str] | None = None,
        device: str | None = None,
    ) -> list[MovedTime]:
        """The time in a range that this rule would take from each other category."""
        rule = {"name": name, "pattern": pattern, "ignore_case": ignore_case}
        rank = {"priority": priority, "position": position, "fields": None if fields is None else listed(fields)}
        return self._run(many("preview_category", MovedTime, **_span(from_at, to_at), **rule, **rank, device=device))

    def activity_rules(self) -> list[CategoryRule]:
        """The rules for categories. Of those that match, the first wins."""
        return self._run(many("activity_rules", CategoryRule))

    def remove_category(self, name: str, pattern: str | None = None) -> int:
        """Delete a category's rules, or those with this pattern, and return how many that was."""
        return self._write(scalar("remove_category", name=name, pattern=pattern))

    def set_categories(
        self, rules: Mapping[str, Any] | Sequence[Any], *, remove_others: bool = False
    ) -> list[ImportedRule]:
        """Save ActivityWatch's categories, or a list of rules, in place of those that have the same names."""
        call = many("set_categories", ImportedRule, rules=json_text(rules), remove_others=remove_others)
        return self._write(call)

    def export_categories(self) -> dict[str, Any]:
        """The rules as ActivityWatch exports its categories."""
        return self._run(scalar("export_categories"))

    def add_presence_rule(self, pattern: str, ignore_case: bool = True) -> UUID:
        """Check and save a rule for windows that count whole, and return its entity's id."""
        return self._write(scalar("add_presence_rule", pattern=pattern, ignore_case=ignore_case))

    def remove_presence_rule(self, pattern: str) -> int:
        """Delete the presence rules that have this pattern, and return how many that was."""
        return self._write(scalar("remove_presence_rule", pattern=pattern))

    def assign_category(
        self, from_at: Moment, to_at: Moment, category: str, device: str | None = None, note: str | None = None
    ) -> UUID:
        """Give what counts in a range this category, or none for "". Return the assignment's id."""
        call: Call[UUID] = scalar(
            "assign_category", **_span(from_at, to_at), category=category, device=device, note=note
        )
        return self._write(call)

    def preview_assignment(
        self, from_at: Moment, to_at: Moment, category: str, device: str | None = None
    ) -> list[MovedTime]:
        """The time that this assignment would take from each other category."""
        return self._run(
            many("preview_assignment", MovedTime, **_span(from_at, to_at), category=category, device=device)
        )

    def add_entry(
        self, from_at: Moment, to_at: Moment, label: str, device: str | None = None, category: str | None = None
    ) -> str:
        """Save an entry by hand, and return what became of it. The same start and label again correct it."""
        return self._write(scalar("add_entry", **_span(from_at, to_at), label=label, device=device, category=category))

    def activity_entries(
        self, from_at: Moment | None = None, to_at: Moment | None = None, *, with_overlap: bool = False
    ) -> list[ActivityEntry]:
        """The entries by hand and the assignments that reach into a range, by start."""
        return self._run(many("activity_entries", ActivityEntry, **_span(from_at, to_at), with_overlap=with_overlap))

    def remove_entry(self, id: UUID | str) -> UUID:
        """Delete an entry by hand or an assignment, by its whole or short id. Return the whole one."""
        return self._write(scalar("remove_entry", id=id))

    def activity_timesheet(
        self,
        from_at: Moment,
        to_at: Moment,
        round_to: timedelta,
        *,
        round_up: bool = False,
        group_by: str | None = None,
        bucket: str | None = None,
        time_zone: str | None = None,
        day_start: time | None = None,
        device: str | None = None,
        category: str | None = None,
        on_warning: OnNotice | None = None,
    ) -> list[ActivityTotal]:
        """The rows of `activity_report`, each rounded."""
        call = many(
            "activity_timesheet",
            ActivityTotal,
            **_span(from_at, to_at),
            round_to=interval(round_to),
            round_up=round_up,
            group_by=group_by,
            bucket=bucket,
            time_zone=time_zone,
            day_start=day_start,
            device=device,
            category=category,
        )
        return self._run(replace(call, on_warning=on_warning))

    def activity_notes(
        self,
        from_at: Moment,
        to_at: Moment,
        group_by: str | None = None,
        *,
        bucket: str | None = None,
        time_zone: str | None = None,
        day_start: time | None = None,
        device: str | None = None,
        category: str | None = None,
    ) -> list[RowNotes]:
        """The labels of entries and the notes of assignments, for each row of `activity_report` that has any."""
        rows = {"group_by": group_by, "bucket": bucket, "time_zone": time_zone, "day_start": day_start}
        return self._run(
            many("activity_notes", RowNotes, **_span(from_at, to_at), **rows, device=device, category=category)
        )

    def activity_overlaps(
        self, from_at: Moment, to_at: Moment, *, device: str | None = None, category: str | None = None
    ) -> list[Overlap]:
        """The stretches in which a report's time counts for another category too."""
        return self._run(many("activity_overlaps", Overlap, **_span(from_at, to_at), device=device, category=category))
