"""Format 3's tracked tables, through an upgrade and through an export."""

import json
import threading
from itertools import count

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import everwas
from everwas.embedded.install import migrate_in_transaction
from tests.support.cluster import connect, value, wait_until
from tests.support.concurrency import in_background, waiting
from tests.support.data import damage
from tests.support.installers import INSTALLERS, dump, refusal
from tests.support.plain_sql import call, one
from tests.support.releases import run_released
from tests.support.tables import POLICIES, as_of, entity, new_role, now, rows_of
from tests.support.tables_of_format_3 import NAMES, lived_in, told_by_format_3, told_by_the_log

CHANGES = """SELECT resource_name, key, entity_id, version_id, operation, before, after, transaction_id, recorded_at,
                    saved_by, context FROM everwas.table_changes()"""


@pytest.fixture(scope="session")
def lived(cluster, release_of):
    return lived_in(cluster, release_of(3))


@pytest.fixture(scope="session")
def told(lived):
    return told_by_format_3(lived)


@pytest.fixture
def old_dsn(new_database, lived):
    return new_database(f"TEMPLATE {conninfo_to_dict(lived)['dbname']}")


@pytest.fixture
def old(old_dsn):
    with connect(old_dsn) as connection:
        yield connection


def upgraded(process):
    """Returns the warnings."""
    warnings = process.communicate()[1]
    assert process.returncode == 0, warnings
    return warnings


def exported(db):
    return [line for (line,) in db.execute("SELECT r::text FROM everwas.export() r")]


@pytest.mark.parametrize("name", INSTALLERS)
def test_every_version_keeps_its_values_time_role_and_context(old_dsn, old, told, installer, name):
    moments = [moment for (moment,) in old.execute("SELECT DISTINCT recorded_at FROM everwas.versions ORDER BY 1")]
    past = {moment: as_of(old, moment, "prices") for moment in moments}
    people, then = as_of(old, moments[-1], "people"), value(old, "SELECT max(seq) FROM everwas.changes()")
    note = call(old, "list_entities", None, "notes")[0]

    warnings = upgraded(installer(name, old_dsn))
    assert told_by_the_log(old) == told
    assert [sum(map(len, told[name])) for name in NAMES[:3]] == [4, 52, 6]
    assert {moment: as_of(old, moment, "prices") for moment in moments} == past
    assert as_of(old, moments[-1], "people") == people
    assert call(old, "verify") == []

    assert sorted((change.kind, change.path) for change in call(old, "changes", then)) == [("moved", n) for n in NAMES]
    kept = call(old, "get_version", note.content["about"])[0]
    assert {e.entity_id for e in call(old, "list_entities", "business")} == {note.entity_id, kept.entity_id}
    assert all(text in warnings for text in [", ".join(NAMES), "view public.all_versions", str(kept.entity_id)])
    contexts = old.execute("SELECT context FROM everwas.calls WHERE context ? 'line'").fetchall()
    assert contexts == []


def test_the_tables_go_on_with_their_lists_and_traces(cluster, old_dsn, old):
    cluster.install(old_dsn)
    assert call(old, "health") == []
    old.execute("""
        ALTER TABLE people RENAME pw TO password;
        UPDATE people SET password = 'hunter3', phone = '555-3', extra = '{"ssn": "ssn-3"}', fee = 7 WHERE id = 1""")
    changes = call(old, "table_changes", "people")
    assert changes[-1].after == {"extra": {}, "fee": 7}
    assert [c.operation for c in changes[:4]] == ["found", "found", "found", "update"]
    traces = [(c.operation, c.key, c.context) for c in changes if c.operation in ("redact", "retire")]
    officer = {"actor": "officer"}
    assert traces == [("redact", {"id": 2}, officer), ("retire", None, officer), ("retire", None, officer)]
    lists = {c.column_name: (c.list, c.is_dropped, c.former_names) for c in call(old, "list_columns", "people")}
    assert [lists[name] for name in ["phone", "old", "email"]] == [
        ("retired", False, []),
        (None, True, []),
        (None, False, ["mail"]),
    ]
    assert not any(secret in "".join(exported(old)) for secret in ["hunter", "555-", "ssn-", "bo@private", "erased@"])
    assert call(old, "verify") == []

    assert {row.outcome for row in call(old, "undo", {"job": "start"})} == {"left"}
    [kept] = call(old, "list_entities", None, None, None, None, None, json.dumps({"_id": 1}))
    with pytest.raises(psycopg.Error) as refused:
        old.execute("SELECT everwas.update_entity(%s, '{}')", [kept.version_id])
    assert refused.value.sqlstate == "PT409"
    old.execute("UPDATE people SET email = NULL")
    call(old, "redact", entity(old, 1, "people"), {"email": None})
    assert "ann@a" not in "".join(exported(old))


def test_erasure_reaches_a_row_that_stays_in_the_entity_store(cluster, old_dsn, old):
    cluster.install(old_dsn)
    [(row_id, kept_id)] = old.execute("TABLE everwas.kept_rows")
    assert "ann@a" in str(call(old, "list_versions", kept_id))
    old.execute("CALL everwas.retire_field('people', '/email')")
    assert "ann@a" not in "".join(exported(old))
    old.execute("DELETE FROM people WHERE id = 1")
    call(old, "delete_entity", row_id)
    assert value(old, "SELECT count(*) FROM everwas.versions WHERE entity_id = %s", kept_id) == 0
    assert old.execute("TABLE everwas.kept_rows").fetchall() == call(old, "verify") == []


def test_an_export_restores_to_the_same_result(cluster, old_dsn, old, dsn, db, new_database, release_of):
    everwas.Store(db).restore(run_released(release_of(3), "-m", "everwas", "--db", old_dsn, "export").splitlines())
    cluster.install(old_dsn)
    unmoved = "SELECT * FROM everwas.changes() WHERE kind <> 'moved'"
    for query in (CHANGES, unmoved, "TABLE everwas.kept_rows"):
        assert db.execute(query).fetchall() == old.execute(query).fetchall() != []

    own_schema = ["--schema-only", "--schema=everwas"]
    assert dump(cluster, old_dsn, *own_schema) == dump(cluster, dsn, *own_schema)

    tables = dump(cluster, old_dsn, "--table=people", "--table=prices")
    cluster.psql(dsn, input="\n".join(line for line in tables.splitlines() if "TRIGGER" not in line))
    assert [value(db, "SELECT everwas.track_table(%s)", table) for table in ("people", "prices")] == [0, 0]
    db.execute("UPDATE people SET pw = 'hunter3', phone = '555-3'")
    assert (db.execute(CHANGES).fetchall(), call(db, "verify")) == (old.execute(CHANGES).fetchall(), [])

    with connect(new_database()) as copy:
        everwas.Store(copy).restore(exported(old))
        assert (exported(copy), call(copy, "verify")) == (exported(old), [])


@pytest.mark.parametrize("members", [{"keyColumns": []}, {"excluded": 1}, {"renamed": {"1": 2}}, {"entityId": "x"}])
def test_a_malformed_table_record_is_named(old, store, members):
    lines = exported(old)
    place = next(no for no, line in enumerate(lines) if '"record": "table"' in line)
    lines[place] = json.dumps(json.loads(lines[place]) | members)
    with pytest.raises(everwas.Invalid, match=rf"line {place + 1}\. .*malformed"):
        store.restore(lines)


def test_a_row_that_a_users_foreign_key_holds_stays(cluster, old_dsn, old):
    old.execute("""
        CREATE TABLE marks (id uuid REFERENCES everwas.entities ON DELETE CASCADE, v uuid REFERENCES everwas.versions);
        INSERT INTO marks SELECT everwas.row_entity('people', '2'), version_id
        FROM everwas.list_entities(resource_name => 'gone', page_size => 1)""")
    cluster.install(old_dsn)
    held = """SELECT p.content ->> 'email', g.content ->> 'code'
              FROM marks, everwas.get_entity(id) p, everwas.get_version(v) g"""
    assert (old.execute(held).fetchall(), call(old, "verify")) == ([("bo@b", "a")], [])


def test_what_was_saved_while_a_type_had_no_table_moves_too(cluster, old_dsn, old):
    old.execute("""
        SELECT everwas.create_entity('gone', c) FROM unnest('{"{\\"code\\": \\"a\\", \\"n\\": 5}", "{}"}'::jsonb[]) c;
        SELECT everwas.define_index('gone', '{/n}')""")
    told = told_by_format_3(old_dsn)["gone"]
    cluster.install(old_dsn)
    assert (told_by_the_log(old)["gone"], len(told), call(old, "verify")) == (told, 4, [])


def test_values_of_every_kind_and_odd_names_match_the_table_afterwards(cluster, old_dsn, old):
    old.execute(
        r"""
        CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN document AS jsonb; CREATE SCHEMA "a 'b";
        CREATE TABLE "a 'b"."%s" (id numeric, _id uuid, "~/%" float8, j json, d document, js jsonb[], m mood,
                                 b bytea, p point, t timestamp, ts timestamptz[], i interval, PRIMARY KEY (id));
        SELECT everwas.track_table($$"a 'b"."%s"$$, 'odd');
        INSERT INTO "a 'b"."%s" VALUES
            (1, gen_random_uuid(), '-0', '{"a":  1}', '{}', '{"{}", "null"}', 'calm', '\x00', '(1,2)', 'infinity',
             '{2020-01-01Z}', '1 day'),
            (1.5, NULL, 'NaN', 'null', 'null', '{NULL}', NULL, '', NULL, '2020-01-01', '{}', NULL),
            (1e30, NULL, 1, '{}', '{"j": 1}', NULL, NULL, NULL, NULL, NULL, NULL, NULL);
        UPDATE "a 'b"."%s" SET d = '[]' WHERE id = 1.5"""
    )
    told = told_by_format_3(old_dsn)["odd"]
    cluster.install(old_dsn)
    assert (told_by_the_log(old)["odd"], call(old, "verify")) == (told, [])
    assert one(old, "track_table", '"a \'b"."%s"') == 0


def test_names_that_went_to_other_columns_stay_apart(cluster, old_dsn, old):
    old.execute("""
        CREATE TABLE swapped (id integer PRIMARY KEY, a text, b text);
        INSERT INTO swapped VALUES (1, 'first a', 'first b');
        SELECT everwas.track_table('swapped');
        ALTER TABLE swapped DROP a; ALTER TABLE swapped RENAME b TO a; ALTER TABLE swapped RENAME id TO no;
        SELECT everwas.track_table('swapped', renamed => '{"b": "a", "id": "no"}');
        ALTER TABLE swapped ADD c text DEFAULT 'unsaved'""")
    then = now(old)
    cluster.install(old_dsn)
    old.execute("UPDATE swapped SET a = 'second b'")
    assert (as_of(old, then, "swapped"), call(old, "verify")) == ([(1, "first b", "unsaved")], [])
    assert "first a" in "".join(exported(old))
    call(old, "redact", entity(old, 1, "swapped"), {"a": "second b"})
    assert "first " not in "".join(exported(old))


def test_an_owner_who_is_no_superuser_upgrades(cluster, new_database, release_of, db):
    owner, other = new_role(db), new_role(db)
    dsn = new_database(f"OWNER {owner}")
    as_owner = make_conninfo(dsn, options=f"-c role={owner}")
    cluster.install(as_owner, release_of(3))
    with connect(as_owner) as own, connect(dsn) as admin:
        own.execute(f"""{POLICIES}; CREATE TABLE given (LIKE policies INCLUDING ALL);
            SELECT everwas.set_writers('parallel'), everwas.track_table('policies'), everwas.track_table('given')""")
        admin.execute(f"ALTER TABLE given OWNER TO {other}")
        assert "public.given is no longer tracked" in cluster.install(as_owner).stderr
        admin.execute("INSERT INTO given VALUES (1); DELETE FROM policies WHERE id = 1")
        assert [change.operation for change in call(own, "table_changes")] == ["insert", "insert", "delete"]


def test_the_state_of_the_triggers_is_carried_over(cluster, old_dsn, old):
    old.execute("""
        ALTER TABLE prices ENABLE ALWAYS TRIGGER everwas_update;
        ALTER TABLE people DISABLE TRIGGER USER, DROP pw;
        UPDATE people SET fee = 0""")
    cluster.install(old_dsn)
    assert [(finding.check_name, finding.subject) for finding in call(old, "health")] == [("behind", "public.people")]
    old.execute("CALL everwas.catch_up('people')")
    old.execute("SET session_replication_role = replica; UPDATE prices SET price = 4; RESET ALL")
    assert (call(old, "health"), call(old, "verify")) == ([], [])


def test_a_copy_that_differs_deletes_nothing_and_writers_go_on(old_dsn, old, installer):
    damage(old, """UPDATE versions SET content = content || '{"stray": 1}' WHERE content ->> 'shop' = 'south'""")
    versions = "SELECT count(*) FROM everwas.versions WHERE content ? 'shop'"
    assert "history of prices was not moved" in refusal(installer("yoyo", old_dsn))
    old.execute("UPDATE prices SET price = 4")
    assert (value(old, versions), value(old, "SELECT everwas.format_version()")) == (6, 3)

    damage(old, "UPDATE versions SET content = content - 'stray'")
    upgraded(installer("psql", old_dsn))
    assert (value(old, versions), call(old, "table_changes", "prices")[-1].after) == (0, {"price": 4})


@pytest.mark.parametrize("first, second", [INSTALLERS, INSTALLERS[::-1]])
def test_a_killed_conversion_is_finished_and_can_be_exported(old_dsn, old, told, db, installer, first, second):
    # It stops the conversion after a history is copied, when its rows are to be deleted.
    old.execute("""
        CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE TRIGGER pause AFTER DELETE ON everwas.versions FOR EACH ROW WHEN (OLD.content ? 'fee')
            EXECUTE FUNCTION public.pause();
        SELECT pg_advisory_lock(1)""")
    process = installer(first, old_dsn)
    [pid] = waiting(old_dsn)
    old.execute("SET lock_timeout = '1s'; INSERT INTO unused VALUES (1)")
    process.kill()
    process.communicate()
    old.execute("SELECT pg_terminate_backend(%s, 60000), pg_advisory_unlock(1)", [pid])

    assert ([f.check_name for f in call(old, "health")], call(old, "verify")) == (["upgrade"], [])
    everwas.Store(db).restore(exported(old))
    upgraded(installer(second, old_dsn))
    found = told_by_the_log(old)
    assert (told_by_the_log(db), len(found.pop("unused")), found) == (told_by_the_log(old), 1, told)
    assert call(old, "verify") == call(db, "verify") == []


def test_an_upgrade_keeps_to_lock_timeout(old_dsn, old, installer):
    with old.transaction():
        old.execute("TABLE prices")
        impatient = make_conninfo(old_dsn, options="-c lock_timeout=100")
        assert "keeps using public.prices" in refusal(installer("yoyo", impatient))
    assert value(old, "SELECT everwas.format_version()") == 3


def test_an_upgrade_under_load_fails_no_writer_and_loses_no_write(old_dsn, old, installer):
    old.execute("INSERT INTO unused SELECT generate_series(1, 3000)")
    is_done, commits = threading.Event(), [0, 0]

    def write(no):
        statements = [
            "UPDATE people SET fee = %(n)s WHERE id = %(no)s + 1",
            "INSERT INTO unused VALUES (-2 * %(n)s - %(no)s)",
        ]
        with connect(old_dsn) as db:
            for n in count(100):
                with db.transaction():
                    for statement in statements[:: 1 - 2 * no]:
                        db.execute(statement, {"n": n, "no": no})
                commits[no] += 1
                if is_done.wait(0.002):
                    return

    writers = [in_background(write, no) for no in (0, 1)]
    try:
        wait_until(lambda: min(commits) > 5)
        upgraded(installer("psql", old_dsn))
    finally:
        is_done.set()
    for writer in writers:
        writer.result()
    for no in (0, 1):
        fees = [c.after["fee"] for c in call(old, "table_changes", "people", str(no + 1)) if "fee" in (c.after or {})]
        assert [fee for fee in fees if fee >= 100] == list(range(100, 100 + commits[no]))
    assert (as_of(old, now(old), "unused"), call(old, "verify")) == (rows_of(old, "unused"), [])


@pytest.mark.parametrize("held", ["UPDATE prices SET price = 4", "TABLE all_versions"])
def test_an_upgrade_gives_way_to_a_writer_who_holds_one_table_and_wants_another(old_dsn, old, installer, held):
    with old.transaction():
        old.execute(held)
        process = installer("psql", old_dsn)
        waiting(old_dsn)
        old.execute("UPDATE people SET fee = 0")
    upgraded(process)
    assert call(old, "verify") == []


def test_inside_a_transaction_it_is_all_or_nothing(cluster, old_dsn, old, told):
    def execute(statement):
        cursor = old.execute(statement.encode())
        return cursor.fetchall() if cursor.description else []

    without_sequences = [f"--exclude-table-data=everwas.{name}" for name in ("last_*", "earlier_*", "*_blocks")]
    before = dump(cluster, old_dsn, *without_sequences)
    with old.transaction(force_rollback=True):
        old.execute("INSERT INTO unused VALUES (1)")
        migrate_in_transaction(execute)
        old.execute("INSERT INTO unused VALUES (2)")
        found = told_by_the_log(old)
        assert (len(found.pop("unused")), found) == (2, told)
    assert dump(cluster, old_dsn, *without_sequences) == before

    with pytest.raises(psycopg.Error, match="needs READ COMMITTED"), old.transaction():
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        migrate_in_transaction(execute)
