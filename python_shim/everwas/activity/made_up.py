"""Made-up days at a computer, as its watchers would record them. They are the same in every run."""

import itertools
import random
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple

from everwas.activity.items import Bucket
from everwas.activity.recording import Recorder
from everwas.client import Store

CATEGORIES = {
    "Work/Acme": "acme",
    "Work/Lighthouse": "lighthouse",
    "Mail and chat": "^(Mail|Chat)$",
    "Reading": r"news\.example|wiki\.example",
}
# An application, its titles, the site if it is the browser, and how often it is chosen.
_TASKS = [
    ("Editor", "acme/billing_{}.py", None, 6),
    ("Terminal", "~/acme: test run {}", None, 2),
    ("Firefox", "Acme ticket {}", "tickets.acme.example", 2),
    ("Editor", "lighthouse/chapter-{}.md", None, 4),
    ("Mail", "Inbox ({})", None, 2),
    ("Chat", "Team room {}", None, 1),
    ("Firefox", "Tide tables, page {}", "wiki.example", 2),
    ("Firefox", "Morning news {}", "news.example", 1),
    ("Firefox", "Trains to the coast {}", "travel.example", 1),
    ("Player", "Sea songs, track {}", None, 1),
]


def record_days(store: Store, days: Iterable[date], device: str) -> None:
    happenings = sorted((each for day in days for each in made_up_day(day)), key=lambda each: each.bucket_type)
    for bucket_type, group in itertools.groupby(happenings, lambda each: each.bucket_type):
        events = [
            {"startAt": each.start, "endAt": each.start + timedelta(seconds=each.seconds), "content": each.data}
            for each in group
        ]
        store.record_events(Recorder(store, Bucket(f"{bucket_type}_{device}", bucket_type, device)).source, events)
    for name, pattern in CATEGORIES.items():
        store.add_category(name, pattern)


class Happening(NamedTuple):
    bucket_type: str
    start: datetime
    seconds: float
    data: dict[str, Any]


def made_up_day(day: date, *, mean_seconds: float = 100, titles: int = 12) -> Iterator[Happening]:
    chance = random.Random(day.toordinal())
    now = datetime.combine(day, time(8), UTC) + timedelta(minutes=chance.randrange(75))
    for _ in range(chance.randint(1, 2) if day.weekday() > 4 else chance.randint(4, 6)):
        began, end = now, now + timedelta(minutes=chance.randint(50, 110))
        while now < end:
            [(app, title, site, _)] = chance.choices(_TASKS, [task[3] for task in _TASKS])
            for _ in range(chance.randint(2, 12)):
                number, seconds = chance.randrange(1, titles), round(chance.expovariate(1 / mean_seconds), 3)
                yield Happening("currentwindow", now, seconds, {"app": app, "title": title.format(number)})
                if site:
                    tab = {"url": f"https://{site}/{number}", "title": title.format(number)}
                    yield Happening("web.tab.current", now, seconds, tab)
                now += timedelta(seconds=seconds, milliseconds=chance.randint(900, 1100))
        yield Happening("afkstatus", began, (now - began).total_seconds(), {"status": "not-afk"})
        away = timedelta(minutes=chance.randint(10, 45))
        yield Happening("currentwindow", now, away.total_seconds(), {"app": "Player", "title": "Paused"})
        yield Happening("afkstatus", now, away.total_seconds(), {"status": "afk"})
        now += away
