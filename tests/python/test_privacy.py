"""Privacy rules, and what is left on the disk."""

import pytest

import everwas
from everwas import Counts
from everwas.embedded.server import Server
from tests.support.activitywatch import bucket, event, export
from tests.support.data import ALWAYS, everwas_command, json_lines, rows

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
    hidden = [("firefox", None, None), (None, None, None)] if action == "hide" else []
    assert kept == [*hidden, ("firefox", "News", "news.example")]
    assert [
        line for line in store.export() if "RZTE" in line.upper() and "pattern" not in line and "not-afk" not in line
    ] == []
    assert store.verify() == []


def test_a_hidden_event_grows_and_nothing_comes_back_without_the_rule(dsn, store, load):
    load(export(bucket(WINDOWS[:1])))
    assert "ÄRZTE am Ring" in everwas_command(dsn, "private", "add", "ärzte", status=1).stdout
    assert "pattern itself stays" in everwas_command(dsn, "private", "add", "ärzte", "--yes").stdout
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
