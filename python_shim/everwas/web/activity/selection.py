"""The activity that an address selects: a period, and perhaps a device and a category."""

import re
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any, Self
from urllib.parse import urlencode

from everwas import Invalid
from everwas.client import activity_types
from everwas.client.activity_results import ActivityObserver, ActivityTotal
from everwas.ui.periods import Period
from everwas.web.site import Visit


@dataclass(frozen=True)
class Selection:
    visit: Visit
    period: Period
    device: str | None
    # Empty text selects the time that has no category.
    category: str | None

    @classmethod
    def of(cls, visit: Visit) -> Self:
        period = visit.clock.period(name := visit.asked("period") or "this-week")
        if period is None:
            raise Invalid(f"{name!r} is not a period; write one like 2026, 2026-10, 2026-W41 or 2026-10-06.")
        return cls(visit, period, visit.asked("device"), visit.request.query_params.get("category"))

    @property
    def span(self) -> tuple[datetime, datetime]:
        return self.visit.clock.start_of(self.period.first), self.visit.clock.start_of(self.period.end)

    def in_year(self) -> Self:
        return replace(self, period=Period.around(self.period.first, "year"))

    def link(self, path: str = "/activity", **changes: object) -> str:
        """An address with this selection and nothing else of the present one. None removes a parameter."""
        query = {"period": self.period.name, "device": self.device, "category": self.category} | changes
        return f"{path}?{urlencode({name: value for name, value in query.items() if value is not None})}"

    def file_name(self, *figures: str | None) -> str:
        parts = [*figures, self.period.name, self.device, "uncategorised" if self.category == "" else self.category]
        return "-".join(re.sub(r"\W+", "-", part[:40]) for part in parts if part)

    def report(self, key_name: str | None = None, bucket: str | None = None, **more: Any) -> list[ActivityTotal]:
        clock = self.visit.clock
        asked: dict[str, Any] = {"bucket": bucket, "device": self.device, "category": self.category} | more
        return self.visit.store.activity_report(
            *self.span, key_name, time_zone=clock.name, day_start=clock.day_start, **asked
        )

    def latest_day(self) -> date | None:
        """The day of the device's newest window or entry, in any period."""
        lasts = [each.last_at for each in _counted(self.visit) if each.last_at and self.device in (None, each.device)]
        return self.visit.clock.day_of(max(lasts)) if lasts else None


def _counted(visit: Visit) -> list[ActivityObserver]:
    types = (activity_types.WINDOWS, activity_types.STOPWATCH)
    return [each for each in visit.store.activity_observers() if each.resource_name in types]


def devices(visit: Visit) -> list[str]:
    """Those that can have time in a report."""
    return sorted({each.device for each in _counted(visit)})
