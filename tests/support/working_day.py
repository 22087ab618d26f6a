"""A seeded working day in which every way of counting time meets the others."""

from datetime import timedelta

from tests.support.activitywatch import bucket, event, export, seconds
from tests.support.data import ALWAYS, at

WORDS = ["acme", "clinic", "globex", "jitsi", "chess"]
APPS = ["Firefox", "Brave", "Ladybird", "Editor", "Jitsi"]
CATEGORIES = ["Work", "Work/A", "Work/B", "Own"]
FIELDS = [None, None, ["title"], ["tab"], ["url"], ["domain"], ["app"], ["package", "classname"]]


def _events(random, data, longest):
    # Hidden events of two buckets that start in the same microsecond are taken for copies.
    events, minute = [], random.randint(0, 5) + random.randrange(1, 2**8) / 2**8
    while minute < 240:
        length = random.randint(1, longest)
        events.append(event(minute, 60 * length - random.choice([0, 0, 3]), **data()))
        minute += length + random.choice([0, 0, 0, 4])
    return events


def some_export(random):
    def text():
        return " ".join(random.sample([*WORDS, "mail", "news", "memo"], 2))

    def address():
        return f"https://{random.choice(WORDS)}.example/{random.choice(['', *WORDS])}"

    def window():
        more = random.choice([{}] * 4 + [{"url": address()}, {"package": text(), "classname": text()}])
        return {"app": random.choice(APPS), "title": text()} | more

    def tab():
        return {"url": address(), "title": text(), "audible": random.random() < 0.5, "incognito": random.random() < 0.1}

    buckets = [bucket(_events(random, lambda: {"label": text()}, 9)[::9], "aw-stopwatch", "general.stopwatch", "lap")]
    for host in ("lap", "desk"):
        statuses = _events(random, lambda: {"status": random.choice(["afk", "not-afk"])}, 60)
        buckets += [bucket(_events(random, window, 12), host=host), bucket(statuses, "afk", "afkstatus", host)]
    for browser, host in [("firefox", "unknown"), ("chrome", "lap"), ("ladybird", "desk")]:
        buckets.append(bucket(_events(random, tab, 20), f"aw-watcher-web-{browser}", "web.tab.current", host))
    # Only its bucket tells that the last is a browser, so that comes before its windows.
    return export(buckets[-1], *buckets[:-1])


def some_rule(random):
    return {
        "name": random.choice(CATEGORIES),
        "pattern": random.choice([*WORDS, *APPS]),
        "priority": random.choice([None, None, 15, 25]),
        "position": random.choice([None, 1]),
        "fields": random.choice(FIELDS),
    }


def some_stretch(random):
    from_at = at(random.randint(0, 200))
    return {"from_at": from_at, "to_at": from_at + timedelta(minutes=random.randint(1, 60))}


def add_rules(store, random):
    for _ in range(8):
        store.add_category(**some_rule(random))
    store.add_presence_rule("jitsi")
    store.assign_category(**some_stretch(random), category=random.choice(CATEGORIES))
    for category in (None, "Own"):
        store.add_entry(**some_stretch(random), label=random.choice(WORDS), category=category)


def totals(store, span=ALWAYS):
    """By device and category."""
    devices = {observer.device for observer in store.activity_observers()}
    return {(d, name): n for d in devices for name, n in seconds(store, "category", span, device=d).items()}
