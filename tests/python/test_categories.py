"""Which rule wins, what it is tried on, and ActivityWatch's files of rules."""

import json
import random
import re
import string

import pytest

import everwas
from everwas.ui.lookups import entities_of
from tests.support.activitywatch import bucket, event, export, seconds, tabs
from tests.support.data import ALWAYS, field, rows


@pytest.fixture
def category(store, load):
    """Gives the category of one window."""
    load(export(bucket([event(0, 600, app="Editor", title="Mail to Acme")])))
    return lambda: next(iter(seconds(store, "category")))


def rule(name, regex, **more):
    return {"name": name.split("/"), "rule": {"type": "regex", "regex": regex} | more}


def stored(store):
    return sorted((each.content for each in entities_of(store, "activity-categories")), key=json.dumps)


def test_priority_wins_then_position_then_the_name(store, category):
    for name, options, winner in [
        ("B", {}, "B"),
        ("A", {}, "B"),
        ("A", {"position": 1}, "A"),
        ("Deep/Er", {"position": -5}, "Deep/Er"),
        ("Low/But/Deep", {"priority": 19, "position": 9}, "Deep/Er"),
        ("High", {"priority": 21}, "High"),
    ]:
        added = store.add_category(name, "acme", **options)
        assert category() == winner
    store.archive_entity(added)
    assert category() == "Deep/Er"
    assert (store.remove_category("Deep/Er"), category()) == (1, "Low/But/Deep")
    assert store.remove_category("A") == 2
    with pytest.raises(everwas.NotFound):
        store.remove_category("Low")


@pytest.mark.parametrize(
    ("fields", "minutes"),
    [
        (None, [0, 1, 2, 3, 4]),
        ("app", [0]),
        (["title", "url"], [1, 2]),
        (["tab"], [3, 4]),
        (["domain"], [2, 3]),
    ],
)
def test_a_pattern_is_tried_on_its_fields(store, load, fields, minutes):
    windows = [{"app": "acme"}, {"title": "acme"}, {"url": "https://acme/"}, {"app": "firefox"}, {"app": "firefox"}]
    visited = tabs((3, 0.5, "https://www.acme/"), (4, 0.5, "https://search/?q=acme"))
    load(export(bucket([event(n, 30, **data) for n, data in enumerate(windows)]), visited))
    store.add_category("Acme", "acme", fields=fields)
    assert [n for n, period in enumerate(store.activity_periods(*ALWAYS)) if period.category] == minutes


def test_equal_rules_are_stored_once_and_unsound_ones_never(store):
    first = store.add_category("A", "a")
    assert store.add_category("A", "a", position=0, fields=["tab", "url", "title", "app", "app"]) == first
    for fields in ([], ["file"], ["app", ""]):
        with pytest.raises(everwas.Invalid, match="app, title, url, tab, domain"):
            store.add_category("A", "a", fields=fields)


def test_the_type_that_format_2_made_gains_fields_when_a_rule_needs_them(store, category):
    required = {"type": "string", "nullable": False, "required": True}
    fields = {"name": required, "pattern": required, "ignoreCase": field("boolean"), "rate": field("number")}
    before = store.define_type("activity-categories", fields)
    store.create_entity("activity-categories", {"name": "Old/One", "pattern": "Mail", "rate": 90})
    assert store.get_entity(store.add_category("Plain", "mail")).schema_version_id == before
    store.add_category("New", "mail", priority=30)
    store.create_entity("activity-categories", {"name": "Other", "pattern": "x", "rate": 80})
    assert (category(), store.verify()) == ("New", [])


def test_a_pattern_may_have_20000_characters(store, category):
    chance = random.Random(1)
    words = "|".join("".join(chance.choices(string.ascii_lowercase, k=9)) for _ in range(1999))
    store.add_category("Long", f"{words}|to acme$|$")
    assert (len(stored(store)[0]["pattern"]), category()) == (20_000, "Long")
    with pytest.raises(everwas.Invalid, match=r"at most 20,?000"):
        store.add_category("Longer", "a" * 20_001)


def test_a_part_that_ignores_case_matches_as_in_python(db):
    db.execute("SET search_path = everwas_internal")
    atoms = ["a", "B", "é", "[a-b]", "[^A]", "[^a-]", "[0-A]", r"\x41", r"\u00c9", r"\w", r"\W", r"[\w]", ".", r"\("]
    texts = [first + second for first in ["", *"aAbBéÉ-("] for second in "aAbBéÉ-("]
    chance = random.Random(2)

    def part(depth):
        if depth and chance.random() < 0.6:
            inner = chance.choice(["", "|"]).join([part(depth - 1), part(depth - 1)])
            return f"{chance.choice(['(?i:', '(?i:', '(', '(?=', '(?P<n>'][: 3 + depth])}{inner})"
        return chance.choice(atoms) + chance.choice(["", "", "?", "{1,2}"])

    for _ in range(200):
        pattern = f"^(?:{part(2)}){chance.choice(atoms)}?$"
        query = "SELECT t FROM rule_regex(%s) regex, unnest(%s::text[]) t WHERE t COLLATE any_alphabet ~ regex"
        assert [t for (t,) in db.execute(query, [pattern, texts])] == list(filter(re.compile(pattern).search, texts))


@pytest.mark.parametrize(
    ("given", "winner"),
    [
        ({"categories": [rule("Work", "Editor"), rule("Acme", "Acme")]}, "Acme"),
        ({"categories": [rule("Acme", "Acme", priority=25), rule("Work/Writing", "Editor")]}, "Acme"),
        ([rule("Acme", "Acme", weight=25.0), rule("Work/Writing", "Editor", priority=None)], "Acme"),
        ([rule("Comms", "Mail", select_keys=["app", "file"])], None),
        ([rule("Comms", "Mail", select_keys=[])], "Comms"),
        ([rule("Comms", "mail")], None),
        ([rule("Comms", "zoom|(?i:MAIL) to")], "Comms"),
        ([rule("Comms", "zoom|(?i)MAIL")], "Comms"),
        ({"startOfDay": "04:00", "classes": [rule("Work", "Editor")], "always_active_pattern": ""}, "Work"),
        ([{"name": "As/Stored", "pattern": "acme", "ignoreCase": True}], "As/Stored"),
    ],
)
def test_imported_rules_win_as_in_activitywatch(store, category, given, winner):
    assert {row.problem for row in store.set_categories(given)} == {None}
    assert category() == winner


def test_an_imported_rule_sees_no_tabs_address(store, load):
    load(export(bucket([event(0, 60, app="firefox")]), tabs((0, 1, "https://acme/"))))
    store.set_categories([rule("Acme", "acme")])
    assert seconds(store, "category") == {None: 60}


def test_an_import_replaces_by_name_and_names_what_it_cannot_use(store, db):
    for name in ("Bad", "Holder", "Own", "Work"):
        store.add_category(name, "old")
    store.set_categories([rule("Emptied", "old")])
    holders = [{"name": [name], "rule": {"type": kind}} for name, kind in [("Holder", "none"), ("Emptied", None)]]
    unusable = [
        rule("Bad", "("),
        rule("Rank", "x", priority=1.5),
        rule("Text", "x", position="1"),
        rule("Keys", "x", select_keys=["file"]),
    ]
    given = {"classes": [*holders, *unusable, rule("Work", "new")], "always_active_pattern": "Zoom"}
    results = store.set_categories(given)
    assert [(row.name, bool(row.problem)) for row in results] == [
        *[("Bad", True), ("Rank", True), ("Text", True), ("Keys", True), ("Work", False), (None, False)]
    ]
    assert {each["name"]: each["pattern"] for each in stored(store)} == {
        **dict.fromkeys(["Bad", "Holder", "Own"], "old"),
        "Work": "new",
    }
    assert store.get_entity(results[-1].entity_id).content == {"pattern": "Zoom", "ignoreCase": False}

    before = rows(db)
    store.set_categories(given)
    for broken in ({"name": "x"}, rule("A", 5), rule("A", "a", ignore_case="yes"), rule("A", "a", type="glob"), 7):
        with pytest.raises(everwas.Invalid, match="Category 2 needs"):
            store.set_categories([rule("Fine", "x"), broken])
    with pytest.raises(everwas.Invalid, match="neither an export"):
        store.set_categories({"buckets": {}})
    assert rows(db) == before
    store.set_categories(given, remove_others=True)
    assert {each["name"] for each in stored(store)} == {"Bad", "Work"}


def test_an_export_reads_back_as_the_same_rules(store, new_database):
    store.set_categories([rule("Z", "z", select_keys=["title"]), {"name": ["TCP/IP"], "rule": rule("", "p")["rule"]}])
    store.add_category("Work/Acme", r"acme\.example", priority=-3, fields=["domain"])
    store.add_category("Work/Acme", "Acme", False)
    exported = store.export_categories()
    assert [(each["name"], each["rule"].get("select_keys")) for each in exported["categories"]] == [
        *[(["Work", "Acme"], ["app", "title", "url"]), (["Z"], ["title"]), (["TCP/IP"], None)]
    ]
    with everwas.connect(new_database()) as other:
        other.set_categories(exported)
        assert stored(other) == stored(store)


def test_a_preview_says_what_a_rule_then_moves(store, load):
    titles = ["acme", "acme mail", "mail", "acme deep", "acme acme"]
    load(export(bucket([event(10 * n, 60 * (n + 1), app="x", title=title) for n, title in enumerate(titles)])))
    store.add_category("Mail", "mail")
    store.add_category("Very/Deep/One", "deep")
    store.add_category("Work/Acme", "acme acme")
    before = seconds(store, "category")
    moved = {row.category: row.moved.total_seconds() for row in store.preview_category(*ALWAYS, "Work/Acme", "acme")}
    assert (moved, seconds(store, "category")) == ({"Mail": 120, None: 60}, before)
    store.add_category("Work/Acme", "acme")
    assert seconds(store, "category") == {"Work/Acme": 300 + 180, "Very/Deep/One": 240, "Mail": 180}


@pytest.mark.parametrize(("pattern", "minutes"), [("call", 20), ("night", 60), ("lunch", 5), ("call|night|lunch", 60)])
def test_a_preview_counts_time_that_something_else_covers_too(store, load, pattern, minutes):
    load(export(bucket([event(0, 3600, app="night")]), bucket([event(10, 1200, app="call")], host="desk")))
    load(export(bucket([event(20, 300, label="lunch", running=False)], "watch", "general.stopwatch")))
    [row] = store.preview_category(*ALWAYS, "Work", pattern)
    store.add_category("Work", pattern)
    assert row.moved.total_seconds() == seconds(store, "category")["Work"] == 60 * minutes
