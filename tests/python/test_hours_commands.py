"""The commands for rules, corrections and timesheets."""

import json
import os
from datetime import UTC, date, datetime, timedelta

import pytest

import everwas
from everwas.ui.clock import Clock
from everwas.ui.periods import Period
from tests.support.activitywatch import away, bucket, event, export, seconds, tabs
from tests.support.data import at, everwas_command, json_lines


def test_exported_categories_are_utf_8_in_any_locale(dsn, store):
    store.add_category("Ärzte", "漢")
    printed = everwas_command(dsn, "category", "export", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout
    assert json.loads(printed) == store.export_categories()


def test_categories(dsn, store, file, tmp_path):
    rules = [(["Work"], {"type": "none"}), (["Work", "A"], {"type": "regex", "regex": r"\ba", "ignore_case": True})]
    rules.append((["Bad"], {"type": "regex", "regex": "("}))
    settings = {"classes": [{"name": name, "rule": rule} for name, rule in rules], "always_active_pattern": "Zoom"}
    store.add_category("Work/A", "old")
    everwas_command(dsn, "category", "add", "Play", "p\x1b", "--priority", "-5", "--fields", "domain, app")
    imported = everwas_command(dsn, "category", "import", file(f"\ufeff{json.dumps(settings)}"), status=1)
    assert ", Bad: The pattern" in imported.stderr and "imported: 1. Its always-active" in imported.stdout
    assert "are: Play, Work/A." in everwas_command(dsn, "report", "--category", "work").stderr
    assert "-5 app,domain any p\\u001b" in " ".join(everwas_command(dsn, "category", "list").stdout.split())

    listed = json_lines(dsn, "category", "list")
    assert [rule["pattern"] for rule in listed] == ["p\x1b", r"\ba"]
    everwas_command(dsn, "category", "export", tmp_path / "rules.json")
    assert "--force" in everwas_command(dsn, "category", "export", tmp_path / "rules.json", status=1).stderr
    assert everwas_command(dsn, "category", "export").stdout == (tmp_path / "rules.json").read_text()
    assert json_lines(dsn, "category", "remove", "Play") == [{"rulesRemoved": 1, "moves": []}]
    store.add_category("Later", "x")
    everwas_command(dsn, "category", "import", tmp_path / "rules.json", "--remove-others")
    assert json_lines(dsn, "category", "list") == listed


@pytest.mark.parametrize(
    ("content", "cause"),
    [("null", "neither an export"), (r'["\u0000"]', "0000"), (" " * 11 * 2**20, "over 10 MiB")],
    ids=["null", "nul", "large"],
)
def test_a_file_that_holds_no_categories(dsn, file, content, cause):
    assert cause in everwas_command(dsn, "category", "import", file(content), status=1).stderr


def test_presence_rules(dsn, store, load):
    load(export(bucket([event(0, 3600, app="Zoom")]), away((0, 5, "not-afk"))))
    everwas_command(dsn, "active", "add", "zoom")
    assert seconds(store) == {None: 3600}
    assert everwas_command(dsn, "active", "list").stdout.split() == ["CASE", "PATTERN", "any", "zoom"]
    everwas_command(dsn, "active", "remove", "zoom")
    assert seconds(store) == {None: 300}


def test_assigning_adding_and_removing(dsn, store, load):
    load(export(bucket([event(0, 1800, app="Editor"), event(30, 600, app="Player")])))
    store.add_category("Work", "editor")
    assign = ["assign", "2026-03-01 12:10", "13:00", "Acme", "--note", "agreed"]
    moved = [{"category": "Work", "moved": 1200}, {"category": None, "moved": 600}]
    assert json_lines(dsn, *assign, "--dry-run")[0].items() >= {"entryId": None, "moved": moved}.items()
    *said, _, undo = map(str.strip, everwas_command(dsn, *assign).stdout.splitlines())
    assert said == ["This moves 0:30 hours:", "0:20 from Work to Acme", "0:10 from (uncategorised) to Acme"]

    assert "already covers 0:05" in everwas_command(dsn, "add", "2026-03-01 12:35", "13:00", "Call").stderr
    days = ["add", "2026-03-05 9:00", "2026-03-07 9:00", "Fair"]
    assert "is 48:00 hours" in everwas_command(dsn, *days, status=1).stderr
    assert everwas_command(dsn, *days, "--yes").stderr == ""
    _, assignment, entry = everwas_command(dsn, "entries", "2026-03-01").stdout.splitlines()
    assert assignment.split()[1:] == ["2026-03-01", "12:10", "0:50", "assignment", "(all)", "Acme", "(agreed)"]
    everwas_command(dsn, *undo.split("everwas ")[1].split())
    everwas_command(dsn, "entries", "remove", entry.split()[0])
    assert [each["label"] for each in json_lines(dsn, "entries")] == ["Fair"]
    assert seconds(store, "category", (at(0), at(60))) == {"Work": 1800, None: 600}


def test_stretches_as_people_type_them():
    clock = Clock("Europe/Oslo")
    start, end = clock.stretch("2026-03-28 23:00", "4:00")
    assert (start, end - start) == (datetime(2026, 3, 28, 22, tzinfo=UTC), timedelta(hours=4))
    start, end = clock.stretch("23:00", "01:00")
    assert timedelta() <= datetime.now(UTC) - start < timedelta(hours=25) and end - start == timedelta(hours=2)
    assert clock.show(clock.stretch("Monday 9:00", "11:00")[1], "%a %H:%M") == "Mon 11:00"
    assert [Period.named(day, date(2026, 3, 10)).first.day for day in ("monday", "tue", "wednesday")] == [9, 10, 4]
    for slip in [("15:00", "14:00"), ("9:00", "9:00"), ("2026-03-02 23:00", "2026-03-02 01:00")]:
        with pytest.raises(everwas.Invalid, match="not after the start"):
            clock.stretch(*slip)


@pytest.mark.parametrize("day", ["2026-03-29", "2026-10-25"])
def test_the_night_after_the_clocks_change_is_plain(day):
    clock = Clock("Europe/Oslo")
    start, end = clock.stretch(f"{day} 23:00", "02:30")
    assert end - start == timedelta(hours=3.5)
    with pytest.raises(everwas.Invalid, match="skip or repeat"):
        clock.stretch(f"{day} 01:00", "02:30")


def test_a_rounded_report_totals_its_rows_and_any_says_what_is_in_two(dsn, store, load):
    days = [event(0, 480, app="a"), event(24 * 60, 480, app="a"), event(60, 1000, app="b")]
    load(export(bucket(days), bucket([event(60, 600, app="c")], host="desk")))
    store.add_category("A", "a")
    store.add_category("B", "b")
    twice = "By category, 0:10 hours are in two rows"
    for options, total in [((), "0:45"), (("--up",), "1:15"), (("--by", "category", "--bucket", "day"), "1:00")]:
        printed = everwas_command(dsn, "report", "2026-03", "--round", "15m", *options).stdout
        assert f"to 0:15: {total} hours" in printed and twice in printed
    sheet = everwas_command(dsn, "report", "2026-03", "--round", "0.1h", "--csv")
    assert [line.split(",")[1:3] for line in sheet.stdout.splitlines()[1:]] == [["B", "0.3"], ["A", "0.3"], ["", "0.2"]]
    assert "0:48 hours" in sheet.stderr and twice in sheet.stderr
    assert twice in everwas_command(dsn, "report", "2026-03").stdout
    assert "two rows" not in everwas_command(dsn, "report", "2026-03", "--device", "laptop").stdout
    assert "whole minutes" in everwas_command(dsn, "report", "--round", "0.5m", status=2).stderr
    assert "needs --round" in everwas_command(dsn, "report", "--up", status=1).stderr


@pytest.mark.parametrize(
    ("name", "first", "later"),
    [
        (
            "aw-watcher-web-firefox",
            tabs((0, 9, "https://a.example"), host="laptop"),
            tabs((20, 9, "https://b.example")),
        ),
        ("window_laptop", away((0, 9, "not-afk")), bucket([event(0, app="a")], "window_laptop", host="unknown")),
    ],
)
def test_a_report_tells_of_a_devices_bucket_on_the_unknown_host(dsn, load, name, first, later):
    load(export(first, bucket([event(20, 60, app="firefox")])))
    assert "devices rename" not in everwas_command(dsn, "report", "2026-03").stderr
    load(export(later))
    remedy = ["devices", "rename", "unknown", "laptop", "--bucket", name]
    assert " ".join(remedy) in everwas_command(dsn, "report", "2026-03").stderr
    everwas_command(dsn, *remedy)
    assert "devices rename" not in everwas_command(dsn, "report", "2026-03").stderr


def test_forgetting_tells_of_the_away_records_and_the_tabs_that_it_leaves(dsn, store, load):
    load(export(bucket([event(0, 3600, app="a")]), away((0, 60, "not-afk")), tabs((0, 60, "https://a.example"))))

    def told(first, last, *options):
        said = everwas_command(dsn, "forget", at(first).isoformat(), at(last).isoformat(), "--dry-run", *options)
        return ["outside the range stay: 1" in said.stdout, "tabs of that time stay" in said.stderr]

    assert told(10, 20) == told(-5, 20) == told(10, 70) == [True, False]
    assert told(0, 60) == told(10, 20, "--type", "app-windows") == told(0, 60, "--observer", "unknown") == [False] * 2
    assert told(0, 60, "--observer", "laptop") == [False, True]
