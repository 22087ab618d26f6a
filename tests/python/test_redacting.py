"""Erasing personal data from an entity's past, and from a context."""

import pytest

import everwas
from tests.support.cluster import connect
from tests.support.data import field, rows
from tests.support.plain_sql import call, one, refused

PERSON = {"name": field("string", required=True, nullable=False), "zip": field("integer"), "boss": field("reference")}


@pytest.fixture
def person(store):
    """Its field `name` became `label`, and `zip` became text."""
    store.define_type("persons", PERSON)
    boss = store.create_entity("persons", {"name": "boss"})
    with store.context(actor="secret", job="hiring"):
        first = store.create_entity("persons", {"name": "secret", "zip": 4711, "boss": boss.version_id})
    store.define_type("persons", {"label": field("string"), "zip": field("string")})
    store.define_index("persons", ["/label"], is_unique=True)
    store.update_entity(first.version_id, {"label": "secret", "zip": "secret"})
    return first


def test_the_past_is_overwritten_and_all_else_stays(db, store, mode, person, new_database):
    call(db, "archive_entity", person.entity_id)
    before = list(store.list_versions(person.entity_id))
    replacements = [{"name": "erased", "label": None, "zip": 0}, {"zip": ""}]
    assert one(db, "redact", person.entity_id, replacements) == 3
    assert one(db, "redact", person.entity_id, replacements) == 0
    call(db, "redact_context", call(db, "audit_log", entity_id=person.entity_id)[0].seq, {"actor": "erased"})

    after = list(store.list_versions(person.entity_id))
    assert [(v.version_id, v.recorded_at) for v in after] == [(v.version_id, v.recorded_at) for v in before]
    assert [v.content for v in after] == [
        person.content | {"name": "erased", "zip": 0},
        *[{"label": None, "zip": ""}] * 2,
    ]
    assert store.history(person.entity_id)[0].context == {"actor": "erased", "job": "hiring"}
    assert [(c.kind, c.entity_id) for c in call(db, "changes")][-1] == ("redacted", person.entity_id)
    assert "secret" not in str(rows(db)) + "".join(store.export())
    with connect(new_database()) as other:
        everwas.Store(other).restore(store.export())
        assert call(other, "changes") == call(db, "changes")
        assert everwas.Store(other).verify() == store.verify() == []
    with refused(409, "VERSION-7"):
        call(db, "create_entity", "persons", person.content, entity_id=person.entity_id, version_id=person.version_id)


@pytest.mark.parametrize(
    ("replacements", "status", "says"),
    [
        ({"name": "erased", "label": "erased"}, 409, "update or archive"),
        ({"name": "erased", "nmae": "erased"}, 400, "nmae"),
        ({"boss": None}, 400, "reference"),
        ({"name": None}, 400, "not nullable"),
        ({"name": 1}, 400, "No replacement fits"),
        ({}, 400, "one or more names"),
        (None, 400, "one or more names"),
    ],
)
def test_a_refusal_changes_nothing(db, person, replacements, status, says):
    before = rows(db)
    with refused(status, says=says):
        call(db, "redact", person.entity_id, replacements)
    assert rows(db) == before


def test_a_redacted_entity_can_still_be_deleted(db, store, person):
    for name in ("erased", "erased again"):
        call(db, "redact", person.entity_id, {"name": name})
    store.delete_entity(person.entity_id)
    assert [c.kind for c in call(db, "changes") if c.entity_id == person.entity_id] == ["deleted"]
    assert store.verify() == []


def test_only_a_member_that_a_context_has_is_redacted(db, person):
    with refused(400, says="acotr"):
        call(db, "redact_context", call(db, "audit_log", entity_id=person.entity_id)[0].seq, {"acotr": ""})
    with refused(404):
        call(db, "redact_context", 10**6, {"actor": ""})
