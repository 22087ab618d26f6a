"""Times as people type and read them."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import tzlocal

from everwas import Invalid
from everwas.client.calls import Moment


class Clock:
    def __init__(self, zone_name: str | None, day_start: time = time()) -> None:
        try:
            self.name = zone_name or tzlocal.get_localzone_name() or "UTC"
            self.zone = ZoneInfo(self.name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            whose = repr(zone_name) if zone_name else "of this machine"
            raise Invalid(f"The time zone {whose} is unknown; give an IANA name, such as Europe/Oslo.") from None
        if day_start.tzinfo:
            raise Invalid("The start of the day is a local time; give it without an offset, such as 04:00.")
        self._day_start = day_start

    def day(self, text: str) -> date | None:
        """The day that the text names, if it names no time of day."""
        word = text.strip().lower()
        if word in ("today", "yesterday"):
            now = datetime.now(self.zone)
            return now.date() - timedelta(days=(word == "yesterday") + (now.time() < self._day_start))
        with suppress(ValueError):
            return date.fromisoformat(word)
        return None

    def start_of(self, day: date) -> datetime:
        return datetime.combine(day, self._day_start, self.zone)

    def moment(self, text: str) -> datetime:
        if day := self.day(text):
            return self.start_of(day)
        if text.strip().lower() == "now":
            return datetime.now(UTC)
        word, _, rest = text.strip().partition(" ")
        try:
            typed = datetime.fromisoformat(f"{self.day(word) or word} {rest.strip()}".strip().upper())
        except ValueError:
            raise Invalid(
                f"{text!r} is not a time; write today, yesterday, 2026-10-06, '2026-10-06 14:00' "
                "or 2026-10-06T14:00:00+02:00."
            ) from None
        if typed.tzinfo:
            return typed
        local = typed.replace(tzinfo=self.zone)
        if local.utcoffset() != local.replace(fold=1).utcoffset():
            raise Invalid(f"The clocks of {self.name} skip or repeat {text!r}; add an offset, such as {local:%z}.")
        return local

    def optional_moment(self, text: str | None) -> datetime | None:
        return None if text is None else self.moment(text)

    def range(self, first: str, last: str | None) -> tuple[Moment, Moment]:
        """Without an end, a day means that day, and a time means from then on."""
        start: Moment = "-infinity" if first.strip().lower() == "all" else self.moment(first)
        if last is not None:
            return start, self.moment(last)
        day = self.day(first)
        return start, self.start_of(day + timedelta(days=1)) if day and day < date.max else "infinity"

    def show(self, moment: Moment, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
        if isinstance(moment, str):
            return moment
        try:
            return moment.astimezone(self.zone).strftime(pattern)
        except OverflowError:
            return moment.isoformat()

    def show_range(self, start: Moment, end: Moment) -> str:
        span = "all time" if (start, end) == ("-infinity", "infinity") else f"{self.show(start)} to {self.show(end)}"
        return f"{span} ({self.name})"


def show_duration(duration: timedelta) -> str:
    milliseconds = duration // timedelta(milliseconds=1)
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes // 60}:{minutes % 60:02}:{rest // 1000:02}.{rest % 1000:03}"
