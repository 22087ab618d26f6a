"""Erasing from the log beside other transactions, and redacting contexts. pgtap/test_erasing_rows.sql has the rest."""

import psycopg
import pytest

from tests.support.cluster import connect, value
from tests.support.concurrency import ISOLATIONS
from tests.support.data import field
from tests.support.plain_sql import call, one, refused, with_context
from tests.support.tables import entity, new_role, versions


@pytest.fixture
def other(dsn):
    with connect(dsn) as connection:
        connection.execute("SET lock_timeout = '2s'")
        yield connection


def logged(db):
    return value(db, "SELECT string_agg(e::text, ' ') FROM everwas.table_log e")


def test_only_an_admin_erases_a_row(policies):
    db = policies
    writer, admin = new_role(db, "IN ROLE everwas_writer"), new_role(db, "IN ROLE everwas_admin")
    db.execute(f"DELETE FROM policies; SET ROLE {writer}")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="everwas_admin"):
        one(db, "delete_entity", entity(db, 1))
    db.execute(f"SET ROLE {admin}")
    one(db, "delete_entity", entity(db, 1))
    assert one(db, "table_changes", operation="erase").saved_by == admin


@pytest.mark.parametrize("isolation", ISOLATIONS)
@pytest.mark.parametrize(
    "erasure",
    [
        """SELECT everwas.redact(everwas.row_entity('policies', '1'), '{"holder": null}')""",
        "SELECT everwas.delete_entity(everwas.row_entity('policies', '1'))",
        """SELECT everwas.redact_contexts('{"actor": "Ann"}', '{"actor": null}')""",
    ],
)
def test_an_open_erasure_makes_no_writer_wait_or_fail(policies, other, isolation, erasure):
    with with_context(policies, actor="Ann"):
        policies.execute("DELETE FROM policies WHERE id = 1")
    other.execute(f"BEGIN ISOLATION LEVEL {isolation}; UPDATE policies SET premium = 1")
    policies.execute(f"BEGIN ISOLATION LEVEL {isolation}; {erasure}")
    other.execute("INSERT INTO policies VALUES (1, 'Al'); COMMIT")
    policies.execute("COMMIT")
    assert versions(policies, 1)[-1].content["holder"] == "Al"


@pytest.mark.parametrize("isolation", ISOLATIONS[:2])
def test_two_transactions_each_delete_and_redact_their_own_row(policies, other, isolation):
    for key, db in enumerate([policies, other], 1):
        db.execute(f"BEGIN ISOLATION LEVEL {isolation}; DELETE FROM policies WHERE id = {key}")
    assert [one(db, "redact", entity(db, key), {"holder": None}) for key, db in [(1, policies), (2, other)]] == [2, 2]
    for db in (policies, other):
        db.execute("COMMIT")
    assert "Ann" not in logged(db) and "Bo" not in logged(db)


def test_a_key_that_comes_back_meanwhile_keeps_its_new_past(policies, other):
    policies.execute("DELETE FROM policies WHERE id = 1")
    other.execute("BEGIN; INSERT INTO policies VALUES (1, 'Al')")
    one(policies, "delete_entity", entity(policies, 1))
    other.execute("COMMIT")
    assert [version.content["holder"] for version in versions(policies, 1)] == ["Al"]


def test_erasing_a_transactions_last_change_does_not_move_its_time(policies):
    db = policies
    db.execute("UPDATE policies SET premium = 0 WHERE id = 1; DELETE FROM policies WHERE id = 2")
    before, erased = versions(db, 1), versions(db, 2)[-1]
    one(db, "delete_entity", erased.entity_id)
    assert versions(db, 1) == before
    with refused(410):
        one(db, "get_version", erased.version_id)
    db.execute("DELETE FROM policies")
    one(db, "delete_entity", entity(db, 1))
    assert value(db, "SELECT string_agg(operation::text, '') FROM everwas.table_log") == "xx"


def test_contexts_are_redacted_in_tables_and_types_and_in_the_traces(policies, store):
    db = policies
    store.define_type("notes", {"text": field("string")})
    for actor in ("Ann Example", "Bo"):
        with with_context(db, actor=actor, job=1):
            db.execute("UPDATE policies SET premium = premium + 1")
            note = one(db, "create_entity", "notes", {"text": "a"})
    with with_context(db, actor="Ann Example", ticket=7):
        assert one(db, "redact_contexts", {"actor": "Ann Example"}, {"actor": "erased", "mail": None}) == 3
    erased, kept, own = {"actor": "erased", "job": 1}, {"actor": "Bo", "job": 1}, {"actor": "erased", "ticket": 7}
    assert [(c.operation, c.context) for c in call(db, "table_changes")[2:]] == [
        *[("update", erased)] * 2,
        *[("update", kept)] * 2,
        ("redact", own),
    ]
    entries = call(db, "audit_log")[-3:]
    assert [(e.kind, e.context) for e in entries] == [("saved", erased), ("saved", kept), ("redacted", own)]
    assert entries[2].entity_id == entries[0].entity_id != note.entity_id
    assert one(db, "redact_contexts", {"actor": "Ann Example"}, {"actor": "erased"}) == 0
    for wrong in [({}, {"a": 1}), (None, {"a": 1}), ({"job": 1}, {}), ({"job": 1}, {"actor": "x" * 100_000})]:
        with refused(400):
            one(db, "redact_contexts", *wrong)


def test_the_trace_of_a_deletions_context_can_be_carried(db, store, new_database):
    store.define_type("notes", {"text": field("string")})
    note = store.create_entity("notes", {"text": "a"})
    with with_context(db, actor="Ann"):
        one(db, "delete_entity", note.entity_id)
    assert one(db, "redact_contexts", {"actor": "Ann"}, {"actor": None}) == 1
    with connect(new_database()) as copy:
        type(store)(copy).restore(store.export())
        assert [change.kind for change in call(copy, "changes")][-2:] == ["deleted", "redacted"]
        assert call(copy, "verify") == call(db, "verify") == []
