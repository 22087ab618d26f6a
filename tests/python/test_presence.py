"""What counts though the keyboard is idle, and what counts nowhere."""

from datetime import date

import pytest

import everwas
from tests.support.activitywatch import away, bucket, event, export, seconds
from tests.support.data import ALWAYS, at


def playing(*events, name="aw-watcher-web-firefox", host="laptop"):
    played = [event(minute, 60 * length, url="https://video.example/", audible=on) for minute, length, on in events]
    return bucket(played, name, "web.tab.current", host)


IDLE = away((0, 10, "not-afk"), (10, 50, "afk"))


def test_sound_counts_while_its_browser_is_in_front(store, load):
    windows = [event(0, 1800, app="firefox"), event(30, 600, app="Editor"), event(40, 1200, app="Google Chrome")]
    load(export(bucket(windows), IDLE, playing((0, 20, True), (20, 5, False), (25, 35, True))))
    assert seconds(store, "app") == {"firefox": 1500}
    assert seconds(store, "domain", (at(15), at(27))) == {"video.example": 420}
    load(export(playing((50, 30, True), name="aw-watcher-web-chrome"), playing((20, 5, True), host="desk")))
    assert seconds(store, "app") == {"firefox": 1500, "Google Chrome": 600}


def test_sound_counts_in_a_hidden_window_and_in_one_with_its_own_address(store, load):
    store.add_privacy_rule("lecture")
    windows = [event(0, 1800, app="firefox", title="Lecture"), event(30, 1800, app="firefox", url="https://own/")]
    load(export(bucket(windows), IDLE, playing((0, 60, True))))
    assert seconds(store, "domain") == {None: 1800, "own": 1800}


def test_a_call_counts_whole(store, load):
    windows = [event(5, 1500, app="Zoom"), event(30, 600, app="x", title="Meet – Acme"), event(40, 600, app="Editor")]
    load(export(bucket(windows), IDLE))
    assert seconds(store) == {None: 300}
    rule = store.add_presence_rule("^zoom")
    assert store.add_presence_rule("^zoom") == rule
    store.add_presence_rule("Meet(?!ing)|editor", ignore_case=False)
    assert seconds(store, "app") == {"Zoom": 1500, "x": 600}
    assert seconds(store, span=(at(20), at(35))) == {None: 900}

    store.archive_entity(rule)
    store.create_entity("activity-presence-rules", {"pattern": "a("})
    warnings = []
    assert seconds(store, "app", on_warning=warnings.append) == {"Zoom": 300, "x": 600}
    assert ["a(" in warning for warning in warnings] == [True]
    assert store.remove_presence_rule("Meet(?!ing)|editor") == 1
    assert seconds(store) == {None: 300}
    with pytest.raises(everwas.NotFound):
        store.remove_presence_rule("never added")


def delete_content(store, resource_name, minute):
    *_, seen = store.list_observations(at(minute), at(minute + 0.01), resource_name)
    store.delete_entity(store.entity_id_of(seen.content["contentVersionId"]))


def test_an_observation_whose_content_was_deleted_counts_nowhere(store, load):
    windows = [event(0, 598, app="firefox"), event(10, 600, app="Editor"), event(20, 600, app="firefox")]
    stopwatch = bucket([event(90, 60, label="x")], "timer", "general.stopwatch")
    load(export(bucket(windows), away((0, 15, "not-afk")), playing((20, 10, True)), stopwatch))
    assert seconds(store, "app") == {"firefox": 599 + 600, "Editor": 301, None: 60}
    delete_content(store, "app-windows", 10)
    delete_content(store, "browser-tabs", 20)
    delete_content(store, "stopwatch", 90)
    assert (seconds(store, "app"), store.activity_entries()) == ({"firefox": 598}, [])
    delete_content(store, "afk-status", 0)
    assert seconds(store, "app") == {"firefox": 598 + 600}

    load(export(away((24 * 60, 1, "afk"), (1, 1, "afk"))))
    delete_content(store, "afk-status", 1)
    assert [day.day_start.date() for day in store.activity_unwatched_days(at(0), at(60))] == [date(2026, 3, 1)]
    assert store.activity_periods(*ALWAYS) == []
