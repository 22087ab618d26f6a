"""Removing text never changes hours."""

import json
from datetime import timedelta
from random import Random

import pytest

import everwas
from tests.support.activitywatch import away, bucket, event, export, seconds
from tests.support.canaries import tables
from tests.support.data import ALWAYS, SOAK, at, everwas_command, json_lines, on_a_terminal
from tests.support.working_day import APPS, WORDS, add_rules, some_export, some_stretch, totals

CALL = export(bucket([event(0, 3600, app="firefox", title="Dr. Lee's clinic: Jitsi")]), away((0, 60, "afk")))


@pytest.mark.soaked
@pytest.mark.parametrize("seed", range(40 if SOAK else 4))
def test_no_rule_that_hides_changes_a_total(dsn, store, file, new_database, seed):
    random = Random(seed)
    day = file(some_export(random))
    patterns = [*random.sample(WORDS, 2), *random.sample(APPS[:3], 2), "(?incognito)"]
    random.shuffle(patterns)
    add_rules(store, Random(seed))
    everwas.import_file(store, day)
    before = totals(store)
    for pattern in patterns:
        store.add_privacy_rule(pattern, batch_size=random.choice([7, None]))
        assert totals(store) == before, pattern
    assert everwas.import_file(store, day).total.added == 0
    assert (totals(store), store.verify()) == (before, [])

    with everwas.connect(new_database()) as other:
        add_rules(other, Random(seed))
        for pattern in patterns:
            other.add_privacy_rule(pattern)
        everwas.import_file(other, day)
        assert totals(other) == before

    # A pattern that is one word has nothing left to match, so taking it out moves nothing either.
    words = set(patterns) & set(WORDS)
    for word in words:
        store.remove_private_mentions(word)
        store.remove_privacy_rule(word)
    store.refresh_activity()
    assert totals(store) == before
    assert [source for source, text in tables(dsn) for word in words if word in str(text).lower()] == []


def test_hidden_time_follows_its_rules(store, load):
    store.add_presence_rule("jitsi")
    store.add_category("Health", "clinic")
    load(CALL)
    store.add_privacy_rule("clinic")
    assert seconds(store, "category") == {"Health": 3600}
    store.set_categories([{"name": "Health", "pattern": "dentist", "priority": 3}])
    assert seconds(store, "category") == {"Health": 3600}
    store.add_category("Web", "firefox", priority=4)
    assert seconds(store, "category") == {"Web": 3600}
    store.remove_presence_rule("jitsi")
    assert seconds(store) == {}


def test_hidden_time_counts_the_same_in_another_store(store, load, file, new_database):
    store.add_presence_rule("jitsi")
    store.add_category("Health", "lee")
    store.add_privacy_rule("clinic")
    load(CALL)
    with everwas.connect(new_database()) as other:
        other.set_categories(store.export_categories() | {"always_active_pattern": "jitsi"})
        everwas.import_file(other, file("\n".join(store.export_events())))
        assert seconds(other, "category") == {"Health": 3600}


def test_a_copy_is_known_though_the_rules_have_changed(store, load):
    store.add_privacy_rule("clinic")
    load(CALL)
    store.add_category("Health", "lee")
    assert load(CALL.replace('"windows"', '"renamed"')).total.added == 0


@pytest.mark.parametrize("is_asked", [False, True])
def test_rules_and_notes_that_have_the_text_are_named_and_can_lose_it(dsn, store, load, is_asked):
    load(CALL)
    store.add_presence_rule(r"dr\. lee")
    store.add_category("Health", r"^Dr\. Lee's clinic: Jitsi$")
    store.assign_category(at(0), at(10), "Own", note="Dr. Lee rang")
    store.assign_category(at(5), at(10), "Later")
    before, adding = seconds(store, "category"), ["private", "add", r"^dr\. lee"]
    said = everwas_command(dsn, *adding, "--yes")
    assert said.stdout.count("has that text too") == 3 and "--remove-mentions" in said.stderr
    if is_asked:
        assert "Take it out?" in on_a_terminal(dsn, *adding, typed="y\ny\n")[1]
    else:
        assert len(json_lines(dsn, *adding, "--yes", "--remove-mentions")[0]["mentions"]) == 3
    assert [json.loads(line) for line in store.export() if "lee" in line.lower() and "action" not in line] == []
    assert seconds(store, "category") == before == {"Health": 3000, "Own": 300, "Later": 300}


@pytest.mark.soaked
@pytest.mark.parametrize("seed", range(40 if SOAK else 3))
def test_forgetting_changes_nothing_outside_the_events_that_it_removes(store, load, seed):
    random = Random(seed)
    load(some_export(random))
    add_rules(store, random)
    stretch = some_stretch(random)
    start, end = stretch["from_at"], stretch["to_at"]
    kinds = ("app-windows", "browser-tabs", "stopwatch")
    going = [each.fact_range for kind in kinds for each in store.list_observations(start, end, resource_name=kind)]
    # A neighbour had filled half of a gap beside each.
    gap = timedelta(seconds=2.5)
    outside = [
        (ALWAYS[0], min(start, *(each.lower for each in going)) - gap),
        (max(end, *(each.upper for each in going)) + gap, ALWAYS[1]),
    ]
    before = [totals(store, span) for span in outside]
    store.forget(start, end, batch_size=random.choice([3, None]))
    assert [totals(store, span) for span in outside] == before
    assert (store.activity_periods(start + gap, end - gap), store.verify()) == ([], [])


def test_forgetting_five_minutes_takes_five_minutes(dsn, store, load):
    windows = [event(0, 10800, app="code"), event(180, 300, app="private"), event(185, 3300, app="code")]
    load(export(bucket(windows), away((0, 240, "not-afk"))))
    store.assign_category(at(0), at(240), "Acme")
    forgetting = ["forget", at(180).isoformat(), at(185).isoformat()]
    said = everwas_command(dsn, *forgetting, "--dry-run").stdout
    assert ("0:05 less for Acme" in said, "private" in said, "not-afk" in said) == (True, True, False)
    everwas_command(dsn, *forgetting, "--yes")
    assert seconds(store, "category") == {"Acme": 235 * 60}
    assert store.forget(at(180), at(185), "afk-status").observations_deleted == 1


def test_an_away_record_goes_on_growing_after_its_stretch_is_forgotten(store, load):
    load(export(bucket([event(1, 60, app="a")]), away((-60, 5, "not-afk"), (1, 1, "not-afk"))))
    assert store.forget(at(-90), "infinity").observations_deleted == 2
    load(export(bucket([event(10, 600, app="b")]), away((1, 30, "not-afk"), (31, 5, "afk"))))
    assert seconds(store, "app") == {"b": 600}
