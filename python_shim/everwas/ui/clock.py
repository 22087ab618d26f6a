"""Times as people type and read them."""

import math
import os
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import tzlocal

from everwas import Invalid
from everwas.client.calls import Moment
from everwas.ui.periods import Period

# Python reads any character between a date and a time, and so takes 2026-10-06-10 for ten o'clock.
_DATE_AND_TIME = re.compile(r"[\dW-]+[T ]\d.*")
# Without its minutes a time looks like an hour, and 14:00-15:00 like a range, though it has the form of an offset.
_PLAINLY_A_MOMENT = re.compile(r"now|.*[t ]\d\d:\d\d(:\d\d.*|\s*(z|\+.*))?", re.IGNORECASE)
_TIME_ALONE = re.compile(r"\s*(\d\d?)(:\d\d\S*)\s*")
# 1900 would otherwise be a year.
_LIKE_A_TIME_OF_DAY = re.compile(r"\s*(\d{1,4}|[\d:]+\s*[ap]\.?m\.?|\d\d?[.h]\d*)\s*", re.IGNORECASE)
# 23:00 01:00 goes over midnight, but 15:00 14:00 is a slip.
_LONGEST_NIGHT = timedelta(hours=16)


def _machine_zone() -> str:
    setting = os.environ.get("TZ", "").removeprefix(":")
    # POSIX writes a fixed zone as a name and its hours, with the sign that IANA's Etc zones have.
    if fixed := re.fullmatch(r"(?:[A-Za-z]{3,}|<.*>)([+-]?\d\d?)(?::00)?", setting):
        return f"Etc/GMT{int(fixed[1]):+}"
    return setting if setting and not setting.startswith("/") else tzlocal.get_localzone_name() or "UTC"


class Clock:
    def __init__(self, zone_name: str | None, day_start: time = time()) -> None:
        try:
            self.name = _machine_zone() if zone_name is None else zone_name
            self.zone = ZoneInfo(self.name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            whose = repr(zone_name) if zone_name is not None else f"of this machine (TZ={os.environ.get('TZ', '')})"
            raise Invalid(f"The time zone {whose} is unknown; give an IANA name, such as Europe/Oslo.") from None
        if day_start.tzinfo:
            raise Invalid("The start of the day is a local time; give it without an offset, such as 04:00.")
        self.day_start = day_start

    def today(self) -> date:
        return self.day_of(datetime.now(UTC))

    def day_of(self, moment: datetime) -> date:
        local = moment.astimezone(self.zone)
        return local.date() - timedelta(days=local.time() < self.day_start)

    def period(self, text: str) -> Period | None:
        """The day, week, month or year that the text names, if it names no time of day."""
        return Period.named(text, self.today())

    def start_of(self, day: date) -> datetime:
        return datetime.combine(day, self.day_start, self.zone)

    def moment(self, text: str) -> datetime:
        if period := self.period(text):
            return self.start_of(period.first)
        if text.strip().lower() == "now":
            return datetime.now(UTC)
        word, _, rest = text.strip().partition(" ")
        rest = re.sub(r"^\s*(?=\d:)", "0", rest)
        day = self.period(word)
        written = f"{day.first if day and day.unit == 'day' else word} {rest.strip()}".strip().upper()
        typed = None
        with suppress(ValueError):
            typed = datetime.fromisoformat(written) if _DATE_AND_TIME.fullmatch(written) else None
        if typed is None:
            raise Invalid(
                f"{text!r} is not a time; write today, last-week, 2026-10, 2026-10-06, '2026-10-06 14:00' "
                "or 2026-10-06T14:00:00+02:00."
            )
        if typed.tzinfo:
            return typed
        local = typed.replace(tzinfo=self.zone)
        if local.utcoffset() != local.replace(fold=1).utcoffset():
            raise Invalid(f"The clocks of {self.name} skip or repeat {text!r}; add an offset, such as {local:%z}.")
        return local

    def moment_on(self, day: date, text: str) -> datetime:
        """Like `moment`, but a time of day alone is on that day."""
        alone = _TIME_ALONE.fullmatch(text)
        if _LIKE_A_TIME_OF_DAY.fullmatch(text):
            raise Invalid(f"{text!r} is not a time; write one like 14:00, or with its day, like '2026-10-06 14:00'.")
        return self.moment(f"{day} {int(alone[1]):02}{alone[2]}" if alone else text).astimezone(UTC)

    def stretch(self, first: str, last: str) -> tuple[datetime, datetime]:
        """A stretch of work. One that goes over midnight and names no day is the latest that has begun."""
        start = self.moment_on(self.today(), first)
        day = self.day_of(start)
        try:
            end = self.moment_on(day, last)
            if end > start:
                return start, end
            shown = f"The end, {self.show(end)}, is not after the start, {self.show(start)}"
            refusal = Invalid(f"{shown}; give its day too.")
        except Invalid as error:
            # The clocks may change at that time on this day, while the next day is meant.
            refusal = error
        if _TIME_ALONE.fullmatch(first) and start > datetime.now(UTC):
            day -= timedelta(days=1)
        start, end = self.moment_on(day, first), self.moment_on(day + timedelta(days=1), last)
        if not start < end <= start + _LONGEST_NIGHT:
            raise refusal
        return start, end

    def optional_moment(self, text: str | None) -> datetime | None:
        return None if text is None else self.moment(text)

    def range(self, first: str, last: str | None) -> tuple[Moment, Moment]:
        """Without an end, a period means just that period, and a time means from then on."""
        start: Moment = "-infinity" if first.strip().lower() == "all" else self.moment(first)
        if last is None:
            period = self.period(first)
            return start, self.start_of(period.end) if period and period.end > period.first else "infinity"
        if re.fullmatch(r"\s*\d{4}\s*", last) and not re.fullmatch(r"\s*(\d{4}|all)\s*", first, re.IGNORECASE):
            raise Invalid(f"{last!r} could be a year or a time of day; write {last}-01-01, or the day with its time.")
        return start, self.moment(last)

    def range_to_delete(self, first: str, last: str | None) -> tuple[Moment, Moment]:
        """Like `range`, but a spelling that may mean less than it is read as is refused."""
        start, end = self.range(first, last)
        if isinstance(start, datetime) and end == "infinity" and not _PLAINLY_A_MOMENT.fullmatch(first.strip()):
            raise Invalid(f"{first!r} alone would mean from {self.show(start)} on; give the end too, as TO.")
        return start, end

    def show(self, moment: Moment, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
        if isinstance(moment, str):
            return moment
        try:
            return moment.astimezone(self.zone).strftime(pattern)
        except OverflowError:
            return moment.isoformat()

    def show_day(self, moment: datetime) -> str:
        return self.show(moment, "%Y-%m-%d")

    def show_days(self, start: datetime, end: datetime) -> str:
        """A range by its first and last days, if it is whole days."""
        first, after = self.day_of(start), self.day_of(end)
        if (self.start_of(first), self.start_of(after)) != (start, end):
            return self.show_range(start, end)
        last = after - timedelta(days=1)
        return f"{first:%a %Y-%m-%d}" + (f" to {last:%a %Y-%m-%d}" if last > first else "") + f" ({self.name})"

    def show_range(self, start: Moment, end: Moment) -> str:
        span = "all time" if (start, end) == ("-infinity", "infinity") else f"{self.show(start)} to {self.show(end)}"
        return f"{span} ({self.name})"


def step_starts(start: datetime, end: datetime, step: timedelta = timedelta(hours=1)) -> list[datetime]:
    # In UTC, because a day has 23 or 25 hours when the clocks change.
    start = start.astimezone(UTC)
    return [start + n * step for n in range(math.ceil((end - start) / step))]


def show_duration(duration: timedelta) -> str:
    milliseconds = duration // timedelta(milliseconds=1)
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes // 60}:{minutes % 60:02}:{rest // 1000:02}.{rest % 1000:03}"


def show_hours(duration: timedelta) -> str:
    """To the nearest minute."""
    minutes = (duration + timedelta(seconds=30)) // timedelta(minutes=1)
    return f"{minutes // 60}:{minutes % 60:02}"
