"""archive, revert, undo and redact on the command line, and what the other commands make of their results."""

import json

import pytest

from tests.support.data import everwas_command, json_lines, keyed_store, on_a_terminal, rows, thing

JOB = '{"job": "import"}'
ERASED = '{"name": "erased"}'


def printed(dsn, *arguments):
    return everwas_command(dsn, *arguments).stdout


def refusal(dsn, *arguments, status=1):
    return " ".join(everwas_command(dsn, *arguments, status=status).stderr.replace("│", "").split())


def test_an_entity_is_archived_and_brought_back(dsn, store):
    first, other = thing(store, name="a"), thing(store, name="other")
    second = store.update_entity(first.version_id, {"name": "b"})
    assert "VERSION-6" in refusal(dsn, "archive", first.version_id)
    assert printed(dsn, "archive", first.entity_id).endswith(f"everwas revert {second.version_id}\n")

    assert [row["entityId"] for row in json_lines(dsn, "list", "--type", "things")] == [str(other.entity_id)]
    listed = json_lines(dsn, "list", "--type", "things", "--include-archived")
    assert {row["content"]["name"]: row.get("isArchived") for row in listed} == {"b": True, "other": None}
    assert "business, archived" in printed(dsn, "list", "--include-archived")
    assert json_lines(dsn, "get", first.entity_id)[0]["isArchived"]
    assert "Archived: 1 of things." in printed(dsn, "stats")
    assert [row["kind"] for row in json_lines(dsn, "changes")][-1] == "archived"

    assert f"everwas history {first.entity_id}" in refusal(dsn, "revert", first.entity_id)
    assert "has that content again" in printed(dsn, "revert", first.version_id)
    assert store.get_entity(first.entity_id).content == {"name": "a"}
    history = printed(dsn, "history", first.entity_id)
    assert ("- archived" in history, '+ no longer archived  {"name":"a"}' in history) == (True, True)


def test_a_restraint_is_named(dsn, store):
    site, _ = keyed_store(store)
    assert "REFERENCE-2" in refusal(dsn, "archive", site.entity_id)


def test_every_reading_command_takes_an_archived_and_redacted_entity(dsn, store):
    person = thing(store, name="secret")
    holder = thing(store, link=person.version_id)
    store.archive_entity(person.entity_id)
    store.redact(person.entity_id, {"name": "erased"})
    shown = {name: printed(dsn, name, person.entity_id) for name in ("get", "history", "diff", "referrers", "trace")}
    shown["changes"] = printed(dsn, "changes")
    assert not any("secret" in text for text in shown.values())
    assert all("archived" in shown[name] for name in ("get", "history", "diff", "changes"))
    assert all("redacted" in shown[name].lower() for name in ("get", "history", "changes"))
    assert str(holder.entity_id) in shown["referrers"]


@pytest.fixture
def imported(store):
    """Entities that a job changed, made, and made before another call changed it."""
    changed = thing(store, name="right")
    with store.context(job="import"):
        store.update_entity(changed.version_id, {"name": "wrong\x1b[31m\u202e"})
        made, since = thing(store, name="made"), thing(store, name="made too")
    store.update_entity(since.version_id, {"name": "corrected"})
    return {changed.entity_id: "reverted", made.entity_id: "archived", since.entity_id: "left"}


def test_undo_shows_what_would_change_and_asks(dsn, db, store, imported):
    before = rows(db)
    planned = json_lines(dsn, "undo", JOB, "--dry-run")
    assert {row["entityId"]: row["outcome"] for row in planned} == {str(k): v for k, v in imported.items()}
    assert "add --yes" in refusal(dsn, "undo", JOB)
    status, shown = on_a_terminal(dsn, "undo", JOB, typed="n\n")
    assert (status, rows(db)) == (1, before)
    assert all(str(entity_id) in shown for entity_id in imported)
    assert r"wrong\u001b[31m\u202e" in shown

    assert on_a_terminal(dsn, "undo", JOB, typed="y\n")[0] == 0
    assert {each.content["name"] for each in store.list_entities("business")} == {"right", "corrected"}
    assert "No call with such a context" in printed(dsn, "undo", '{"job": "other"}')


def test_redact_shows_what_would_change_and_asks(dsn, db, store):
    person = thing(store, name="secret\x1b", any=1)
    store.update_entity(person.version_id, {"name": "secret too", "any": 2})
    assert "archive" in refusal(dsn, "redact", person.entity_id, ERASED, "--yes")
    store.archive_entity(person.entity_id)
    before = rows(db)
    assert printed(dsn, "redact", person.entity_id, ERASED, "--dry-run").splitlines() == [
        f"This would rewrite 3 of the versions of {person.entity_id}.",
        '  name: "secret too" → "erased"  (in 2)',
        r'  name: "secret\u001b" → "erased"  (in 1)',
    ]
    assert "add --yes" in refusal(dsn, "redact", person.entity_id, ERASED)
    status, shown = on_a_terminal(dsn, "redact", str(person.entity_id), ERASED, typed="n\n")
    assert (status, "cannot be undone" in shown, rows(db)) == (1, True, before)

    assert on_a_terminal(dsn, "redact", str(person.entity_id), ERASED, typed="y\n")[0] == 0
    assert "secret" not in json.dumps(rows(db))
    assert json_lines(dsn, "redact", person.entity_id, '[{"any": 0}]', "--yes") == [{"versionsChanged": 3}]


@pytest.mark.parametrize(
    "arguments, status, said",
    [
        (["undo", "{}", "--yes"], 1, "CONTEXT"),
        (["undo", "null", "--yes"], 2, "must be a JSON object"),
        (["undo", '{"job": 1, "job": 2}', "--yes"], 2, "names a member twice"),
        (["redact", "ENTITY", "name", "--yes"], 2, "must be a JSON object"),
        (["redact", "ENTITY", '{"nmae": ""}', "--dry-run"], 1, "nmae"),
        (["redact", "VERSION", ERASED, "--yes"], 1, "That id is a version's"),
    ],
)
def test_bad_input_is_named(dsn, store, arguments, status, said):
    person = thing(store, name="a")
    ids = {"ENTITY": person.entity_id, "VERSION": person.version_id}
    assert said in refusal(dsn, *(ids.get(each, each) for each in arguments), status=status)
