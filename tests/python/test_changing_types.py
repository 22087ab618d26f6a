"""Old writers beside new ones, and migrate_type."""

import pytest

from tests.support.cluster import connect, value
from tests.support.data import field, rows
from tests.support.plain_sql import call, one, refused

OLD = {"number": field("integer"), "address": field("object", fields={"city": field("string")})}
TO_TEXT = "jsonb_set(c, '{number}', to_jsonb(c ->> 'number'))"


@pytest.fixture
def old(store):
    schema_version_id = store.define_type("policies", OLD)
    store.define_index("policies", ["/number"], is_unique=True)
    for n, entity_id in enumerate(sorted(store.new_id() for _ in range(5))):
        store.create_entity("policies", {"number": n}, entity_id=entity_id)
    return schema_version_id


def migrate(db, expression, **options):
    db.execute(f"CREATE OR REPLACE FUNCTION convert(c jsonb, ordinal integer) RETURNS jsonb RETURN {expression}")
    return one(db, "migrate_type", "policies", "public.convert(jsonb, integer)", batch_size=2, **options)


def numbers(db, **options):
    return [row.content["number"] for row in call(db, "list_entities", resource_name="policies", **options)]


def test_an_old_writer_keeps_the_fields_that_it_does_not_know(db, store, mode, old):
    new = store.define_type("policies", OLD | {"region": field("string")})
    saved = store.create_entity("policies", {"number": 7, "region": "EU", "address": {}})
    updated = one(db, "update_entity", saved.version_id, {"number": 8}, schema_version_id=old, keep_newer=True)
    put = one(db, "put_entities", "policies", ["/number"], [{"number": 8}], schema_version_id=old, keep_newer=True)
    assert (updated.schema_version_id, updated.content) == (new, {"number": 8, "region": "EU"})
    assert (put.outcome, put.version_id) == ("unchanged", updated.version_id)


@pytest.mark.parametrize(
    ("changed", "content"),
    [
        ({"address": field("object", fields={"zip": field("string")})}, {"address": {"zip": "1"}}),
        ({"number": field("integer", maximum=7)}, {"number": 7}),
    ],
)
def test_an_old_writer_that_would_lose_or_break_something_is_refused(db, store, old, changed, content):
    store.define_type("policies", OLD | changed)
    saved = store.create_entity("policies", content)
    with refused(409, "SCHEMA-15"):
        call(db, "update_entity", saved.version_id, {"number": 8}, schema_version_id=old, keep_newer=True)


def test_an_old_writer_is_told_of_its_first_fault(db, store, old):
    store.define_type("policies", OLD | {"region": field("string")})
    store.create_entity("policies", {"number": 7, "region": "EU"})
    contents = [{"number": 8, "stray": 1}, {"number": 7, "stray": 1}]
    with refused(400, "SCHEMA-12") as problem:
        call(db, "put_entities", "policies", ["/number"], contents, schema_version_id=old, keep_newer=True)
    assert problem["index"] == 0


def test_a_migration_converts_each_live_entity_once_and_closes_the_old_shape(db, store, mode, old):
    ended = one(db, "archive_entity", store.find_entity("policies", {"number": 2}).entity_id)
    warnings = []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    call(db, "define_type", "policies", {"number": field("string")})
    assert "different keys" in warnings[0]
    before = rows(db)
    assert (migrate(db, TO_TEXT, dry_run=True), rows(db)) == (4, before)
    assert numbers(db, outdated=True) == [0, 1, 3, 4]

    assert (migrate(db, TO_TEXT, context={"job": "text"}), migrate(db, TO_TEXT)) == (4, 0)
    assert (numbers(db), numbers(db, outdated=True)) == (["0", "1", "3", "4"], [])
    assert numbers(db, as_of=ended.recorded_at) == [0, 1, 3, 4]
    assert len(call(db, "audit_log", context_containing={"job": "text"})) == 4
    assert one(db, "define_type", "policies", OLD, revert=False) == old
    with refused(409, "SCHEMA-16"):
        call(db, "create_entity", "policies", {"number": 9}, schema_version_id=old)
    assert store.verify() == []


@pytest.mark.parametrize(
    ("expression", "status", "more", "says"),
    [
        ("""c || '{"unknown": 1}'""", 400, 4, "unknown"),
        (
            "jsonb_build_object('number', 4 / (c -> 'number')::int % 5 + 10 * (c -> 'number')::int)",
            400,
            0,
            "division by zero",
        ),
        ("jsonb_build_object('number', 10 + (c -> 'number')::int % 4)", 409, 0, "key"),
        ("NULL::jsonb", 400, 4, "no JSON object"),
    ],
)
def test_the_trial_finds_each_refusal_before_anything_changes(db, store, old, expression, status, more, says):
    store.define_type("policies", {"number": field("integer")})
    before = rows(db)
    with refused(status, says=says) as problem:
        migrate(db, expression)
    assert (problem["more"], rows(db)) == (more, before)
    assert any(str(v.entity_id) in problem["detail"] for v in store.list_entities(resource_name="policies"))


def test_a_key_that_an_earlier_batch_gives_up_is_free(db, store, old):
    store.define_type("policies", {"number": field("integer")})
    assert migrate(db, "jsonb_build_object('number', (c -> 'number')::int - ordinal)") == 5
    assert numbers(db) == [-1, 0, 1, 2, 3]


def test_two_trials_in_one_transaction_do_not_share_their_keys(db, store, old):
    store.define_type("policies", {"number": field("integer")})
    with db.transaction():
        for first in (10, 11):
            assert migrate(db, f"jsonb_build_object('number', (c -> 'number')::int + {first})", dry_run=True) == 5


def test_no_key_is_given_up_before_the_first_batch_of_a_trial(db, store, old):
    new = store.define_type("policies", {"number": field("integer")})
    contents = [{"versionId": str(store.find_entity("policies", {"number": 4}).version_id), "content": {"number": 0}}]
    assert one(db, "try_migration", new, contents)["problem"]["rule"] == "UNIQUE-1"


def test_what_a_transform_writes_in_a_trial_is_taken_back(db, store, old):
    store.define_type("notes", {})
    store.define_type("policies", OLD | {"note": field("reference")})
    with_note = "c || jsonb_build_object('note', (SELECT version_id FROM everwas.create_entity('notes', '{}')))"
    for dry_run, notes in [(True, 0), (False, 5)]:
        assert migrate(db, with_note, dry_run=dry_run) == 5
        assert store.list_entities(resource_name="notes").count() == notes


def test_the_transform_runs_with_the_callers_rights(dsn, db, store, old):
    store.define_type("policies", OLD | {"by": field("string")})
    db.execute("CREATE FUNCTION who(c jsonb) RETURNS jsonb RETURN c || jsonb_build_object('by', current_user)")
    with connect(dsn) as admin:
        admin.execute("SET ROLE everwas_admin")
        call(admin, "migrate_type", "policies", "who(jsonb)")
    found = "SELECT array_agg(DISTINCT content ->> 'by') FROM everwas.list_entities(resource_name => 'policies')"
    assert value(db, found) == ["everwas_admin"]


def test_a_function_of_another_shape_is_no_transform(db, old):
    with refused(400, says="takes jsonb"):
        call(db, "migrate_type", "policies", "lower(text)")
