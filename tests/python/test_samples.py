"""Real ActivityWatch exports, where they lie beside the checkout."""

import json
from datetime import timedelta

import pytest

import everwas
from tests.support.cluster import ROOT
from tests.support.data import ALWAYS, everwas_command, json_lines, rows

SAMPLES = ROOT.parent / "shared/activitywatch"
pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the real exports are not beside this checkout")

# Observations, instants among them, and milliseconds covered.
EXPECTED = {
    "desktop-export.json": {
        "app-windows": (2427, 860, 23_477_421),
        "afk-status": (35, 1, 61_550_093),
        "browser-tabs": (1280, 18, 24_048_545),
    },
    "android-export.json": {"app-windows": (300, 1, 13_293_493)},
    "window-events.csv": {"app-windows": (300, 63, 25_616_305)},
    "afk-events.csv": {"afk-status": (1328, 7, 2_566_715_181)},
}


def milliseconds(duration):
    return round(duration / timedelta(milliseconds=1))


@pytest.mark.parametrize("name", EXPECTED)
def test_counts_and_covered_times(store, db, name):
    assert everwas.import_file(store, SAMPLES / name).total.refused == 0
    for resource_name, expected in EXPECTED[name].items():
        [row] = store.summarize(*ALWAYS, resource_name)
        instants = sum(o.fact_range.upper_inc for o in store.list_observations(*ALWAYS, resource_name))
        assert (row.observations, instants, milliseconds(row.covered)) == expected
    before = rows(db)
    everwas.import_file(store, SAMPLES / name)
    assert rows(db) == before


def test_from_import_to_deletion_on_the_command_line(dsn):
    assert [source["added"] for source in json_lines(dsn, "import", SAMPLES / "desktop-export.json")] == [
        2427,
        35,
        1280,
        0,
    ]

    summary = ["summary", "app-windows", "all", "--by", "/app"]
    at_the_keyboard = ["--during", "afk-status", "--during-containing", json.dumps({"status": "not-afk"})]
    overall, present = ({row["key"]: row for row in json_lines(dsn, *summary, *more)} for more in ([], at_the_keyboard))
    assert [
        (overall[app]["observations"], overall[app]["covered"], present[app]["covered"])
        for app in ("firefox.exe", "Code.exe")
    ] == [
        (1295, 13880.031, 12170.291),
        (559, 3758.092, 3065.785),
    ]
    assert "3:22:50.291" in everwas_command(dsn, *summary, *at_the_keyboard).stdout

    observation = json_lines(dsn, "observations", "2023-11-19 13:00", "2023-11-19 14:00", "--type", "app-windows")[0]
    [window] = json_lines(dsn, "get", observation["content"]["contentVersionId"])
    assert [referrer["entityId"] for referrer in json_lines(dsn, "referrers", window["entityId"])] == [
        observation["entityId"]
    ]
    everwas_command(dsn, "delete", window["entityId"])
    assert "410" in everwas_command(dsn, "get", window["entityId"], status=1).stderr


def test_the_report(store):
    everwas.import_file(store, SAMPLES / "desktop-export.json")
    total, apps, sites = (
        {row.key: milliseconds(row.covered) for row in store.activity_report(*ALWAYS, key)}
        for key in (None, "app", "domain")
    )
    assert (total[None], apps["firefox.exe"], apps["Code.exe"]) == (20_072_854, 13_504_100, 3_640_948)
    assert sites["notes.example"] == 2_605_488
    on_sites = (p.end_at - p.start_at for p in store.activity_periods(*ALWAYS) if p.domain)
    assert milliseconds(sum(on_sites, timedelta())) == 11_809_919
