"""A browser's window is as private as its tab."""

import itertools
from datetime import timedelta

import pytest

import everwas
from everwas import Counts
from tests.support.activitywatch import bucket, event, export
from tests.support.data import ALWAYS, at, everwas_command, json_lines, rows

CLINIC = "https://myclinic.example/7"


def window(second, seconds, title, app="firefox"):
    return event(second / 60, seconds, app=app, title=title)


def windows(*events, host="laptop"):
    return export(bucket(list(events), host=host))


def tabs(*events, browser="firefox", host="laptop"):
    return export(bucket(list(events), f"aw-watcher-web-{browser}", "web.tab.current", host))


def titles(store):
    """Of every version."""
    records = map(everwas.client.exact_json.loads, store.export())
    return {title for record in records if (title := record.get("content", {}).get("title"))}


@pytest.mark.parametrize("action", ["hide", "skip"])
@pytest.mark.parametrize("order", list(itertools.permutations(["rule", "windows", "tabs"])), ids="-".join)
def test_in_every_order(store, db, load, action, order):
    shown = windows(
        window(0, 62, "two seconds before"),
        window(62, 1, "short"),
        window(63, 30, "long"),
        window(93, 0, "instant"),
        window(94, 10, "editor", "Code"),
        window(104, 10, "other browser", "Google Chrome"),
        window(117, 60, "three seconds after"),
        window(200, 2, "around a glance"),
        window(300, 60, "around an instant"),
    )
    visited = tabs(event(1, 60, url=CLINIC, tabCount=77), event(200.5 / 60, 1, url=CLINIC), event(5.5, 0, url=CLINIC))
    steps = {
        "rule": lambda: store.add_privacy_rule("clinic", action, batch_size=1),
        "windows": lambda: load(shown),
        "tabs": lambda: load(visited),
    }
    for step in order:
        steps[step]()
    assert titles(store) == {"two seconds before", "editor", "other browser"}
    assert sum(o.fact_range.upper > o.fact_range.lower for o in store.list_observations(*ALWAYS, "app-windows")) == 8
    assert any('tabCount": 77' in line for line in store.export()) == (action == "hide")

    before = rows(db)
    load(shown), load(visited)
    assert rows(db) == before and store.verify() == []


@pytest.mark.parametrize("action", ["hide", "skip"])
@pytest.mark.parametrize("grows", ["window", "tab"])
def test_growing_into_each_other(store, load, mode, action, grows):
    store.add_privacy_rule("clinic", action)
    for window_seconds, tab_seconds in [(61, 600), (120, 600)] if grows == "window" else [(600, 1), (600, 60)]:
        assert titles(store) <= {"Results"}
        load(windows(window(0 if grows == "window" else 60.5, window_seconds, "Results")))
        load(tabs(event(1, tab_seconds, url=CLINIC)))
        assert titles(store) == ({"Results"} if 1 in (window_seconds - 60, tab_seconds) else set())


def test_a_skipping_rule_takes_the_windows_that_it_matches_itself(store, load):
    load(tabs(event(0, 120, url=CLINIC)))
    load(windows(window(0, 60, "Clinic"), window(60, 60, "Results")))
    assert store.add_privacy_rule("clinic", "skip") == 2
    assert [(p.start_at, p.title) for p in store.activity_periods(*ALWAYS)] == [(at(1), None)]
    assert {o.resource_name for o in store.activity_observers()} == {"app-windows", "browser-tabs"}


def test_a_browser_that_borrows_tabs_and_a_device_that_is_joined(store, load):
    store.add_privacy_rule("clinic", "skip")
    load(tabs(event(0, 60, url=CLINIC), browser="chrome"))
    load(windows(window(0, 30, "borrowed", "Brave Browser")))
    load(windows(window(30, 30, "elsewhere", "Chromium"), host="old-name"))
    assert titles(store) == {"elsewhere"}
    store.rename_device("old-name", "laptop")
    assert titles(store) == set()


def test_a_skipped_tab_still_counts_once_its_empty_content_is_deleted(store, load):
    store.add_privacy_rule("clinic", "skip")
    load(tabs(event(0, 60, url=CLINIC)))
    load(tabs(event(5, 60, url="https://news.example")))
    load(windows(window(0, 30, "elsewhere"), host="old-name"))
    [empty] = store.list_entities(resource_name="activity-skipped-tabs")
    store.delete_entity(empty.entity_id)
    store.rename_device("old-name", "laptop")
    assert titles(store) == set()


def test_a_corrected_window_loses_its_earlier_title_too(store, load):
    load(windows(window(0, 60, "first")))
    [seen] = store.list_observations(*ALWAYS)
    other = store.create_entity("app-windows", {"app": "firefox", "title": "second"})
    store.update_entity(seen.version_id, seen.content | {"contentVersionId": other.version_id})
    store.add_privacy_rule("clinic")
    load(tabs(event(0, 60, url=CLINIC)))
    assert titles(store) == set()


def test_adding_a_rule_again_hides_the_windows_of_tabs_that_an_earlier_release_hid(store, load):
    load(tabs(event(0, 60, hiddenByRule=True)))
    load(windows(window(0, 60, "Results")))
    assert titles(store) == {"Results"}
    store.add_privacy_rule("clinic")
    assert titles(store) == set()


def test_forgotten_times_of_a_skipped_tab_stay_forgotten(store, load):
    store.add_privacy_rule("clinic", "skip")
    assert load(tabs(event(0, 60, url=CLINIC))).total == Counts(left_out=1)
    store.forget(*ALWAYS)
    load(tabs(event(0, 60, url=CLINIC)))
    assert list(store.list_observations(*ALWAYS)) == []


@pytest.mark.parametrize("path", ["/extra", "/extra/hiddenByRule"])
@pytest.mark.parametrize("is_retired_first", [True, False])
def test_hiding_outlives_the_retirement_of_extra(store, load, path, is_retired_first):
    def retire():
        for name in ("app-windows", "browser-tabs"):
            store.retire_field(name, path)

    load(windows(window(0, 60, "Clinic")))
    load(tabs(event(0, 60, url="https://news.example/"), event(2, 60, url=CLINIC)))
    for step in [retire, lambda: store.add_privacy_rule("clinic")][:: 1 if is_retired_first else -1]:
        step()
    load(windows(window(120, 60, "Results")))
    assert [(p.title, p.url) for p in store.activity_periods(*ALWAYS)] == [(None, None)] * 2
    [total] = store.activity_report(*ALWAYS)
    assert total.covered == timedelta(minutes=2) and store.verify() == []


@pytest.mark.parametrize("options", [[], ["--skip"]])
def test_a_rule_for_private_tabs(dsn, store, load, options):
    def visit(minute):
        private, usual = {"title": "Gift", "incognito": True}, {"title": "incognito", "incognito": False}
        load(tabs(event(minute, 60, **private), event(minute + 1, 60, **usual)))
        load(windows(window(60 * minute, 60, "Gift shop")))

    visit(0)
    assert json_lines(dsn, "private", "add", "--incognito", "--yes", *options)[0]["eventsMatched"] == 1
    visit(5)
    assert titles(store) == {"incognito"}
    assert "either" in everwas_command(dsn, "private", "add", "x", "--incognito", status=1).stderr
    everwas_command(dsn, "private", "remove", "--incognito")
    assert "No privacy rule" in everwas_command(dsn, "private", "remove", "--incognito", status=1).stderr
    visit(10)
    assert titles(store) == {"incognito", "Gift", "Gift shop"}
