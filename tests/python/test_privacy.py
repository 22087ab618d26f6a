"""Privacy rules, and what is left on the disk."""

from random import Random

import pytest

import everwas
from everwas import Counts
from everwas.embedded.server import Server
from tests.support.activitywatch import bucket, event, export
from tests.support.data import ALWAYS, array_of, at, everwas_command, field, json_lines, rows

WINDOWS = [
    event(0, 60, app="firefox", title="ÄRZTE am Ring"),
    event(1, 60, app="Ärzte", title="x"),
    event(2, 60, app="firefox", title="News"),
]
TAB = event(0, 30, url="https://a.example/%C3%84rzte", title="Page")
FILE = export(
    bucket(WINDOWS),
    bucket([TAB, event(0.5, 150, url="https://news.example/")], "aw-watcher-web-firefox", "web.tab.current"),
    bucket([event(0, 180, status="not-afk", note="ärzte")], "afk", "afkstatus"),
)
CSV = "timestamp,duration,app,title\n2026-03-01T12:00:00Z,60,firefox,ÄRZTE am Ring\n"


@pytest.mark.parametrize("is_rule_first", [True, False])
@pytest.mark.parametrize("action", ["hide", "skip"])
def test_a_rule_gives_the_same_before_and_after_an_import(store, db, load, action, is_rule_first):
    if not is_rule_first:
        load(FILE)
        before = rows(db)
        assert (store.add_privacy_rule("ärzte", action, dry_run=True), rows(db)) == (3, before)
    assert store.add_privacy_rule("ärzte", action, batch_size=2) == (0 if is_rule_first else 3)
    for content in (FILE, CSV, FILE):
        load(content)
    kept = [(p.app, p.title, p.domain) for p in store.activity_periods(*ALWAYS)]
    hidden = [*[("firefox", None, None)] * 2, (None, None, None)] if action == "hide" else []
    assert kept == [*hidden, ("firefox", "News", "news.example")]
    assert [
        line for line in store.export() if "RZTE" in line.upper() and "pattern" not in line and "not-afk" not in line
    ] == []
    assert store.verify() == []


def test_a_hidden_event_grows_and_nothing_comes_back_without_the_rule(dsn, store, load):
    load(export(bucket(WINDOWS[:1])))
    assert "ÄRZTE am Ring" in everwas_command(dsn, "private", "add", "ärzte", status=1).stdout
    said = everwas_command(dsn, "private", "add", "ärzte", "--yes").stdout
    assert said.startswith("This moves no hours.\nSaved the rule. Events stripped")
    assert "If a browser's tab matches, its window" in said and "pattern itself stays" in said
    assert json_lines(dsn, "private", "list") == [{"pattern": "ärzte", "action": "hide"}]
    assert load(export(bucket([WINDOWS[0] | {"duration": 90}]))).total == Counts(grown=1)
    everwas_command(dsn, "private", "remove", "ärzte")
    assert load(export(bucket(WINDOWS[:1]))).total == Counts(already_there=1)
    assert list(store.search_activity("ärzte")) == []


def test_a_rule_reaches_earlier_versions(store, load):
    load(export(bucket(WINDOWS[:1])))
    [seen] = store.list_observations(*ALWAYS)
    corrected = store.update_entity(seen.content["contentVersionId"], {"app": "firefox", "title": "Tidy"})
    store.update_entity(seen.version_id, seen.content | {"contentVersionId": corrected.version_id})
    assert store.add_privacy_rule("am ring") == 1
    assert not any("am Ring" in line for line in store.export())


def test_an_unusable_rule_is_refused_or_stops_recording(store, load):
    with pytest.raises(everwas.Invalid, match=r"x\("):
        store.add_privacy_rule("x(")
    store.add_privacy_rule("fine")
    store.create_entity("activity-privacy-rules", {"pattern": "y(", "action": "hide"})
    with pytest.raises(everwas.Error, match=r"y\("):
        load(FILE)
    assert list(store.list_observations(*ALWAYS)) == []


@pytest.mark.parametrize(
    "pattern, matches, misses",
    [
        ("patient [[:digit:]]+", "Patient 42", "patient d]"),
        ("(?=.*[[:digit:]x])^[^[:space:]]+$", "a1", "a 1"),
        ("a[.=]b[:.:]", "a=b:", "a-b:"),
        ("one.two", "one\ntwo", "onetwo"),
        (r"\bbank\b", "my bank", "embankment"),
        ("straße", "STRASSE", "strase"),
        ("STRASSE", "Straße", "Strase"),
        (r"^gro\ß?$", "GROSS", "gros"),
        ("stra.e", "STRAẞE", "strae"),
        ("istanbul", "İSTANBUL", "estanbul"),
        ("ärzte", "https://www.xn--rzte-koa.example/", "https://xn--rzte-999999999.xn--a.example/"),
        ("İzmir", "izmir", "ezmir"),
        ("ılık", "ILIK", "ULUK"),
        ("office", "O%EF%AC%83ce", "ofice"),
        ("οδός$", "ΟΔΌΣ", "ΟΔΌΝ"),
    ],
)
def test_what_a_pattern_matches(store, load, pattern, matches, misses):
    store.add_privacy_rule(pattern, "skip")
    load(export(bucket([event(0, title=matches), event(1, title=misses)])))
    assert [period.title for period in store.activity_periods(*ALWAYS)] == [misses]


def test_a_pattern_that_postgresql_would_read_otherwise_is_refused(store):
    for pattern in ["[[:digits:]]", "[[:<:]]a", "[[=a=]]", "[[.hyphen.]]", r"\x41b", r"\mword", "***=a"]:
        with pytest.raises(everwas.Invalid, match="cannot be used"):
            store.add_privacy_rule(pattern)


def test_a_domain_in_any_alphabet_is_read_as_it_is_shown(store, db, load):
    random = Random(0)
    letters = "abc-12äßжэ中文字😀"
    names = ["".join(random.choices(letters, k=random.randint(1, 9))) + "ø" for _ in range(300)]
    coded = [f"a.xn--{name.encode('punycode').decode()}.org" for name in names]
    decoded = db.execute("SET search_path = everwas_internal").execute(
        "SELECT punycode_decoded(name) FROM unnest(%s::text[]) name", [coded]
    )
    assert [name for (name,) in decoded] == [f"a.{name}.org" for name in names]
    load(export(bucket([event(0, url="https://xn--kln-sna.example/")])))
    assert len(list(store.search_activity("Köln"))) == 1


def test_folding_joins_every_letter_that_unicode_folds(store, db, load):
    letters = [letter for letter in map(chr, range(0x80, 0x2C00)) if letter.casefold() != letter] + list("ﬀﬅﬓﬗ")
    db.execute("SET search_path = everwas_internal")
    query = "SELECT a FROM unnest(%s::text[], %s::text[]) u (a, b) WHERE folded(a) <> folded(b)"
    assert db.execute(query, [letters, [letter.casefold() for letter in letters]]).fetchall() == []
    load(export(bucket([event(0, title="Straße")])))
    assert len(list(store.search_activity("STRASSE"))) == 1


def required(type_name, **more):
    return field(type_name, required=True, **more) | {"nullable": False}


@pytest.mark.parametrize("is_rule_first", [True, False])
@pytest.mark.parametrize(
    "definition, value, left",
    [
        (field("string"), "clinic", {}),
        (field("string", required=True), "clinic", {"own": None}),
        (required("string"), "clinic", {"own": ""}),
        (required("string", minLength=2), "clinic", {"own": "--"}),
        (required("string", enum=["clinic", "home"]), "clinic", {"own": "home"}),
        (array_of("string") | {"required": True, "nullable": False}, ["clinic"], {"own": []}),
        (
            required("object", fields={"a": required("json"), "b": field("string")}),
            {"a": ["clinic"]},
            {"own": {"a": {}}},
        ),
        (required("string", pattern="^c"), "clinic", None),
    ],
)
def test_a_watchers_own_type_keeps_the_least_that_it_allows(store, is_rule_first, definition, value, left):
    fields = {"own": definition, "volume": field("number")}
    kind = {"resourceName": "songs", "displayName": "Songs", "description": "Songs", "fields": fields}
    song = {"startAt": at(0), "endAt": at(1), "content": {"own": value, "volume": 3}}
    steps = [
        lambda: store.add_privacy_rule("clinic"),
        lambda: store.record_events({"bucket": "b", "host": "h", "type": kind}, [song]),
    ]
    for step in steps[:: 1 if is_rule_first else -1]:
        step()
    kept = [seen.observed for seen in store.list_observations(*ALWAYS)]
    assert kept == ([] if left is None else [left | {"volume": 3}])
    if kept:
        with pytest.raises(everwas.Conflict, match="privacy rule"):
            store.create_entity("songs", song["content"])


def test_after_a_scrub_the_folder_holds_nothing_that_was_removed(tmp_path, file):
    folder, words = tmp_path / "store", ["Hidden-7f3a", "Forgotten-9c1d", "Retired-55e0", "Kept-0b2b"]

    def on_disk():
        contents = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
        return [word for word in words if any(word.encode() in content for content in contents)]

    events = [event(n, 30, app="x", **{"url" if n == 2 else "title": word}) for n, word in enumerate(words)]
    try:
        everwas_command(folder, "import", file(export(bucket(events))))
        everwas_command(folder, "psql", "-c", "ANALYZE", "-c", "CHECKPOINT")
        everwas_command(folder, "private", "add", "^hid", "--yes")
        everwas_command(folder, "forget", "all", "--containing", f'{{"title": "{words[1]}"}}', "--yes")
        everwas_command(folder, "retire-field", "app-windows", "/url", "--yes")
        assert on_disk() == words
        everwas_command(folder, "scrub")
        assert on_disk() == words[-1:]
        everwas_command(folder, "verify")
    finally:
        Server(folder).stop()


def test_on_another_server_a_scrub_says_what_remains(dsn):
    assert "write-ahead log" in everwas_command(dsn, "scrub").stdout
