"""Removing text never changes hours."""

import json
from random import Random

import pytest

import everwas
from tests.support.activitywatch import away, bucket, event, export, seconds
from tests.support.canaries import tables
from tests.support.data import SOAK, at, everwas_command, json_lines, on_a_terminal
from tests.support.working_day import APPS, WORDS, add_rules, some_export, totals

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
