"""The log of tracked tables, through export and restore."""

import json

import pytest

import everwas
from tests.support.cluster import connect, value
from tests.support.plain_sql import call, one, with_context
from tests.support.tables import as_of, entity, now


@pytest.fixture
def lines(policies, store):
    """It has every kind of entry, and a change of shape that only a writer has noted."""
    db = policies
    db.execute("UPDATE policies SET premium = 10.50")
    db.execute("CALL everwas.prune(clock_timestamp())")
    db.execute("ALTER TABLE policies ADD pw text, ADD extra jsonb, ADD old text")
    one(db, "track_table", "policies", masked=["pw"])
    with with_context(db, actor="ann", none=None):
        db.execute("""INSERT INTO policies VALUES (3, 'Cy', 1, 'hunter2', '{"a": null}'), (4, 'Di', 2, '', 'null')""")
        db.execute("UPDATE policies SET id = 5, holder = NULL WHERE id = 3; DELETE FROM policies WHERE id = 4")
    one(db, "redact", entity(db, 3), {"holder": None})
    one(db, "delete_entity", entity(db, 4))
    db.execute("CALL everwas.retire_field('policies', '/old')")
    db.execute("TRUNCATE policies; ALTER TABLE policies RENAME holder TO owner; INSERT INTO policies VALUES (1, 'Ed')")
    return list(store.export())


@pytest.fixture
def copy(new_database):
    with connect(new_database()) as connection:
        yield connection


def test_a_restored_log_reads_the_same_and_goes_on(db, lines, copy):
    then = now(db)
    counts = everwas.Store(copy).restore(lines)
    assert (counts["history"], counts["entry"]) == (1, value(db, "SELECT count(*) FROM everwas.table_log"))
    assert list(everwas.Store(copy).export()) == lines
    assert json.loads(lines[0])["everwasExport"] == 4
    assert [c[2:] for c in call(copy, "table_changes")] == [c[2:] for c in call(db, "table_changes")]
    with pytest.raises(everwas.Conflict, match="not empty"):
        everwas.Store(copy).restore(lines)

    # Its columns have other numbers here.
    copy.execute("""
        CREATE TABLE policies (owner text, id integer PRIMARY KEY, premium numeric, old text, extra jsonb, pw text);
        INSERT INTO policies VALUES ('Ed', 1)""")
    assert one(copy, "track_table", "policies") == 0
    copy.execute("UPDATE policies SET owner = 'Flo', pw = 'hunter3', old = 'retired'")
    assert call(copy, "table_changes")[-1].after == {"owner": "Flo", "pw": "***"}
    assert (as_of(copy, then), call(copy, "verify")) == ([("Ed", 1, None, None, None, None)], [])


@pytest.mark.parametrize(
    "kind, members",
    [
        ("entry", {"tick": 2**61, "beat": 2**45}),
        ("entry", {"beat": 1}),
        ("entry", {"operation": "insert"}),
        ("entry", {"after": ["987654321"]}),
        ("entry", {"began": "987654321"}),
        ("entry", {"rowId": "00000001-0000-8000-8000-000000000001"}),
        ("history", {"shape": {"columns": 987654321}}),
        ("history", {"shape": {}}),
        ("history", {"resourceName": None}),
    ],
)
def test_a_malformed_record_is_named_and_nothing_is_loaded(lines, copy, kind, members):
    place = max(no for no, line in enumerate(lines) if json.loads(line)["record"] == kind)
    lines[place] = json.dumps(json.loads(lines[place]) | members)
    with pytest.raises(everwas.Invalid, match=rf"line {place + 1}\. It is malformed") as refused:
        everwas.Store(copy).restore(lines)
    assert ("987654321" in refused.value.detail, call(copy, "list_tables")) == (False, [])
