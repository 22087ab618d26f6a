"""Totals for each category, beside those of ActivityWatch's own code for the query that its web interface sends."""

import csv
import json
import random
from datetime import UTC, date, datetime, timedelta

import pytest

from tests.support.activitywatch import ActivityWatch, bucket, classes_of, event, export, made_up_buckets, seconds
from tests.support.cluster import ROOT
from tests.support.data import at

SAMPLES = ROOT.parent / "shared/activitywatch"
YEARS = [(datetime(2020, 1, 1, tzinfo=UTC), datetime(2030, 1, 1, tzinfo=UTC))]


@pytest.fixture
def both(store, load, tmp_path):
    """Gives our totals and theirs, for each range."""

    def compare(buckets, categories, always_active=None, ranges=YEARS):
        load(export(*buckets))
        settings = {"classes": classes_of(categories), "always_active_pattern": always_active}
        assert {rule.problem for rule in store.set_categories(settings)} == {None}
        theirs = ActivityWatch(tmp_path).report(buckets, categories, ranges, always_active)
        return [
            ({key or "Uncategorized": covered for key, covered in seconds(store, "category", span).items()}, totals)
            for span, (_, totals) in zip(ranges, theirs, strict=True)
        ]

    return compare


def test_generated_days(both):
    buckets = made_up_buckets(date(2026, 3, 2), 7, mean_seconds=40)
    windows, tabs, away = buckets
    tabs["id"], chance = "aw-watcher-web-firefox", random.Random(1)
    for each in tabs["events"]:
        each["data"] = each["data"] | {"audible": chance.random() < 0.5}
    for each in away["events"][::4]:
        each["data"] = {"status": "afk"}
    categories = {
        "Work/Writing": {"regex": "Editor", "select_keys": ["app"]},
        "Work/Acme": "acme",
        "Tests": {"regex": r"(?i:TEST) run \d\b", "priority": 25},
        "Web": "firefox",
        "News": {"regex": "news", "select_keys": ["title"]},
        "Mail": {"regex": "Inbox|Chat", "select_keys": ["app"], "weight": 1},
        "Addresses/Are/Not/Seen": r"\.example",
    }
    first = datetime(2026, 3, 2, tzinfo=UTC)
    ranges = [(first, first + timedelta(7)), (first + timedelta(1), first + timedelta(2))]
    for ours, theirs in both([windows, tabs, away], categories, "^Chat$|Inbox", ranges):
        assert len(theirs) == 7 and ours == pytest.approx(theirs, rel=0.001)


def from_csv(name, kind):
    with (SAMPLES / name).open(encoding="utf-8") as file:
        events = [
            {"timestamp": row.pop("timestamp"), "duration": float(row.pop("duration")), "data": row}
            for row in csv.DictReader(file)
        ]
    return bucket(events, kind, kind)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the real exports are not beside this checkout")
@pytest.mark.parametrize(
    ("name", "always_active"),
    [("desktop", None), ("desktop", "LockApp|video"), ("android", None), ("csv", None), ("csv", "report")],
)
def test_real_exports(both, name, always_active):
    if name == "csv":
        buckets = [from_csv("window-events.csv", "currentwindow"), from_csv("afk-events.csv", "afkstatus")]
    else:
        buckets = list(json.loads((SAMPLES / f"{name}-export.json").read_bytes())["buckets"].values())
    categories = {
        "Work": "code|powershell|program[12]|aplikacja [1-4]",
        "Web": {"regex": "firefox|żółta", "select_keys": ["app"]},
        "Work/Reviews": "review",
        "Work/Money": "budget",
        "Food": {"regex": "recipe|Aplikacja 1$", "priority": 25},
        "Lessons": "lesson|ZAŻÓŁĆ",
    }
    [(ours, theirs)] = both(buckets, categories, always_active)
    assert len(theirs) > 3 and ours == pytest.approx(theirs, rel=0.001)


def test_the_differences_that_the_manual_lists(both):
    windows = [
        event(0, 600, app="Outer"),
        event(2, 60, app="Inner"),
        event(20, 60, app="Reader", document="com.example.extra"),
        event(22, 30, app="Reader", package="com.example.extra"),
        event(30, 60, app="Vivaldi-stable"),
    ]
    sound = bucket([event(30, 60, url="https://x/", audible=True)], "aw-watcher-web-chrome", "web.tab.current")
    present = bucket([event(0, 1500, status="not-afk")], "afk", "afkstatus")
    categories = {name: name for name in ("outer", "inner", "extra", "vivaldi")}
    [(ours, theirs)] = both([bucket(windows), sound, present], categories, ranges=[(at(0), at(60))])
    assert ours == {"outer": 600, "inner": 60, "Uncategorized": 60, "extra": 30, "vivaldi": 60}
    assert theirs == {"outer": 120, "inner": 60, "extra": 90}
