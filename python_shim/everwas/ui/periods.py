"""Days, weeks, months and years of the calendar, by the names that people give them."""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Self

_LONGEST_DAYS = {"day": 1, "week": 7, "month": 31, "year": 366}
_SYNONYMS = {"today": "this-day", "yesterday": "last-day"}
_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]


@dataclass(frozen=True)
class Period:
    unit: str
    first: date

    @classmethod
    def around(cls, day: date, unit: str) -> Self:
        monday = day - timedelta(days=day.weekday())
        return cls(unit, {"day": day, "week": monday, "month": day.replace(day=1), "year": date(day.year, 1, 1)}[unit])

    @classmethod
    def named(cls, text: str, today: date) -> Self | None:
        word = text.strip().lower()
        if relative := re.fullmatch("(this|last)-(day|week|month|year)", _SYNONYMS.get(word, word)):
            current = cls.around(today, relative[2])
            return current if relative[1] == "this" else current.previous
        for number, weekday in enumerate(_WEEKDAYS):
            if word in (weekday, weekday[:3]):
                return cls("day", today - timedelta(days=(today.weekday() - number) % 7))
        try:
            if re.fullmatch(r"\d{4}", word):
                return cls("year", date.fromisoformat(f"{word}-01-01"))
            if re.fullmatch(r"\d{4}-\d\d", word):
                return cls("month", date.fromisoformat(f"{word}-01"))
            return cls("week" if re.fullmatch(r"\d{4}-?w\d\d", word) else "day", date.fromisoformat(word.upper()))
        except ValueError:
            return None

    @property
    def name(self) -> str:
        if self.unit == "week":
            return "{:04}-W{:02}".format(*self.first.isocalendar())
        return self.first.isoformat()[: {"day": 10, "month": 7, "year": 4}[self.unit]]

    @property
    def end(self) -> date:
        """The first day after it, or else the calendar's last."""
        days = _LONGEST_DAYS[self.unit]
        if (date.max - self.first).days < days:
            return date.max
        return self.around(self.first + timedelta(days=days), self.unit).first

    @property
    def previous(self) -> Self:
        return self.around(self.first - timedelta(days=1), self.unit)

    @property
    def next(self) -> Self:
        return self.around(self.end, self.unit)
