"""The way out: events as ActivityWatch's export."""

import gzip
import json
from datetime import date

import pytest

import everwas
from everwas import Counts
from everwas.activity import add_entry, pull
from tests.support.activitywatch import bucket, event, export, made_up_buckets
from tests.support.data import ALWAYS, at, everwas_command, field, rows

ODD = {"app": 5, "title": 'a "b"\n\\ é😀', "nested": {"extra": [1.5, None]}, "extra": "own", "big": 10**17 + 1}


def exported(dsn, *options):
    return everwas_command(dsn, "export", "--format", "activitywatch", *options).stdout


def doings(store):
    return sorted(
        (p.device, p.start_at, p.end_at, p.app or "", p.title or "", p.url or "")
        for p in store.activity_periods(*ALWAYS)
    )


@pytest.fixture
def lived_in(store, load):
    """Two computers with namesake buckets, a renaming, hidden and skipped text, corrections and entries by hand."""
    day = made_up_buckets(date(2026, 3, 2), 1)
    for one in day:
        # ActivityWatch keeps times to the millisecond.
        for each in one["events"]:
            each |= {"timestamp": f"{each['timestamp'][:19]}Z", "duration": round(each["duration"])}
    tabs = [event(n, 60, url=f"https://{site}.example/") for n, site in enumerate(["clinic", "casino", "news"])]
    windows = [event(n, 60, app="firefox", title=f"Page {n}") for n in range(3)]
    for host in ("desk", "old-name"):
        load(export(bucket(windows, host=host), bucket(tabs, "aw-watcher-web-firefox", "web.tab.current", host)))
    load(export(*day, bucket([event(9, 5, **ODD)], "a/b"), bucket([event(0, 1, key=1)], "own", "my.watcher")))
    store.rename_device("old-name", "attic")
    store.add_privacy_rule("clinic")
    store.add_privacy_rule("casino", "skip")
    add_entry(store, at(100), at(160), "Meeting")
    add_entry(store, at(100), at(130), "Meeting")
    add_entry(store, at(200), at(230), "Call", "desk")
    [seen, _] = store.list_observations(at(2), at(3), "app-windows")
    retitled = store.update_entity(seen.content["contentVersionId"], {"app": "firefox", "title": "Corrected"})
    store.update_entity(seen.version_id, seen.content | {"contentVersionId": retitled.version_id})
    return store


def test_activitywatch_imports_it_and_a_pull_from_there_gives_the_same(dsn, lived_in, activitywatch, new_database):
    text = exported(dsn)
    assert [word for word in ("clinic", "casino", "Page 0", "Page 1") if word in text] == []
    activitywatch.ask("import", text.encode())
    with everwas.connect(new_database()) as empty:
        assert pull(empty, activitywatch.url).total == Counts(added=text.count('{"timestamp"'))
        assert doings(empty) == doings(lived_in) and len(doings(empty)) > 100
        for key in ("app", "title", "domain", "device"):
            assert empty.activity_report(*ALWAYS, key) == lived_in.activity_report(*ALWAYS, key)
    before = doings(lived_in)
    assert pull(lived_in, activitywatch.url, everything=True).total == Counts(already_there=text.count('{"timestamp"'))
    assert doings(lived_in) == before


def test_it_adds_nothing_to_its_own_store_and_all_to_another(dsn, db, lived_in, load, new_database, file):
    text, before = exported(dsn), rows(db)
    count = text.count('{"timestamp"')
    assert (load(text).total, rows(db)) == (Counts(already_there=count), before)
    assert [e["data"] for b in json.loads(text)["buckets"].values() for e in b["events"] if "big" in e["data"]] == [ODD]

    with everwas.connect(new_database()) as other:
        add_entry(other, at(300), at(310), "Its own")
        assert everwas.import_file(other, file(text)).total == Counts(added=count)
        assert [(e.label, e.device, e.end_at) for e in other.activity_entries(*ALWAYS)] == [
            ("Meeting", "unknown", at(130)),
            ("Call", "desk", at(230)),
            ("Its own", "unknown", at(310)),
        ]
        assert load("\n".join(other.export_events())).total == Counts(added=1, already_there=count)
        assert doings(other) == doings(lived_in)


def test_events_of_no_bucket_and_of_a_watchers_own_type_go_out_and_are_known_again(dsn, store, db, load):
    load(export(bucket([event(0, app="orphan")], "gone"), bucket([event(1, app="emptied")])))
    store.delete_entity(next(o.observer_id for o in store.activity_observers() if o.bucket == "gone"))
    [seen] = store.list_observations(at(1), at(2))
    store.delete_entity(store.get_version(seen.content["contentVersionId"]).entity_id)
    kind = {"resourceName": "songs", "displayName": "S", "description": "S", "fields": {"song": field("string")}}
    song = {"startAt": at(0), "endAt": at(1), "content": {"song": "Tune"}}
    store.record_events({"bucket": "player", "host": "desk", "type": kind}, [song])

    text, before = exported(dsn), rows(db)
    assert [(b["type"], b["events"][0]["data"]) for b in json.loads(text)["buckets"].values()] == [
        ("currentwindow", {"app": "orphan"}),
        ("everwas.songs", {"song": "Tune"}),
    ]
    assert (load(text).total, rows(db)) == (Counts(already_there=2), before)


def test_a_range_and_a_device_keep_whole_events(dsn, load):
    windows = [event(n, 90, app=f"{n}") for n in (0, 2, 4, 6)]
    tabs = bucket([event(3, url="u")], "tabs", "web.tab.current", "unknown")
    load(export(bucket(windows), bucket(windows, host="desk"), tabs))
    text = exported(dsn, "--from", at(3).isoformat(), "--to", at(6).isoformat(), "--device", "laptop")
    assert [(b["hostname"], [e["duration"] for e in b["events"]]) for b in json.loads(text)["buckets"].values()] == [
        ("laptop", [90, 90]),
        ("unknown", [1]),
    ]
    assert json.loads(exported(dsn, "--from", "2999")) == {"buckets": {}}
    refused = everwas_command(dsn, "export", "--format", "activitywatch", "--device", "none", status=1)
    assert "No observer has the device none" in refused.stderr and refused.stdout == ""
    assert "need --format" in everwas_command(dsn, "export", "--from", "2026", status=1).stderr


def test_only_an_earlier_export_of_events_is_replaced(dsn, load, file, tmp_path):
    def refusal(*arguments):
        return everwas_command(dsn, "export", *arguments, status=1).stderr

    theirs, ours = export(bucket([event(0, app="a")])), tmp_path / "events.json.gz"
    load(theirs)
    assert "--force" in refusal("--format", "activitywatch", file(theirs))
    exported(dsn, ours), exported(dsn, ours)
    assert "this export has none" in refusal("--format", "activitywatch", ours, "--from", "2999")
    assert "--force" in refusal(ours)
    assert gzip.decompress(ours.read_bytes()).decode() == exported(dsn)


def test_an_export_from_between_two_renames_adds_nothing(dsn, store, load):
    load(export(bucket([event(0, app="kept"), event(10, app="forgotten")])))
    store.rename_device("laptop", "work")
    file = exported(dsn)
    store.forget(at(10), at(11))
    store.rename_device("work", "office")
    assert load(file).total == Counts(already_there=1, left_out=1)


@pytest.mark.parametrize("device", [None, "laptop"])
def test_an_entry_that_was_removed_or_hidden_does_not_come_back_from_an_export(dsn, store, load, device):
    for minute, label in [(0, "removed"), (100, "clinic"), (100, "clinic again")]:
        add_entry(store, at(minute), at(minute + 60), label, device)
    file = exported(dsn)
    store.forget(at(0), at(1))
    store.add_privacy_rule("clinic")
    assert load(file).total == Counts(already_there=2, left_out=1)
    outcomes = [add_entry(store, at(0), at(end), "removed", device) for end in (60, 30)]
    assert (outcomes, load(file).total.added, len(store.activity_entries(*ALWAYS))) == (["added", "shrunk"], 0, 3)


def test_an_entry_can_go_back_to_an_end_that_it_had(store):
    outcomes = [add_entry(store, at(0), at(end), "a") for end in (60, 90, 60, 90, 90)]
    assert outcomes == ["added", "grown", "shrunk", "grown", "already_there"]
