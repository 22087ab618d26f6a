"""Ordinary steps of someone who bills hours, which must not change the answer unnoticed."""

import pytest
from psycopg.errors import InsufficientPrivilege

import everwas
from tests.support.data import at

TABS = "aw-watcher-web-firefox"


def test_a_writer_who_may_not_delete_cannot_do_so_through_activity(db, store):
    store.add_privacy_rule("clinic")
    db.execute("SET ROLE everwas_writer")
    writer = everwas.Store(db)
    writer.add_category("A", "a")
    writer.add_presence_rule("a")
    removals = [
        lambda: writer.set_categories([{"name": "A", "pattern": "b"}]),
        lambda: writer.remove_category("A"),
        lambda: writer.remove_presence_rule("a"),
        lambda: writer.remove_entry(entry_id),
    ]
    entry_id = writer.assign_category(at(0), at(1), "A")
    with pytest.raises(InsufficientPrivilege):
        writer.remove_privacy_rule("clinic")
    # An upgrade keeps what an earlier release has granted.
    db.execute("""
        RESET ROLE; GRANT EXECUTE ON FUNCTION everwas.remove_privacy_rule TO everwas_writer;
        REVOKE EXECUTE ON FUNCTION everwas.delete_entity FROM everwas_writer; SET ROLE everwas_writer""")
    for remove in [*removals, lambda: writer.remove_privacy_rule("clinic")]:
        with pytest.raises(InsufficientPrivilege):
            remove()
    writer.set_categories([{"name": "New", "pattern": "n"}])
    db.execute("RESET ROLE; GRANT EXECUTE ON FUNCTION everwas.delete_entity TO everwas_writer; SET ROLE everwas_writer")
    assert all(remove() for remove in removals)
