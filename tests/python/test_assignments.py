"""Correcting hours: assignments, entries by hand and rounding."""

import random
from datetime import timedelta

import pytest

import everwas
from everwas.activity import add_entry
from tests.support.activitywatch import away, bucket, event, export, seconds
from tests.support.data import ALWAYS, at


def minutes(store, **options):
    return {key: covered / 60 for key, covered in seconds(store, "category", **options).items()}


@pytest.fixture
def worked(store, load):
    """An hour on the laptop, of which ten minutes away, and half of it on the desk too."""
    laptop = [bucket([event(0, 3600, app="Editor")]), away((0, 20, "not-afk"), (30, 30, "not-afk"))]
    load(export(*laptop, bucket([event(0, 1800, app="Player")], host="desk")))
    store.add_category("Work", "editor")


def test_an_assignment_overrules_the_rules_and_adds_no_time(store, worked, mode):
    moved = store.preview_assignment(at(10), at(90), "Acme", "laptop")
    assert [(row.category, row.moved) for row in moved] == [("Work", timedelta(minutes=40))]
    first = store.assign_category(at(10), at(90), "Acme", "laptop", "agreed")
    assert minutes(store) == {"Work": 10, "Acme": 40, None: 30}
    assert store.preview_assignment(at(10), at(90), "Acme", "laptop") == []
    second = store.assign_category(at(5), at(15), "")
    assert minutes(store, device="laptop") == {"Work": 5, None: 10, "Acme": 35}
    assert (seconds(store, "app", category="Acme"), seconds(store)) == ({"Editor": 35 * 60}, {None: 3600})
    assert [each.device for each in store.activity_observers()] == ["desk", "laptop", "laptop"]

    head = store.get_entity(first)
    store.update_entity(head.version_id, head.content | {"endAt": at(40)})
    assert minutes(store, device="laptop") == {"Work": 25, None: 5, "Acme": 20}
    store.delete_entity(first)
    store.archive_entity(store.entity_id_of(store.get_entity(second).content["contentVersionId"]))
    assert (minutes(store), store.verify()) == ({"Work": 50, None: 30}, [])


def test_random_assignments_agree_with_a_count_of_minutes(store, worked):
    chance = random.Random(3)
    expected = {("laptop", n): "Work" for n in range(60) if not 20 <= n < 30} | {("desk", n): None for n in range(30)}
    for _ in range(25):
        start, end = sorted(chance.sample(range(-5, 66), 2))
        category, device = chance.choice(["A", "A/B", "C", ""]), chance.choice([None, "laptop", "desk"])
        store.assign_category(at(start), at(end), category, device)
        expected |= {(d, n): category or None for d, n in expected if start <= n < end and device in (None, d)}
        low, high = sorted(chance.sample(range(61), 2))
        found = [
            ((period.device, n), period.category)
            for period in store.activity_periods(at(low), at(high))
            for n in range(60)
            if period.start_at <= at(n) < period.end_at
        ]
        assert sorted(found) == sorted(each for each in expected.items() if low <= each[0][1] < high)


def test_assignments_keep_their_order_through_a_renaming_and_a_restore(store, worked, new_database):
    store.assign_category(at(0), at(60), "First", "laptop")
    store.assign_category(at(40), at(60), "Second")
    store.rename_device("laptop", "notebook")
    with everwas.connect(new_database()) as restored:
        restored.restore(store.export())
        assert minutes(restored) == minutes(store) == {"First": 30, "Second": 20, None: 30}


def test_what_cannot_be_assigned(store, worked):
    for arguments, cause in [
        ((at(1), at(1), "A"), "before"),
        ((at(0), "infinity", "A"), "a start and an end"),
        ((at(0), at(1), "A/"), "no empty part"),
        ((at(0), at(1), "A", "lapdog"), "lapdog"),
    ]:
        for call in (store.preview_assignment, store.assign_category):
            with pytest.raises(everwas.Error, match=cause):
                call(*arguments)


def test_an_entry_is_removed_whole(store, worked):
    add_entry(store, at(50), at(80), "secret workshop")
    assigned = store.assign_category(at(55), at(70), "Acme", note="secret deal")
    entry, assignment = store.activity_entries(at(60), at(61), with_overlap=True)
    assert (entry.kind, entry.start_at, entry.overlap) == ("entry", at(50), timedelta(minutes=10))
    assert (assignment.entry_id, assignment.note, minutes(store)["Acme"]) == (assigned, "secret deal", 15)
    assert [store.remove_entry(entry.short_id.upper()), store.remove_entry(assigned)] == [entry.entry_id, assigned]
    assert not any("secret" in line for line in store.export())
    for gone in (entry.short_id, store.activity_periods(*ALWAYS)[0].observation_id, ""):
        with pytest.raises(everwas.NotFound):
            store.remove_entry(gone)

    store.assign_category(at(0), at(1), "Acme", "desk", "secret")
    store.rename_device("desk", "tower")
    store.forget(at(0), at(1))
    assert not any("secret" in line for line in store.export())


def test_a_timesheet_rounds_each_row(store, load):
    lengths = {"a": 1350.000001, "b": 1350, "c": 1349.999999, "d": 900, "e": 1}
    load(export(bucket([event(60 * n, length, app=app) for n, (app, length) in enumerate(lengths.items())])))
    quarter = timedelta(minutes=15)
    for round_up, quarters in [(False, [2, 2, 1, 1, 0]), (True, [2, 2, 2, 1, 1])]:
        found = store.activity_timesheet(*ALWAYS, quarter, round_up=round_up, group_by="app")
        assert [row.covered / quarter for row in found] == quarters
    with pytest.raises(everwas.Invalid, match="between 1 second"):
        store.activity_timesheet(*ALWAYS, timedelta())
