"""A privacy rule binds every writer."""

import pytest

import everwas
from everwas import Counts
from tests.support.activitywatch import bucket, event, export
from tests.support.data import ALWAYS, at, field

SECRET = {"app": "firefox", "title": "My clinic"}


def versions_of(store):
    """What an older package, or a file of versions, would send."""
    names = ["entityId", "versionId", "previousVersionId", "category", "schemaVersionId", "content"]
    records = map(everwas.client.exact_json.loads, store.export())
    return [{name: record[name] for name in names} for record in records if record["record"] == "version"]


def test_every_way_of_saving_is_refused(store, load, mode):
    load(export(bucket([event(0, app="firefox", title="News")])))
    store.define_index("app-windows", ["/title"], is_unique=True)
    store.add_privacy_rule("clinic")
    [window] = store.list_entities(resource_name="app-windows")
    for save in [
        lambda: store.create_entity("app-windows", SECRET),
        lambda: store.update_entity(window.version_id, {"extra": {"deep": ["a%20CLINIC"]}}),
        lambda: store.put_entities("app-windows", ["/title"], [SECRET]),
    ]:
        with pytest.raises(everwas.Conflict) as refusal:
            save()
        assert refusal.value.rule == "ACTIVITY-3" and "clinic" not in refusal.value.detail
    assert store.update_entity(window.version_id, {"title": "Weather"})


def test_other_types_are_free_even_with_the_name_of_an_events(store):
    store.add_privacy_rule("clinic")
    for name in ("notes", "stopwatch", "aw-notes"):
        store.define_type(name, {"title": field("string")})
        note = store.create_entity(name, {"title": "clinic"})
        store.observe(note.version_id, note.version_id, at(0), at(1))
        assert store.create_entity(name, {"title": "clinic"})


def test_a_file_of_versions_loses_only_what_matches(store, load, new_database):
    with everwas.connect(new_database()) as other:
        source = {"bucket": "b", "host": "h", "type": everwas.activity.kinds.kind_of("currentwindow").schema_content()}
        other.record_events(source, [{"startAt": at(0), "endAt": at(1), "content": c} for c in (SECRET, {"app": "x"})])
        lines = b"\n".join(map(everwas.client.exact_json.dumps, versions_of(other)))
    store.add_privacy_rule("clinic", "skip")
    report = load(lines)
    assert report.total == Counts(added=5, refused=2) and "privacy rule" in report.refusals[0].cause
    assert [period.app for period in store.activity_periods(*ALWAYS)] == ["x"]


@pytest.mark.parametrize("is_rule_first", [True, False])
def test_a_rule_binds_what_follows_it_in_its_own_batch(store, load, new_database, is_rule_first):
    load(export(bucket([event(0, **SECRET)])))
    with everwas.connect(new_database()) as other:
        other.add_privacy_rule("clinic")
        rule, events = versions_of(other), versions_of(store)
    with everwas.connect(new_database()) as empty:
        if is_rule_first:
            with pytest.raises(everwas.Conflict, match="privacy rule"):
                empty.submit(rule + events, atomic=True)
        else:
            assert all(receipt.created for receipt in empty.submit(events + rule, atomic=True))


def test_an_archived_rule_applies_nowhere_and_a_retry_or_a_restore_is_exempt(store, load, new_database):
    store.add_privacy_rule("clinic")
    [rule] = store.list_entities(resource_name="activity-privacy-rules")
    store.archive_entity(rule.entity_id)
    load(export(bucket([event(0, **SECRET)])))
    store.create_entity("app-windows", SECRET)
    assert len(list(store.search_activity("clinic"))) == 1

    store.revert_entity(rule.version_id)
    with pytest.raises(everwas.Conflict):
        store.create_entity("app-windows", SECRET)
    assert not any(r.created for r in store.submit([v for v in versions_of(store) if v["content"] == SECRET]))
    with everwas.connect(new_database()) as other:
        other.restore(store.export())
        assert other.verify() == [] and len(list(other.search_activity("clinic"))) == 1


def test_an_unusable_rule_stops_other_writers_of_events_too(store, load):
    load(export(bucket([event(0, app="x")])))
    store.add_privacy_rule("fine")
    store.create_entity("activity-privacy-rules", {"pattern": "y(", "action": "hide"})
    with pytest.raises(everwas.Conflict, match=r"y\("):
        store.create_entity("app-windows", {"app": "y"})
