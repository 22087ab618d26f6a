"""A field that is retired from inside a json field leaves the keys of that field too."""

import pytest

import everwas
from tests.support.cluster import connect
from tests.support.data import everwas_command, field, rows
from tests.support.releases import run_released

SECRET = "123-45-6789"


def people(store, *towns):
    store.define_type("people", {"meta": field("json")})
    store.define_index("people", ["meta"], is_unique=True)
    for n, town in enumerate(towns):
        store.create_entity("people", {"meta": {"ssn": f"{SECRET}{n}", "town": town}})


def is_clean(db):
    store = everwas.Store(db)
    cursor = db.execute("SELECT next FROM everwas.list_entities(NULL, 'people', 1, order_by => '/meta')").fetchone()[0]
    assert b"town".hex() in cursor
    return SECRET not in str(rows(db)) and SECRET.encode().hex() not in cursor and store.verify() == []


def is_unique(store):
    return store.list_indexes()[0].is_unique


@pytest.mark.parametrize("towns", ["AB", "AA"])
def test_the_index_stays_and_is_unique_unless_its_keys_have_become_equal(db, store, mode, new_database, towns):
    people(store, *towns)
    warnings = []
    db.add_notice_handler(lambda notice: notice.severity == "WARNING" and warnings.append(notice.message_primary))
    db.execute("CALL everwas.retire_field('people', '/meta/ssn')")
    assert is_clean(db)
    assert (is_unique(store), "no longer unique" in str(warnings)) == (towns == "AB", towns == "AA")
    with everwas.connect(new_database()) as restored:
        restored.restore(store.export())
        assert list(restored.export()) == list(store.export())


def test_an_unfinished_retirement_already_sorts_and_compares_without_the_field(db, store):
    people(store, "B", "A")
    db.execute("SELECT everwas_internal.retire_batch('people', '/meta/ssn', NULL, NULL)")
    with pytest.raises(everwas.Conflict, match="unique key"):
        store.create_entity("people", {"meta": {"town": "A"}})
    assert store.verify() == []
    for _ in ("with the index", "without"):
        assert [each.content["meta"]["town"] for each in store.list_entities(None, "people", order_by="meta")] == [
            *"AB"
        ]
        store.drop_index("people", ["meta"])


@pytest.mark.parametrize("towns", ["AB", "AA"])
def test_what_format_2_left_is_mended_by_the_upgrade_and_by_a_restore(
    cluster, new_database, release_of, dsn, db, towns
):
    old = new_database("")
    cluster.install(old, release_of(2))
    with connect(old) as old_db:
        old_db.execute("""
            SELECT everwas.define_type('people', '{"meta": {"type": "json", "nullable": true, "required": false}}');
            SELECT everwas.define_index('people', '{meta}', true)""")
        for n, town in enumerate(towns):
            content = f'{{"meta": {{"ssn": "{SECRET}{n}", "town": "{town}"}}}}'
            old_db.execute("SELECT everwas.create_entity('people', %s)", [content])
        old_db.execute("CALL everwas.retire_field('people', '/meta/ssn')")
        assert SECRET in str(rows(old_db, ["index_keys"]))

        everwas_command(dsn, "restore", "-", input=run_released(release_of(2), "-m", "everwas", "--db", old, "export"))
        cluster.install(old)
        for mended in (db, old_db):
            assert (is_clean(mended), is_unique(everwas.Store(mended))) == (True, towns == "AB")
