"""Indexes, unique keys, and sorted lists."""

import json
import random
from decimal import Decimal

import pytest

import everwas
from tests.support.cluster import buffers, connect, value
from tests.support.data import ALWAYS, SOAK, at, damage, field, json_lines, keyed_store, observed_things, rows, thing

UPPER = "0190ABCD-0000-4000-8000-00000000000A"


def refusal(action, *arguments, **options):
    with pytest.raises(everwas.Error) as refused:
        action(*arguments, **options)
    return refused.value


@pytest.mark.parametrize(
    "definition, first, same, other",
    [
        (field("number"), 1, Decimal("1.00"), 2),
        (field("string"), "a", "a", "A"),
        (field("string", format="uuid"), UPPER, UPPER.lower(), UPPER.replace("A", "B")),
        (
            field("string", format="date-time"),
            "2026-01-01T01:00:00+01",
            "2026-01-01 00:00:00.0Z",
            "2026-01-01T01:00:00Z",
        ),
    ],
)
def test_what_counts_as_the_same_key(store, definition, first, same, other):
    store.define_type("items", {"in": field("object", fields={"x": definition})})
    holder = store.create_entity("items", {"in": {"x": first}})
    for _ in range(2):
        assert store.find_entity("items", {"in": {"x": same}}) == holder
        assert (
            store.find_entity("items", {"in": {"x": other}}) is store.find_entity("items", {"in": {"x": None}}) is None
        )
        store.define_index("items", ["/in/x"], is_unique=True)
    error = refusal(store.create_entity, "items", {"in": {"x": same}})
    assert (error.rule, error.holder_id, error.path) == ("UNIQUE-1", holder.entity_id, "/content/in/x")
    for content in [{"in": {"x": other}}] + [{}, {"in": None}, {"in": {"x": None}}] * 2:
        store.create_entity("items", content)
    store.delete_entity(holder.entity_id)
    store.create_entity("items", {"in": {"x": same}})
    assert store.verify() == []


def test_a_reference_counts_as_its_targets_entity(store):
    first = thing(store)
    second = store.update_entity(first.version_id, {})
    store.define_index("things", "link", is_unique=True)
    holder = thing(store, link=first.version_id)
    assert refusal(thing, store, link=second.version_id).rule == "UNIQUE-1"
    store.delete_entity(first.entity_id)
    for named in (first.entity_id, second.version_id):
        assert store.find_entity("things", {"link": named}) == holder
    assert store.verify() == []


def test_defining_an_index_on_what_is_stored(store, db):
    saved = [thing(store, name=name) for name in ["a", *map(str, range(150)), "a"]]
    error = refusal(store.define_index, "things", ["/name"], is_unique=True)
    assert (error.rule, error.holder_id, error.version_id) == ("UNIQUE-1", saved[0].entity_id, saved[-1].version_id)
    store.define_index("things", ["/name"])
    assert refusal(store.find_entity, "things", {"name": "a"}).status == 409
    store.delete_entity(saved[-1].entity_id)
    for is_unique in (True, True, False):
        store.define_index("things", ["/name"], is_unique)
    assert store.list_indexes() == [everwas.Index("things", ["/name"], True)]
    assert refusal(thing, store, name="é" * 501).rule == "LIMIT-2"
    store.delete_entity(thing(store, name="é" * 500).entity_id)
    for paths in ([], ["/name"] * 2, ["/nothing"], ["/any/x"], ["/a~"], list("abcde")):
        assert refusal(store.define_index, "things", paths).status == 400
    store.define_index("things", ["/any", "/name"])
    store.drop_index("things", ["/name"])
    store.retire_field("things", "/name")
    assert (store.list_indexes(), rows(db)["index_keys"], store.verify()) == ([], [], [])


def test_put(store):
    _, saved = keyed_store(store)
    assert [version.outcome for version in saved] == ["created", "created", "created", "updated"]
    again = store.put_entities(
        "tools", ["serial"], [saved[1].content, {"serial": "b"}, {"serial": "b"}, {"serial": "d"}]
    )
    assert [version.outcome for version in again] == ["unchanged", "updated", "unchanged", "created"]
    assert again[1].previous_version_id == saved[1].version_id and again[1].version_id == again[2].version_id
    before = list(store.changes())
    for bad, rule in [({"serial": "f", "due": "soon"}, "FIELD-1"), ({}, None), (5, None)]:
        error = refusal(store.put_entities, "tools", ["/serial"], [{"serial": "b"}, {"serial": "e"}, bad])
        assert (error.status, error.rule, error.index) == (400, rule, 2)
    assert "no unique index" in refusal(store.put_entities, "tools", ["/site", "/due"], []).detail
    assert (store.put_entities("tools", ["/serial"], []), list(store.changes())) == ([], before)


@pytest.mark.soaked
def test_an_index_never_changes_a_list(store):
    """Each list is compared with a sort in Python, without any index and then with more and more."""
    chance = random.Random(14)
    times = {"2026-01-01T00:00:00Z": 0, "2026-01-01T00:00:00.5Z": 0.5, "2026-01-01T02:00:01+02:00": 1}
    store.define_type("items", {"g": field("boolean"), "n": field("number"), "t": field("string", format="date-time")})
    saved = []
    for _ in range(40):
        content = {"g": chance.choice([True, False, None]), "n": chance.choice([None, 1, 2.5, 10, chance.random()])}
        content["t"] = chance.choice([None, *times])
        saved.append(store.create_entity("items", {k: v for k, v in content.items() if chance.random() < 0.9}))
    saved[0] = store.update_entity(saved[0].version_id, {"n": 7})

    def rank(given):
        return (1, 0) if given is None else (0, times.get(given, given))

    for paths in [None, ["/n"], ["/g", "/t", "/n"], ["/t"]]:
        if paths:
            store.define_index("items", paths)
        for _ in range(400 if SOAK else 40):
            name, is_reversed = chance.choice([None, "n", "t"]), chance.random() < 0.5
            low, high = (chance.choice([None, None, *{None: [], "n": [1, 3, 10], "t": times}[name]]) for _ in range(2))
            wanted = chance.choice([{}, {"g": True}, {"g": None}, {"g": False, "t": "2026-01-01T00:00:00Z"}, {"n": 1}])
            expected = [
                v
                for v in sorted(saved, key=lambda v, name=name: (rank(v.content.get(name)), v.entity_id))
                if wanted.items() <= v.content.items() and all(type(v.content[k]) is type(w) for k, w in wanted.items())
                if (low, high) == (None, None) or rank(low or -1) <= rank(v.content.get(name)) < rank(high)
            ]
            options = {"order_by": name, "descending": is_reversed, "at_least": low, "below": high}
            listed = store.list_entities(None, "items", containing=wanted, page_size=chance.choice([3, 50]), **options)
            assert list(listed) == expected[:: -1 if is_reversed else 1], (paths, wanted, options)


def test_paging_a_unique_index_whose_field_changed_its_kind(store):
    store.define_type("items", {"x": field("string"), "n": field("integer")})
    store.define_index("items", ["/x", "/n"], is_unique=True)
    saved = [store.create_entity("items", {"x": UPPER, "n": n}) for n in (1, 3, None, None)]
    store.define_type("items", {"x": field("string", format="uuid"), "n": field("integer")})
    saved.insert(1, store.create_entity("items", {"x": UPPER, "n": 2}))
    for is_reversed in (False, True):
        listed = store.list_entities(
            None, "items", containing={"x": UPPER}, order_by="n", descending=is_reversed, page_size=1
        )
        assert list(listed) == saved[:: -1 if is_reversed else 1]
    assert [store.find_entity("items", {"x": UPPER.lower(), "n": n}) for n in (1, 2)] == [None, saved[1]]
    cursor = store.list_entities(None, "items", order_by="n", page_size=1).page().next
    for options in [{"order_by": "x"}, {"order_by": "n", "descending": True}, {}]:
        assert "cursor" in refusal(store.list_entities(None, "items", after=cursor, **options).page).detail


def test_observations_in_reverse(store):
    observer = observed_things(store, 9)
    for start in range(-12, 0):
        store.observe(observer.version_id, observer.version_id, at(start // 2), at(20))
    for bounds in (ALWAYS, (at(2.5), at(6))):
        forward = list(store.list_observations(*bounds))
        assert list(store.list_observations(*bounds, descending=True, page_size=1)) == forward[::-1] != []


def test_a_page_and_a_find_cost_the_same_in_ten_times_the_entities(db, store):
    store.define_type("items", {"serial": field("integer"), "odd": field("boolean"), "rank": field("integer")})
    store.define_index("items", ["/serial"], is_unique=True)
    store.define_index("items", ["/odd", "/rank"])
    calls = [
        """find_entity('items', '{"serial": 7}')""",
        """put_entities('items', '{serial}', '[{"serial": 7}, {"serial": -1}]')""",
        "list_entities(NULL, 'items', 20, order_by => 'serial', descending => true, below => '400')",
        "list_entities(NULL, 'items', 20, order_by => 'odd')",
        "list_entities(NULL, 'items', 20, descending => true)",
        """list_entities(NULL, 'items', 20, containing => '{"odd": true}', order_by => 'rank', at_least => '2')""",
        """list_entities(NULL, 'items', 20, containing => '{"odd": true, "rank": -1}')""",
    ]
    work = []
    for size in (1000, 10_000):
        store.put_entities("items", "serial", [{"serial": n, "odd": n % 2 == 1, "rank": n % 3} for n in range(size)])
        work.append([buffers(db, f"SELECT * FROM everwas.{call}") for call in calls])
    assert [call for call, small, large in zip(calls, *work, strict=True) if large > 1.6 * small + 10] == []


@pytest.mark.parametrize(
    "table, statements",
    [
        ("index_keys", "DELETE FROM index_keys"),
        ("index_keys", "UPDATE index_keys SET tie_break = entity_id"),
        (
            "index_keys",
            """UPDATE index_keys SET key = '["x"]' WHERE key = '["a"]';
            UPDATE index_keys SET key = '["a"]' WHERE key = '["c"]'""",
        ),
        ("index_keys", "UPDATE index_keys SET version_id = gen_random_uuid()"),
        ("restraints", "DELETE FROM restraints"),
        ("restraints", "UPDATE restraints SET path = '/other'"),
        ("calls", """INSERT INTO calls VALUES (1, 1, 'someone', '{"a": 1}')"""),
    ],
)
def test_damage_is_named_and_mended(db, store, table, statements):
    keyed_store(store)
    sound = rows(db)
    damage(db, statements)
    assert {fault.check_name for fault in store.verify()} == {table}
    assert (store.rebuild(batch_size=2) > 0, rows(db), store.verify()) == (True, sound, [])


def test_an_export_carries_it_all_and_no_duplicate(db, store, new_database):
    keyed_store(store)
    lines = list(store.export())
    with connect(new_database()) as other:
        for old, new, cause in [
            ('"serial": "b"', '"serial": "c"', "unique key"),
            ('["/serial"]', '["serial"]', "paths"),
        ]:
            assert cause in refusal(everwas.Store(other).restore, [line.replace(old, new) for line in lines]).detail
        everwas.Store(other).restore(lines)
        assert rows(other) == rows(db)
    assert json.loads(lines[0])["everwasExport"] == 2


def test_views_join_after_a_correction_and_use_an_index(db, store):
    site, saved = keyed_store(store)
    store.update_entity(site.version_id, {"code": "B"})
    store.update_entity(saved[1].version_id, saved[1].content | {"due": "2026-03-01t13:00:00.9999999+01"})
    for name in ("sites", "tools"):
        db.execute(f"CREATE VIEW {name} AS {store.view_sql(name, entity_ids=True)}")
    joined = "SELECT serial, due, code FROM tools t JOIN sites s ON s.id = t.site_id ORDER BY serial"
    assert db.execute(joined).fetchall() == [
        ("a", at(0), "B"),
        ("b", at(0).replace(microsecond=999999), "B"),
        ("c", None, "B"),
    ]
    store.define_type("tools", {"serial": field("string"), "due": field("string")})
    store.put_entities("tools", "serial", [{"serial": str(n), "due": "soon"} for n in range(3000)])
    db.execute("ANALYZE")
    assert value(db, "SELECT count(due) FROM tools") == 2
    for condition in (f"version_id = '{saved[2].version_id}'", f"site_id = '{site.entity_id}'"):
        assert buffers(db, f"SELECT serial FROM tools WHERE {condition}") < 40


def test_the_list_command_sorts(dsn, store):
    keyed_store(store)
    listed = json_lines(dsn, "list", "--type", "tools", "--order-by", "serial", "--descending", "--at-least", "b")
    assert [version["content"]["serial"] for version in listed] == ["c", "b"]


@pytest.mark.parametrize(
    ("definition", "key", "bound", "unfit"),
    [
        (field("number"), 7, 0.5, "600"),
        (field("integer"), 7, 0.5, True),
        (field("string"), "7", "", 7),
        (field("boolean"), True, False, "true"),
        (field("string", format="date"), "2026-03-01", "2026-03", "1 March"),
        (field("string", format="date-time"), "2026-03-01T12:00:00Z", "2026-03-01", "2026-03-01T12:00:00"),
        (field("string", format="uuid"), "0195f000-0000-7000-8000-000000000000", "0", "none"),
    ],
)
def test_a_key_or_bound_that_no_schema_version_can_hold_is_refused(store, definition, key, bound, unfit):
    store.define_type("values", {"value": definition})
    saved = store.create_entity("values", {"value": key})
    reads = [
        lambda given: store.find_entity("values", {"value": given}),
        lambda given: list(store.list_entities(None, "values", order_by="value", at_least=given)),
        lambda given: list(store.list_entities(None, "values", order_by="value", below=given)),
    ]
    assert [reads[0](key), reads[1](bound), reads[2](bound)] == [saved, [saved], []]
    for read in reads:
        with pytest.raises(everwas.Invalid, match="can hold the value that was given for /content/value"):
            read(unfit)
    store.define_type("values", {"value": field("json")})
    assert reads[0](unfit) is None
