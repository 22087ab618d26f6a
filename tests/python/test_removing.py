"""forget and retire_field."""

import psycopg
import pytest

import everwas
from tests.support.cluster import connect, value
from tests.support.concurrency import in_background, waiting
from tests.support.data import ALWAYS, array_of, at, damage, field, observed_things, rows, thing

TITLED = {"title": field("string"), "kept": field("string")}
FIELDS = {
    "title": field("string", required=True),
    "text": field("string"),
    "page": field("object", fields=TITLED),
    "tabs": array_of("object", fields=TITLED | {"to": field("reference")}),
    "*": field("object", fields=TITLED),
    "any": field("json"),
}


def neighbours(n):
    return {"text": f'"title": {n}', "page": {"title": "nested"}, "any": {"title": n}} if n % 7 else {}


@pytest.fixture
def pages(store):
    """A batch, already saved, of a type and 70 versions of it. Every seventh has nothing but its title."""
    batch = store.batch()
    schema = batch.create_type("pages", FIELDS)
    for n in range(70):
        batch.create_entity(schema.version_id, {"title": f"secret {n}"} | neighbours(n))
    batch.submit()
    store.define_type("others", TITLED)
    store.create_entity("others", {"title": "of another type"})
    return batch


def contents(store, name="pages"):
    return [version.content for version in store.list_entities(resource_name=name)]


def retired_up_to(count):
    return [({} if n < count else {"title": f"secret {n}"}) | neighbours(n) for n in range(70)]


def whole_dump(cluster, dsn):
    return cluster.run("pg_dump", "-d", dsn, "--data-only").stdout


def test_only_the_named_place_goes(cluster, dsn, db, store, pages):
    envelopes = "SELECT array_agg(to_jsonb(v) - 'content' ORDER BY seq) FROM everwas.versions v"
    before, last, notices = value(db, envelopes), list(store.changes())[-1].seq, []
    assert (store.retire_field("pages", "/title", dry_run=True), contents(store)) == (70, retired_up_to(0))
    assert "secret" in whole_dump(cluster, dsn)

    assert store.retire_field("pages", "/title", batch_size=32, on_notice=notices.append) == 70
    assert notices == [f"retire_field: {count} versions changed" for count in (32, 64, 70)]
    assert (contents(store), contents(store, "others")) == (retired_up_to(70), [{"title": "of another type"}])
    schema = store.get_version(pages.versions[0]["versionId"])
    assert schema.content["fields"] == {name: d for name, d in FIELDS.items() if name != "title"}
    assert (value(db, envelopes), store.verify()) == (before, [])
    assert "secret" not in whole_dump(cluster, dsn)

    assert store.retire_field("pages", "/title") == 0
    assert [(c.kind, c.entity_id, c.path) for c in store.changes(last)] == [("retired", schema.entity_id, "/title")]


def old_writers_keep_working(store, pages):
    assert not any(receipt.created for receipt in pages.submit())
    assert store.define_type("pages", FIELDS) == pages.versions[0]["versionId"]
    for content in ({"title": 5}, {}):
        saved = store.create_entity("pages", content)
        assert saved.content == {}
        store.delete_entity(saved.entity_id)
    schema = store.get_version(pages.versions[0]["versionId"])
    with pytest.raises(everwas.Conflict, match="RETIRE-1"):
        store.update_entity(schema.version_id, schema.content | {"fields": FIELDS})
    assert store.verify() == []


def test_a_cancelled_run_is_resumed_and_lets_writers_in(dsn, db, store, pages):
    with connect(dsn) as runner, everwas.connect(dsn) as writer:
        with db.transaction():
            db.execute(
                "SELECT FROM everwas.versions WHERE version_id = %s FOR UPDATE", [pages.versions[40]["versionId"]]
            )
            run = in_background(everwas.Store(runner).retire_field, "pages", "/title", batch_size=32)
            waiting(dsn)
            write = in_background(writer.create_entity, "others", {})
            waiting(dsn, 2)
            runner.cancel()
            with pytest.raises(psycopg.errors.QueryCanceled):
                run.result()
        write.result()

    assert contents(store) == retired_up_to(32)
    assert store.stats()["unfinishedRetirements"] == [{"resourceName": "pages", "path": "/title"}]
    assert "retired" not in [change.kind for change in store.changes()]
    old_writers_keep_working(store, pages)
    assert store.retire_field("pages", "/title", batch_size=32) == 38
    assert (contents(store), store.stats()["unfinishedRetirements"]) == (retired_up_to(70), [])
    old_writers_keep_working(store, pages)


def test_a_writer_waits_for_one_batch_at_most(dsn, db, store, pages):
    with everwas.connect(dsn) as runner, connect(dsn) as writer:
        writing = everwas.Store(writer)
        with db.transaction():
            db.execute(
                "SELECT FROM everwas.versions WHERE version_id = %s FOR UPDATE", [pages.versions[5]["versionId"]]
            )
            run = in_background(runner.retire_field, "pages", "/title", batch_size=32)
            waiting(dsn)
            writer.execute("BEGIN")
            write = in_background(writing.create_entity, "others", {})
            waiting(dsn, 2)
        write.result()
        assert contents(writing) == retired_up_to(32)
        writer.execute("COMMIT")
        assert run.result() == 70


def test_a_damaged_row_rolls_back_only_its_batch(db, store, pages):
    damaged = pages.versions[41]["versionId"]
    change = "UPDATE versions SET content = content || '{{\"text\": {}}}' WHERE version_id = '" + str(damaged) + "'"
    damage(db, change.format(987654321))
    with pytest.raises(everwas.Conflict) as stopped:
        store.retire_field("pages", "/title", batch_size=32)
    assert stopped.value.version_id == damaged and "987654321" not in stopped.value.detail
    expected = retired_up_to(32)
    expected[40]["text"] = 987654321
    assert contents(store) == expected
    damage(db, change.format(r'"\"title\": 40"'))
    assert (store.retire_field("pages", "/title", batch_size=32), contents(store)) == (38, retired_up_to(70))


def test_paths(store, db):
    target = thing(store).version_id
    store.define_type("pages", FIELDS)
    tabs = [{"title": "a", "to": target}, None, {"kept": "b", "to": target}]
    saved = store.create_entity(
        "pages",
        {
            "title": "",
            "tabs": tabs,
            "*": {"title": "c"},
            "page": {"title": "d"},
            "any": [[{"x": 1}], {"*": {"x": 2}, "y": {"x": 3}}, 4],
        },
    )
    store.create_entity("pages", {"title": "has none of them"})
    untouched = value(db, "SELECT xmin FROM everwas.versions ORDER BY seq DESC LIMIT 1")
    for path in ("", "title", "/nothing", "/title/x", "/tabs/*", "/tabs/0/title", "/tabs/title", "/page/*", "/a~2"):
        with pytest.raises(everwas.Invalid):
            store.retire_field("pages", path)
    for path in ("/tabs/*/to", "/*/title", "/any/*/*/x"):
        assert store.retire_field("pages", path) == 1
    assert store.get_entity(saved.entity_id).content == {
        "title": "",
        "tabs": [{"title": "a"}, None, {"kept": "b"}],
        "*": {},
        "page": {"title": "d"},
        "any": [[{}], {"*": {}, "y": {"x": 3}}, 4],
    }
    assert value(db, "SELECT xmin FROM everwas.versions ORDER BY seq DESC LIMIT 1") == untouched
    assert (rows(db)["version_references"], store.verify()) == ([], [])


def test_an_unfinished_retirement_of_a_reference_is_sound_and_can_be_carried(store, db, new_database):
    thing(store, link=thing(store).version_id)
    db.execute("SELECT everwas_internal.retire_batch('things', '/link', NULL, NULL)")
    assert (store.verify(), store.rebuild(), len(rows(db)["version_references"])) == ([], 0, 1)
    with connect(new_database()) as other:
        everwas.Store(other).restore(store.export())
        assert rows(other) == rows(db)


def test_forget_removes_what_matches_and_keeps_what_is_referred_to(cluster, dsn, store):
    observer = observed_things(store, 10, "Private")
    listed = list(store.list_observations(*ALWAYS))
    thing(store, link=listed[2].content["contentVersionId"])
    store.observe(observer.version_id, listed[3].content["contentVersionId"], at(7), at(500))
    store.update_entity(
        listed[4].version_id, listed[4].content | {"contentVersionId": thing(store, name="private too").version_id}
    )
    store.observe(observer.version_id, thing(store, name="public").version_id, at(3), at(4))

    selection = {"from_at": at(1.5), "to_at": at(8), "matching": '$.name like_regex "private" flag "i"'}
    assert (
        store.forget(**selection, dry_run=True) == store.forget(**selection, batch_size=2) == everwas.Forgotten(8, 7, 1)
    )
    assert [o.observed["name"] for o in store.list_observations(*ALWAYS)] == [
        "Private 0",
        "public",
        "Private 8",
        "Private 9",
    ]
    dump = whole_dump(cluster, dsn)
    assert [n for n in range(10) if f"Private {n}" in dump] == [0, 2, 8, 9] and "private too" not in dump
    assert (store.forget(**selection), store.verify()) == (everwas.Forgotten(0, 0, 0), [])


def test_procedures_return_their_counts_to_sql_callers(db, store):
    observed_things(store, 2)
    db.execute("SET default_transaction_isolation = serializable")
    for call, expected in [
        ("rebuild()", {"rows_mended": 0}),
        ("retire_field('things', '/name', NULL, NULL)", {"versions_changed": 3}),
        ("forget('-infinity', 'infinity')", {"observations_deleted": 2, "contents_deleted": 2, "contents_kept": 0}),
    ]:
        assert db.cursor(row_factory=psycopg.rows.dict_row).execute(f"CALL everwas.{call}").fetchall() == [expected]


def chain_of_observed(store, count, minute_of):
    observer, contents = thing(store), []
    for n in range(count):
        contents.append(thing(store, name="private", link=contents[-1].version_id if contents else None))
        store.observe(observer.version_id, contents[-1].version_id, at(minute_of(n)))
    return contents


ORDERS = [lambda n: n, lambda n: -n, lambda n: n * 7 % 12]


@pytest.mark.parametrize("batch_size", [1, 5, 100])
@pytest.mark.parametrize("minute_of", ORDERS)
def test_contents_that_refer_to_one_another_go_with_any_batch_size(store, minute_of, batch_size):
    contents = chain_of_observed(store, 12, minute_of)
    thing(store, link=contents[2].version_id)
    # The last six now form a ring.
    store.update_entity(contents[6].version_id, {"link": contents[-1].version_id})
    assert (
        store.forget(*ALWAYS, dry_run=True)
        == store.forget(*ALWAYS, batch_size=batch_size)
        == everwas.Forgotten(12, 9, 3)
    )
    assert (list(store.list_entities(containing={"name": "private"})), store.verify()) == (contents[:3], [])


@pytest.mark.parametrize("minute_of", ORDERS)
def test_they_go_also_when_every_batch_is_interrupted(db, store, minute_of):
    chain_of_observed(store, 12, minute_of)
    first_batch = "SELECT everwas_internal.forget_batch('-infinity', 'infinity', NULL, NULL, NULL, NULL, NULL, 2, NULL)"
    while list(store.list_observations(*ALWAYS)):
        db.execute(first_batch)
    assert list(store.list_entities(containing={"name": "private"})) == []


@pytest.mark.parametrize(
    "matching, count",
    [
        ('$ ? (@.name == "a (")', 1),
        ("strict $.any[*] ? (@ > 1) ? (@ < 3)", 1),
        ('$ ? (@.name == "none")', 0),
        ("$.name > 1", 0),
        ("$.any", 1),
        ("$.name.size()", 0),
        ('$.name starts with "a"', 1),
    ],
)
def test_a_path_that_ends_in_a_filter_matches_where_it_finds_something(store, matching, count):
    for content in ({"name": "a (", "any": [1, 2]}, {"name": "b", "any": True}, {"any": False}):
        seen = thing(store, **content)
        store.observe(seen.version_id, seen.version_id, at(0))
    assert len(list(store.list_entities("business", matching=matching))) == count
    assert store.forget(*ALWAYS, matching=matching).observations_deleted == count


def test_a_deletion_on_a_replica_leaves_no_derived_row(db, store):
    observed_things(store, 1)
    [seen] = store.list_observations(*ALWAYS)
    store.update_entity(seen.version_id, seen.content)
    db.execute("SET session_replication_role = replica")
    everwas.Store(db).delete_entity(seen.entity_id)
    assert (rows(db)["version_references"], rows(db)["superseded_observations"], store.verify()) == ([], [], [])


def test_no_forged_step_announces_a_retirement(db, store, pages):
    db.execute("SET ROLE everwas_admin")
    for _ in range(2):
        assert value(db, "SELECT everwas_internal.finish_retirement('pages', '/title')") is False
        db.execute(
            "SELECT everwas_internal.retire_batch('pages', '/title', 1, ROW(%s, '{title}', 1, %s, 0, false))",
            [pages.versions[0]["entityId"], "f" * 32],
        )
    assert ("retired" in [change.kind for change in store.changes()], store.verify()) == (False, [])


def test_a_reference_to_something_deleted_is_told_so(store):
    gone = thing(store)
    store.delete_entity(gone.entity_id)
    with pytest.raises(everwas.Invalid, match=r"deleted for good; refer to another .*ENTITY-6"):
        thing(store, link=gone.version_id)
