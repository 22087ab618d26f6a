"""What to try next, when a question finds nothing or may mislead. All of it goes to standard error."""

import shlex
from collections import defaultdict
from datetime import datetime, timedelta
from uuid import UUID

from everwas import Invalid, Store
from everwas.activity.items import UNKNOWN_HOST
from everwas.cli.output import complain
from everwas.client.calls import Moment
from everwas.ui.clock import Clock, show_hours
from everwas.ui.lookups import category_names, find_type

_SHOWN_DAYS = 3


def observers_named(store: Store, name: str | None) -> list[UUID | str] | None:
    """An observer by its id, or those of a device by its name."""
    if name is None:
        return None
    observers = store.activity_observers()
    if of_device := [observer.observer_id for observer in observers if observer.device == name]:
        return list(of_device)
    try:
        return [UUID(name)]
    except ValueError:
        devices = ", ".join(sorted({observer.device for observer in observers})) or "none"
        raise Invalid(f"{name!r} is neither an entity's id nor a device. The devices are: {devices}.") from None


def tell_where_observations_are(store: Store, clock: Clock, resource_name: str | None) -> None:
    extent = store.observed_range("-infinity", "infinity", resource_name) if resource_name else None
    if extent and extent.lower and extent.upper:
        complain(
            f"{resource_name} has observations from {clock.show_day(extent.lower)} to {clock.show_day(extent.upper)}."
        )
    elif resource_name:
        complain(f"{resource_name} has no observations at all.")
    else:
        ends = [
            next(iter(store.list_observations("-infinity", "infinity", descending=last, page_size=1)), None)
            for last in (False, True)
        ]
        days = [clock.show_day(end.fact_range.lower) for end in ends if end and end.fact_range.lower]
        complain(f"There are observations from {days[0]} to {days[-1]}." if days else "The store has no observations.")


def tell_where_activity_is(store: Store, clock: Clock) -> None:
    starts: dict[str, list[datetime]] = defaultdict(list)
    for observer in store.activity_observers():
        if observer.first_at and observer.last_at:
            starts[observer.device] += [observer.first_at, observer.last_at]
    for device, moments in starts.items():
        complain(
            f"The device {device} has activity from {clock.show_day(min(moments))} to {clock.show_day(max(moments))}."
        )
    if not starts:
        complain("The store has no activity yet. With ActivityWatch running: everwas import http://localhost:5600")


def tell_categories(store: Store, asked: str) -> None:
    names = sorted(category_names(store))
    complain(f"Nothing there is in the category {asked}. The categories are: {', '.join(names) or 'none'}.")


def tell_fields(store: Store, resource_name: str, group_by: str) -> None:
    schema = find_type(store, resource_name)
    fields = ", ".join(f"/{name}" for name in sorted(schema.content["fields"] if schema else []))
    complain(f"Nothing there has a value at {group_by}. The fields of {resource_name} are: {fields}.")


def tell_unwatched_days(store: Store, clock: Clock, start: Moment, end: Moment, device: str | None) -> None:
    days = defaultdict(list)
    for day in store.activity_unwatched_days(
        start, end, time_zone=clock.name, day_start=clock.day_start, device=device
    ):
        days[day.device].append(clock.show_day(day.day_start))
    for name, found in days.items():
        more = f" and {len(found) - _SHOWN_DAYS} more days" if len(found) > _SHOWN_DAYS else ""
        complain(
            f"{name} has windows on {', '.join(found[:_SHOWN_DAYS])}{more}, of which its away watcher knows nothing. "
            "They are not counted."
        )


def tell_stray_buckets(store: Store) -> None:
    for stray in store.stray_buckets():
        rename = shlex.join(["everwas", "devices", "rename", UNKNOWN_HOST, stray.device, "--bucket", stray.bucket])
        complain(
            f"Events of {stray.bucket} are on the host unknown, and may not count rightly for {stray.device}. "
            f"If they are from {stray.device}, run: {rename}"
        )


def tell_if_new_category(store: Store, name: str | None) -> None:
    def plain(text: str) -> list[str]:
        return [level.strip() for level in text.casefold().split("/")]

    known = [*category_names(store), *(entry.category for entry in store.activity_entries() if entry.category)]
    if name and all(plain(name) != plain(each)[: len(plain(name))] for each in known):
        complain(f"{name} is a new category. The others are: {', '.join(sorted(set(known))) or 'none'}.")


def tell_overlaps(
    store: Store, clock: Clock, start: Moment, end: Moment, device: str | None, category: str | None
) -> None:
    """A sentence for each day on which two categories share half a minute or more."""
    days = defaultdict(set)
    for each in store.activity_overlaps(start, end, device=device, category=category):
        first, second = sorted([each.own_category, each.other_category])
        days[clock.day_of(each.start_at), first, second].add((each.start_at, each.end_at))
    for (_, first, second), stretches in days.items():
        starts, ends = zip(*stretches, strict=True)
        if (shared := sum((until - since for since, until in stretches), timedelta())) >= timedelta(seconds=30):
            when = clock.show_range(min(starts), max(ends))
            complain(f"{show_hours(shared)} hours count for both {first} and {second}, in {when}.")
