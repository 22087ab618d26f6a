"""The times of saves, shown so that typing one back finds the version that was saved then."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from everwas.ui.clock import Clock

_ZONE = re.compile(r"(?<=\d)\s+(?:UTC|(?P<offset>[+-]\d\d:\d\d))\s*$", re.IGNORECASE)
_TIME = re.compile(r"[T ]\d\d?(?P<minutes>:\d\d)?(?P<seconds>:\d\d)?(?:[.,](?P<fraction>\d+))?", re.IGNORECASE)
_MICROSECOND = timedelta(microseconds=1)


def shown(clock: Clock, moment: datetime, *, exactly: bool = False) -> str:
    written = moment.astimezone(clock.zone).isoformat(" ", "microseconds" if exactly else "seconds")
    return re.sub(r"(?=[+-]\d\d:\d\d$)", " ", written).replace("+00:00", "UTC")


def shown_apart(clock: Clock, moments: Iterable[datetime]) -> dict[datetime, str]:
    """Times that share their second also show its fraction."""
    by_second: dict[datetime, set[datetime]] = {}
    for moment in moments:
        by_second.setdefault(moment.replace(microsecond=0), set()).add(moment)
    return {moment: shown(clock, moment, exactly=len(same) > 1) for same in by_second.values() for moment in same}


def typed_span(clock: Clock, text: str) -> tuple[datetime, datetime]:
    """The first and the last microsecond of the period, hour, minute or second that the text names."""
    if period := clock.period(text):
        return clock.start_of(period.first), clock.start_of(period.end).astimezone(UTC) - _MICROSECOND
    first = clock.moment(_ZONE.sub(lambda zone: zone["offset"] or "Z", text)).astimezone(UTC)
    if not (typed := _TIME.search(text)):
        return first, first
    if typed["seconds"]:
        return first, first + (10 ** max(6 - len(typed["fraction"] or ""), 0) - 1) * _MICROSECOND
    return first, first + timedelta(minutes=1 if typed["minutes"] else 60) - _MICROSECOND


def local_span(clock: Clock, text: str) -> tuple[str, str]:
    """The same for times without a zone. Those have every hour, also one that the clocks skip."""
    if period := clock.period(text):
        return f"{period.first} 00:00", f"{period.end - timedelta(days=1)} 23:59:59.999999"
    is_written_out = re.fullmatch(r"[\d-]+[Tt ][\d:.,]+", text)
    own = Clock("UTC") if is_written_out else clock
    first, last = (str(each.astimezone(own.zone).replace(tzinfo=None)) for each in typed_span(own, text))
    return first, last


def typed_moment(clock: Clock, text: str) -> datetime:
    """A day or a minute means its start. A second means its end, since `shown` cuts the fraction."""
    first, last = typed_span(clock, text)
    return last if last - first < timedelta(seconds=1) else first
