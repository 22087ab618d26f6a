"""Whatever moves hours says so first."""

import json
from collections import Counter
from random import Random

import pytest

import everwas
from tests.support.activitywatch import away, bucket, event, export, seconds
from tests.support.data import SOAK, at, everwas_command, json_lines, rows
from tests.support.working_day import CATEGORIES, WORDS, add_rules, some_export, some_rule, some_stretch


def some_changes(store, random):
    """Each is made up when its turn comes."""
    pick = random.choice

    def stored(name):
        return pick(list(store.list_entities(resource_name=name))).content

    def renaming():
        observer = pick(store.activity_observers())
        return {"old_name": observer.device, "new_name": pick(["lap", "desk"]), "bucket": observer.bucket}

    changes = {
        "add_category": lambda: some_rule(random),
        "remove_category": lambda: {"name": stored("activity-categories")["name"]},
        "set_categories": lambda: {"rules": [{"name": pick(CATEGORIES), "pattern": pick(WORDS)}]},
        "add_presence_rule": lambda: {"pattern": pick(WORDS)},
        "remove_presence_rule": lambda: {"pattern": stored("activity-presence-rules")["pattern"]},
        "assign_category": lambda: some_stretch(random) | {"category": pick([*CATEGORIES, ""])},
        "add_entry": lambda: some_stretch(random) | {"label": pick(WORDS), "category": pick([None, "own"])},
        "remove_entry": lambda: {"id": pick(store.activity_entries()).short_id},
        "rename_device": renaming,
        "add_privacy_rule": lambda: {"pattern": pick(WORDS), "action": "skip"},
        "forget": lambda: some_stretch(random),
        "remove_private_mentions": lambda: {"pattern": pick(WORDS)},
    }
    for routine in random.sample(list(changes), len(changes)):
        yield routine, changes[routine]()


@pytest.mark.soaked
@pytest.mark.parametrize("seed", range(20 if SOAK else 2))
def test_a_preview_saves_nothing_and_says_what_the_change_then_does(db, store, load, mode, seed):
    random, moving = Random(f"{mode} {seed}"), 0
    load(some_export(random))
    add_rules(store, random)
    for routine, arguments in some_changes(store, random):
        if random.random() < 0.7:
            store.refresh_activity()
        stored, expected = rows(db), Counter({name or "": n for name, n in seconds(store, "category").items()})
        moves = store.preview_change(routine, arguments)
        assert rows(db) == stored
        for move in moves:
            expected[move.from_category] -= move.moved.total_seconds()
            expected[move.to_category] += move.moved.total_seconds()
        getattr(store, routine)(**arguments)
        said = {name or None: n for name, n in expected.items() if n and name is not None}
        assert seconds(store, "category") == said, (routine, arguments)
        moving += bool(moves)
    assert moving >= 5


@pytest.mark.parametrize(
    "command, said",
    [
        ("category add Fun editor --priority 99", "0:30 from Work to Fun"),
        ("category remove Work editor", "0:30 from Work to (uncategorised)"),
        ("category import FILE", "0:30 from Work to (uncategorised)"),
        ("active add editor", "0:30 more for Work"),
        ("active remove zoom", "0:10 less for Work"),
        ("assign 2026-03-01T12:00 12:05 Fun", "0:05 from Work to Fun"),
        ("add 2026-03-01T18:00 18:20 Fair --category Fun", "0:20 more for Fun"),
        ("entries remove ENTRY", "0:15 less for (uncategorised)"),
        ("devices rename laptop desk --bucket afk", "0:30 more for Work"),
        ("forget 2026-03-01T13:00 2026-03-01T13:01 --yes", "0:10 less for Work"),
        ("private add editor --skip --yes", "0:30 less for Work"),
    ],
)
def test_each_command_says_what_moves_and_has_a_dry_run(dsn, db, store, load, file, command, said):
    load(export(bucket([event(0, 3600, app="Editor"), event(60, 600, app="Zoom")]), away((0, 30, "not-afk"))))
    for pattern in ("editor", "zoom"):
        store.add_category("Work", pattern)
    store.add_presence_rule("zoom")
    store.add_entry(at(200), at(215), "Lunch")
    given = {
        "FILE": file(json.dumps([{"name": "Work", "pattern": "Zoom"}])),
        "ENTRY": store.activity_entries()[0].short_id,
    }
    arguments, stored = [given.get(word, word) for word in command.split()], rows(db)

    preview = [f"This moves {said[:4]} hours:", f"   {said}"]
    assert everwas_command(dsn, *arguments, "--dry-run").stdout.splitlines()[:2] == preview
    assert len(json_lines(dsn, *arguments, "--dry-run")[0]["moves"]) == 1
    assert rows(db) == stored
    assert everwas_command(dsn, *arguments).stdout.splitlines()[:2] == preview
    assert rows(db) != stored


@pytest.mark.parametrize(
    "routine, arguments",
    [
        ("delete_entity", {"entity_id": None}),
        ("add_category", []),
        ("add_category", {}),
        ("add_category", {"name": "A"}),
        ("add_category", {"name": "A", "pattern": "a", "priority": "high"}),
        ("add_category", {"name": "A", "pattern": "a", "x) r; --": 1}),
    ],
)
def test_what_cannot_be_previewed(store, routine, arguments):
    with pytest.raises(everwas.Invalid, match="cannot be previewed"):
        store.preview_change(routine, arguments)


def test_a_preview_keeps_no_other_writer_waiting(db, store):
    with db.transaction():
        assert everwas.Store(db).preview_change("add_presence_rule", {"pattern": "zoom"}) == []
        assert store.writers() == []
