"""The times of saves, shown so that typing one back finds the version that was saved then."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from everwas.ui.clock import Clock

_ZONE = re.compile(r"(?<=\d)\s+(?:UTC|(?P<offset>[+-]\d\d:\d\d))\s*$", re.IGNORECASE)
_SECONDS = re.compile(r"[T ]\d\d:\d\d:\d\d(?:[.,](?P<fraction>\d+))?", re.IGNORECASE)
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
    """The first and the last microsecond of the period, or of the second, that the text names."""
    if period := clock.period(text):
        return clock.start_of(period.first), clock.start_of(period.end).astimezone(UTC) - _MICROSECOND
    first = clock.moment(_ZONE.sub(lambda zone: zone["offset"] or "Z", text)).astimezone(UTC)
    seconds = _SECONDS.search(text)
    untyped_digits = max(6 - len(seconds["fraction"] or ""), 0) if seconds else 0
    return first, first + (10**untyped_digits - 1) * _MICROSECOND


def typed_moment(clock: Clock, text: str) -> datetime:
    """A day means its start, as on the command line. A second means its end, since `shown` cuts the fraction."""
    first, last = typed_span(clock, text)
    return first if clock.period(text) else last
