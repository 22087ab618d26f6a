"""Removing text never changes hours."""

import everwas
from tests.support.activitywatch import away, bucket, event, export, seconds

CALL = export(bucket([event(0, 3600, app="firefox", title="Dr. Lee's clinic: Jitsi")]), away((0, 60, "afk")))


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
