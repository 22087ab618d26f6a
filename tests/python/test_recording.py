"""One event is one event, whatever its bucket is called and whichever form it comes in."""

import json
from datetime import timedelta

import pytest

import everwas
from everwas import Counts
from tests.support.activitywatch import bucket, event, export
from tests.support.cluster import connect
from tests.support.concurrency import in_background, waiting
from tests.support.data import ALWAYS, at, everwas_command, json_lines
from tests.support.releases import run_released

EVENTS = [event(0, 600, app="Editor", title="a"), event(10, 300, app="Mail", title="")]
ROWS = ["2026-03-01 12:00:00+00:00,600.0,Editor,a", "2026-03-01 12:10:00+00:00,300.0,Mail,"]
DESCRIBED = {"id": "windows", "type": "currentwindow", "hostname": "laptop"}
FORMS = {
    "own": export(bucket(EVENTS)),
    "synced": export(bucket(EVENTS, "windows-synced-from-laptop")),
    "unknown host": export(bucket(EVENTS, "other", host="unknown")),
    "bare": json.dumps(EVENTS),
    "list": json.dumps({"buckets": [bucket(EVENTS)]}),
    "apart": json.dumps({"buckets": {"windows": DESCRIBED}, "events": {"windows": EVENTS}}),
    "text durations": export(bucket([each | {"duration": str(each["duration"])} for each in EVENTS])),
    "csv": "\n".join(["timestamp,duration,app,title", *ROWS]),
    "index": "\n".join([",id,timestamp,duration,app,title", *(f"{n},{n + 5},{row}" for n, row in enumerate(ROWS))]),
    "timedelta": "timestamp,duration,app,title\n"
    + "\n".join(ROWS).replace("600.0", "0 days 00:10:00").replace("300.0", "0 days 00:05:00.000000"),
    "data column": "timestamp,duration,data\n"
    + "".join(f'{each["timestamp"]},{each["duration"]},"{each["data"]}"\n' for each in EVENTS),
}


def titles(store):
    return [each.observed.get("title") for each in store.list_observations(*ALWAYS)]


@pytest.mark.parametrize("first", FORMS)
def test_every_form_gives_the_same_events_and_brings_no_forgotten_one_back(store, load, first):
    assert load(FORMS[first]).total == Counts(added=2)
    assert [(row.observations, row.covered.total_seconds()) for row in store.summarize(*ALWAYS, "app-windows")] == [
        (2, 900)
    ]
    store.forget(*ALWAYS, containing={"app": "Mail"})
    for form, content in FORMS.items():
        assert load(content).total == Counts(already_there=1, left_out=1), form
    assert (titles(store), store.verify()) == (["a"], [])


def test_a_missing_key_matches_an_empty_cell_and_another_host_does_not_match(store, load):
    load(export(bucket([EVENTS[0], event(10, 300, app="Mail")])))
    assert load(FORMS["csv"]).total == Counts(already_there=2)
    assert load(export(bucket(EVENTS, host="desk"))).total == Counts(added=2)


def test_a_copy_grows_the_event_and_leaves_it_with_its_observer(store, load):
    load(FORMS["own"])
    report = load(export(bucket([EVENTS[0] | {"duration": 700}, EVENTS[1] | {"duration": 1}], "copy")))
    assert (report.total, report.total.shorter) == (Counts(grown=1, already_there=1), 1)
    assert len({each.content["observerVersionId"] for each in store.list_observations(*ALWAYS)}) == 1


@pytest.mark.parametrize("form", ["own", "csv"])
def test_what_format_1_imported_or_forgot_is_recognised(cluster, new_database, format_1, file, form):
    dsn = new_database("")
    cluster.install(dsn, format_1)
    program = "import everwas, sys\nwith everwas.connect(sys.argv[1]) as s:\n everwas.import_file(s, sys.argv[2])\n"
    forgetting = " s.forget('-infinity', 'infinity', containing={'app': 'Mail'})"
    run_released(format_1, "-c", program + forgetting, dsn, file(FORMS[form]))
    cluster.install(dsn)
    with everwas.connect(dsn) as store:
        for content in FORMS.values():
            assert everwas.import_file(store, file(content)).total == Counts(already_there=1, left_out=1)


def test_host_names_the_device_of_unknown_buckets_and_must_apply(dsn, file):
    for minute, host in enumerate(["desk", "lap"]):
        tabs = bucket([event(minute, url="https://a.example/")], "aw-watcher-web-firefox", "web.tab.current", "unknown")
        everwas_command(dsn, "import", file(export(tabs)), "--host", host)
    assert [each["device"] for each in json_lines(dsn, "devices")] == ["desk", "lap"]
    for option in (["--host", "x"], ["--bucket", "x"], ["--follow"]):
        assert option[0] in everwas_command(dsn, "import", file(FORMS["own"]), *option, status=1).stderr


def test_a_csv_belongs_to_the_bucket_in_its_name(store, load):
    load(FORMS["csv"], "aw-events-export-aw-watcher-window_desk-2026-03-01.csv")
    assert [each.bucket for each in store.activity_observers()] == ["aw-watcher-window_desk"]


def test_a_stopwatch_waits_until_it_has_stopped(store, load):
    for running, counts in [(True, Counts(left_out=1)), (False, Counts(added=1))]:
        assert (
            load(export(bucket([event(0, 60, label="x", running=running)], "s", "general.stopwatch"))).total == counts
        )


def test_later_imports_follow_a_renamed_device(dsn, store, load):
    load(FORMS["own"])
    everwas_command(dsn, "devices", "rename", "laptop", "work")
    assert load(export(bucket([*EVENTS, event(20, 60, app="New")]))).total == Counts(added=1, already_there=2)
    assert [(row.key, row.covered) for row in store.activity_report(*ALWAYS, "device")] == [
        ("work", timedelta(minutes=16))
    ]
    assert "laptop" in everwas_command(dsn, "devices", "rename", "laptop", "x", status=1).stderr


def test_an_entry_by_hand_can_be_corrected_either_way(dsn, store):
    for end, outcome in [("13:00", "added"), ("14:00", "grown"), ("12:30", "shrunk")]:
        assert json_lines(dsn, "add", "2026-03-01 12:00", end, "Meeting")[0]["outcome"] == outcome
    assert [(p.title, p.start_at, p.end_at) for p in store.activity_periods(*ALWAYS)] == [("Meeting", at(0), at(30))]
    assert "not after" in everwas_command(dsn, "add", "9:00", "8:00", "x", status=1).stderr


def test_an_import_decides_in_its_turn(dsn, store, load):
    load(FORMS["own"])
    with connect(dsn) as other:
        with other.transaction():
            everwas.Store(other).delete_entity(next(store.list_observations(*ALWAYS)).entity_id)
            later = in_background(load, export(bucket([EVENTS[0] | {"duration": 999}], "copy")))
            waiting(dsn)
        assert later.result().total == Counts(left_out=1)
