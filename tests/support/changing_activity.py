"""Random changes to a few days of activity, by every way that there is, and reports worked out from the periods."""

import itertools
from collections import defaultdict
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import everwas
from everwas.activity.items import Bucket
from everwas.activity.recording import Recorder
from tests.support.activitywatch import bucket, export
from tests.support.data import ALWAYS, field

FIRST = datetime(2026, 3, 6, tzinfo=UTC)
KEYS = ["app", "title", "domain", "category", "device"]
CATEGORIES = ["Work", "Work/Acme", "Fun"]
DEVICES = ["desk", "lap", "unknown"]
# One is half an hour off, and the clocks of another change in these days.
ZONES = ["UTC", "Asia/Kolkata", "America/Los_Angeles"]
_WORDS = ["acme", "chess", "invoice", "zoom"]
_EVENT_TYPES = ["app-windows", "app-windows", "afk-status", "browser-tabs", "stopwatch"]
_RULE_TYPES = ["activity-categories", "activity-presence-rules"]
CHANGES, COMMITTING = {}, set()


def change(commits=False):
    def register(method):
        CHANGES[method.__name__] = method
        COMMITTING.update([method.__name__] * commits)
        return method

    return register


class Changer:
    """Each change may be refused, or find nothing to change, which is an `IndexError`."""

    def __init__(self, store, random, folder):
        self.store, self.random, self._folder = store, random, folder
        self.pick, self._recorded, self._jobs = random.choice, [], itertools.count()

    def moment(self):
        """Often a few seconds from midnight, where one day's events fill another's gaps."""
        seconds = self.pick([self.random.randint(-9, 9), self.random.randint(-4000, 4000), 40_000])
        return FIRST + timedelta(days=self.pick([0, 1, 1, 2, 2, 5]), seconds=seconds)

    def span(self):
        start = self.moment()
        return start, start + timedelta(seconds=self.pick([0, 1, 3, 600, 5000, 5000, 100_000]))

    def _events(self):
        kind, host = self.pick(["window", "window", "away", "tab", "stopwatch"]), self.pick(DEVICES)
        name, bucket_type, data = {
            "window": ("windows", "currentwindow", self._window),
            "away": ("afk", "afkstatus", lambda: {"status": self.pick(["afk", "not-afk", "not-afk"])}),
            "tab": (f"aw-watcher-web-{self.pick(['chrome', 'brave'])}", "web.tab.current", self._tab),
            "stopwatch": ("timer", "general.stopwatch", lambda: {"label": self._text()}),
        }[kind]
        return Bucket(name, bucket_type, host), [(*self.span(), data()) for _ in range(4)]

    def _text(self):
        return f"{self.pick(_WORDS)} {self.random.randrange(3)}"

    def _window(self):
        return {"app": self.pick(["Brave", "Chrome", "Editor"]), "title": self.pick([self._text()] * 3 + [""])}

    def _tab(self):
        return {"url": f"https://{self.pick(_WORDS)}.example/", "audible": self.pick([True, False])}

    def _record(self, source, events, **options):
        sent = [{"startAt": start, "endAt": end, "content": data} for start, end, data in events]
        self.store.record_events(Recorder(self.store, source).source, sent, **options)

    def _observation(self):
        name = self.pick([*_EVENT_TYPES, "activity-assignments"])
        return self.pick(list(self.store.list_observations(*ALWAYS, name)))

    def _content(self):
        return self.store.get_entity(self.store.get_version(self._observation().content["contentVersionId"]).entity_id)

    def _one_of(self, *names):
        return self.pick(list(self.store.list_entities(resource_name=self.pick(names))))

    def _other_texts(self, content):
        texts = {name: self.pick(_WORDS) for name in ("title", "label", "pattern") if name in content}
        return texts | {name: self.pick(DEVICES) for name in ("device", "host") if name in content} or {"status": "afk"}

    def _anything(self):
        return self.pick([self._content, lambda: self._one_of(*_RULE_TYPES, "activity-observers")])()

    @change()
    def record(self):
        self._recorded.append(self._events())
        self._record(*self._recorded[-1])

    @change()
    def fill_a_gap_at_midnight(self):
        """The event ends before a day that it changes, or begins after one."""
        midnight, source = FIRST + timedelta(self.pick([1, 2])), Bucket("edge", "currentwindow", "tablet")
        start = midnight + timedelta(seconds=self.pick([-3, -2, -1.5, 0.5, 1, 2]))
        self._record(source, [(start, start + timedelta(seconds=0.5), self._window())])

    @change(commits=True)
    def import_a_file(self):
        source, events = self._events()
        sent = [
            {"timestamp": a.isoformat(), "duration": (b - a).total_seconds(), "data": data} for a, b, data in events
        ]
        (self._folder / "file").write_text(export(bucket(sent, source.name, source.type, source.host)))
        everwas.import_file(self.store, self._folder / "file")

    @change()
    def grow_or_shrink(self):
        source, events = self.pick(self._recorded)
        others = [(start, start + (end - start) * self.pick([0.1, 2]), data) for start, end, data in events]
        self._record(source, others, correct_ends=True)

    @change()
    def observe_again(self):
        seen = self._observation().content
        self.store.observe(seen["observerVersionId"], seen["contentVersionId"], *self.span())

    @change()
    def move_an_observation(self):
        seen, (start, end) = self._observation(), self.span()
        self.store.update_entity(seen.version_id, seen.content | {"startAt": start, "endAt": end})

    @change()
    def correct_what_was_seen(self):
        seen = self._observation()
        content = self.store.get_version(seen.content["contentVersionId"])
        corrected = self.store.update_entity(content.version_id, content.content | self._other_texts(content.content))
        self.store.update_entity(seen.version_id, seen.content | {"contentVersionId": corrected.version_id})

    @change()
    def edit(self):
        head = self._anything()
        self.store.update_entity(head.version_id, head.content | self._other_texts(head.content))

    @change()
    def delete_an_observation(self):
        self.store.delete_entity(self._observation().entity_id)

    @change()
    def delete_a_content(self):
        self.store.delete_entity(self._content().entity_id)

    @change()
    def delete_a_rule_or_observer(self):
        self.store.delete_entity(self._one_of(*_RULE_TYPES, "activity-observers").entity_id)

    @change(commits=True)
    def forget(self):
        start = self.moment()
        self.store.forget(start, start + timedelta(minutes=5), resource_name=self.pick(_EVENT_TYPES), batch_size=2)

    @change(commits=True)
    def retire(self):
        fields = [("app-windows", "/title"), ("browser-tabs", "/audible"), ("stopwatch", "/label")]
        self.store.retire_field(*self.pick([*fields, ("activity-assignments", "/device"), ("browser-tabs", "/url")]))

    @change()
    def redefine_windows(self):
        """Without the field extra, a window that has no title counts as hidden."""
        fields = {name: field("string") for name in ("app", "title", "url")}
        self.store.define_type("app-windows", fields | self.pick([{}, {"extra": field("json")}]))

    @change()
    def archive(self):
        self.store.archive_entity(self._anything().entity_id)

    @change()
    def archive_an_assignment(self):
        self.store.archive_entity(self._one_of("activity-assignments").entity_id)

    @change()
    def redact(self):
        head = self.pick([self._content, lambda: self._one_of("app-windows")])()
        self.store.archive_entity(head.entity_id)
        self.store.redact(head.entity_id, self._other_texts(head.content))

    @change()
    def revert(self):
        entity = self.pick([self._anything, self._observation])()
        self.store.revert_entity(next(iter(self.store.list_versions(entity.entity_id))).version_id)

    @change()
    def undo(self):
        job = {"job": next(self._jobs)}
        with self.store.context(**job):
            self.pick([self.edit, self.add_a_category, self.archive, self.rename])()
        self.store.undo(job)

    @change()
    def rename(self):
        self.store.rename_device(self.pick(DEVICES), self.pick(DEVICES), self.pick([None, "windows", "timer", "afk"]))

    @change()
    def assign(self):
        start, device = self.moment(), self.pick([None, *DEVICES])
        self.store.assign_category(start, start + timedelta(hours=3), self.pick([*CATEGORIES, ""]), device)

    @change()
    def remove_an_entry(self):
        self.store.remove_entry(self.pick(self.store.activity_entries()).entry_id)

    @change()
    def add_a_category(self):
        fields = self.pick([None, ["domain"]])
        self.store.add_category(self.pick(CATEGORIES), self.pick([*_WORDS, "editor"]), fields=fields)

    @change()
    def add_a_presence_rule(self):
        self.store.add_presence_rule(self.pick(_WORDS))

    @change(commits=True)
    def add_a_privacy_rule(self):
        self.store.add_privacy_rule(self._text(), self.pick(["hide", "skip"]))

    def some_question(self):
        start = self.moment() - timedelta(hours=self.pick([0, 20]))
        return {
            "from_at": start,
            "to_at": start + timedelta(hours=self.pick([1, 30, 200])),
            "group_by": self.pick([None, *KEYS]),
            "bucket": self.pick([None, "hour", "day", "day", "week"]),
            "time_zone": self.pick(ZONES),
            "day_start": self.pick([time(0), time(4)]),
            "device": self.pick([None, self.pick([None, *(each.device for each in self.store.activity_observers())])]),
            "category": self.pick([None, None, "Work", ""]),
        }


def _bucket_starts(start, end, unit, time_zone, day_start):
    """Every zone here is a whole number of half hours from UTC."""
    if unit is None:
        return [start]
    first = start.replace(minute=0, second=0, microsecond=0) - timedelta(8)
    halves = (first + timedelta(minutes=30 * n) for n in range((end - first) // timedelta(minutes=30) + 1))

    def begins(local):
        return (
            local.minute == 0
            if unit == "hour"
            else local.time() == day_start and (unit == "day" or not local.weekday())
        )

    return [moment for moment in halves if begins(moment.astimezone(ZoneInfo(time_zone)))]


def worked_out(
    periods, from_at, to_at, group_by=None, bucket=None, time_zone=None, day_start=None, device=None, category=None
):
    """What `activity_report` must give, by bucket and key."""
    starts, parts = _bucket_starts(from_at, to_at, bucket, time_zone, day_start), defaultdict(list)
    for period in periods:
        is_wanted = category is None or f"{period.category or ''}/".startswith(f"{category}/")
        if is_wanted and device in (None, period.device):
            for first, last in itertools.pairwise([*starts, to_at]):
                start, end = max(period.start_at, first, from_at), min(period.end_at, last)
                if start < end:
                    parts[first, group_by and getattr(period, group_by)].append((start, end))
    totals = defaultdict(timedelta)
    for row, spans in parts.items():
        reached = from_at
        for start, end in sorted(spans):
            totals[row] += max(end, reached) - max(start, reached)
            reached = max(end, reached)
    return totals


def check_reports(store, questions=()):
    """Those questions, and all the days by each key."""
    days = {"from_at": FIRST - timedelta(2), "to_at": FIRST + timedelta(20)}
    periods = store.activity_periods(*ALWAYS)
    for question in [*(days | {"group_by": key} for key in KEYS), *questions]:
        reported = {(row.bucket_start, row.key): row.covered for row in store.activity_report(**question)}
        assert reported == worked_out(periods, **question), question
    return periods
