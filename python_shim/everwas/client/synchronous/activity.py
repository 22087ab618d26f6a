# Generated from ../asynchronous by `make generate`; do not edit.
"""The functions of the application for personal activity."""

from collections.abc import Generator, Iterable, Mapping
from dataclasses import replace
from datetime import time
from typing import Any

from everwas.client.activity_results import (
    ActivityObserver,
    ActivityPeriod,
    ActivityTotal,
    BucketName,
    FoundActivity,
    Mention,
    RecordedEvent,
    StrayBucket,
    UnwatchedDay,
)
from everwas.client.calls import (
    PAGE_SIZE,
    Moment,
    OnNotice,
    PageCall,
    json_text,
    many,
    moment,
    paged,
    procedure,
    scalar,
    void,
)
from everwas.client.context import current as current_context
from everwas.client.submission import json_items
from everwas.client.synchronous.listing import Listing
from everwas.client.synchronous.runner import Runner


class Activity(Runner):
    def record_events(
        self,
        source: Mapping[str, Any],
        events: Iterable[Any],
        *,
        correct_ends: bool = False,
        follow_edits: bool = False,
    ) -> list[RecordedEvent]:
        """Record one bucket's events, all or nothing, and return what became of each."""
        arguments = {"source": json_text(source), "events": json_items(events), "correct_ends": correct_ends}
        return self._write(many("record_events", RecordedEvent, **arguments, follow_edits=follow_edits))

    def matching_buckets(self, bucket: str, host: str, resource_name: str) -> list[BucketName]:
        """The names under which the store may have, or have had, the events of this bucket."""
        return self._run(many("matching_buckets", BucketName, bucket=bucket, host=host, resource_name=resource_name))

    def export_events(
        self, from_at: Moment | None = None, to_at: Moment | None = None, device: str | None = None
    ) -> Generator[str, None, None]:
        """Yield the current events as ActivityWatch's export, in lines without their line ends."""
        query = "SELECT * FROM everwas.export_events(%s::timestamptz, %s::timestamptz, %s::text)"
        return self._streamed(query, [moment(from_at), moment(to_at), device], 200)

    def pull_start(self, server: str) -> dict[str, Any]:
        """Where a pull goes on: each bucket's newest start, and the marks that `note_pull` last got."""
        return self._run(scalar("pull_start", server=server))

    def note_pull(self, server: str, has_worked: bool, marks: Mapping[str, Any] | None = None) -> None:
        """Note for `activity_status` how a pull has ended."""
        self._write(void("note_pull", server=server, has_worked=has_worked, marks=json_text(marks)))

    def activity_status(self) -> dict[str, Any]:
        """Each device's newest event, the size of the store's tables, and how the last pull ended."""
        return self._run(scalar("activity_status"))

    def activity_observers(self) -> list[ActivityObserver]:
        """Each bucket that the store knows, by device."""
        return self._run(many("activity_observers", ActivityObserver))

    def stray_buckets(self) -> list[StrayBucket]:
        """The buckets of the unknown host that seem to be a device's."""
        return self._run(many("stray_buckets", StrayBucket))

    def rename_device(self, old_name: str, new_name: str, bucket: str | None = None, host: str | None = None) -> int:
        """Move a device's observers, or those of one bucket or first host, to another. Return how many that was."""
        return self._write(scalar("rename_device", old_name=old_name, new_name=new_name, bucket=bucket, host=host))

    def activity_periods(
        self,
        from_at: Moment,
        to_at: Moment,
        device: str | None = None,
        *,
        category: str | None = None,
        on_warning: OnNotice | None = None,
    ) -> list[ActivityPeriod]:
        """What the person was doing, by start. An unusable category is a warning."""
        span = {"from_at": moment(from_at), "to_at": moment(to_at)}
        call = many("activity_periods", ActivityPeriod, **span, device=device, category=category)
        return self._run(replace(call, on_warning=on_warning))

    def activity_report(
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
        on_warning: OnNotice | None = None,
    ) -> list[ActivityTotal]:
        """The time that those periods cover, for each bucket and key."""
        call = many(
            "activity_report",
            ActivityTotal,
            from_at=moment(from_at),
            to_at=moment(to_at),
            group_by=group_by,
            bucket=bucket,
            time_zone=time_zone,
            day_start=day_start,
            device=device,
            category=category,
        )
        return self._run(replace(call, on_warning=on_warning))

    def refresh_activity(self, *, batch_size: int | None = None, on_notice: OnNotice | None = None) -> None:
        """Summarise the days that have changed, which makes reports fast again and changes no result."""
        self._run(replace(procedure("refresh_activity", lambda: None, batch_size=batch_size), on_notice=on_notice))

    def activity_unwatched_days(
        self,
        from_at: Moment,
        to_at: Moment,
        *,
        time_zone: str | None = None,
        day_start: time | None = None,
        device: str | None = None,
    ) -> list[UnwatchedDay]:
        """The days on which a device has windows, and its away observers know nothing."""
        days = {"from_at": moment(from_at), "to_at": moment(to_at), "time_zone": time_zone, "day_start": day_start}
        return self._run(many("activity_unwatched_days", UnwatchedDay, **days, device=device))

    def search_activity(
        self,
        text: str,
        from_at: Moment | None = None,
        to_at: Moment | None = None,
        *,
        is_pattern: bool = False,
        device: str | None = None,
        exactly_in: str | None = None,
        category: str | None = None,
        page_size: int = PAGE_SIZE,
        after: str | None = None,
    ) -> Listing[FoundActivity]:
        """The events that have this text, in any case, newest first; or those that a privacy rule would match."""

        def ask(page_size: int, after: str | None) -> PageCall[FoundActivity]:
            wanted = {"text": text, "from_at": moment(from_at), "to_at": moment(to_at), "is_pattern": is_pattern}
            only = {"device": device, "exactly_in": exactly_in, "category": category}
            return paged("search_activity", FoundActivity, **wanted, **only, page_size=page_size, after=after)

        return Listing(self._run, ask, page_size, after)

    def private_mentions(self, pattern: str) -> list[Mention]:
        """The rules, notes and names that a privacy rule with this pattern matches."""
        return self._run(many("private_mentions", Mention, pattern=pattern))

    def remove_private_mentions(self, pattern: str) -> int:
        """Take those patterns and notes out, and return how many rules and assignments had them."""
        return self._write(scalar("remove_private_mentions", pattern=pattern))

    def remove_privacy_rule(self, pattern: str) -> int:
        """Delete the privacy rules that have this pattern, and return how many that was."""
        return self._write(scalar("remove_privacy_rule", pattern=pattern))

    def add_privacy_rule(
        self,
        pattern: str,
        action: str = "hide",
        *,
        dry_run: bool = False,
        batch_size: int | None = None,
        context: Mapping[str, Any] | None = None,
        on_notice: OnNotice | None = None,
        on_warning: OnNotice | None = None,
    ) -> int:
        """Check and save a privacy rule, apply it to what is stored, and return how many events it matched."""
        arguments = {"pattern": pattern, "action": action, "dry_run": dry_run, "batch_size": batch_size}
        call = procedure(
            "add_privacy_rule", lambda matched, *_: int(matched), **arguments, context=current_context(context)
        )
        return self._run(replace(call, on_notice=on_notice, on_warning=on_warning))
