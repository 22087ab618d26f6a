"""What each role may do, read from the catalog so that nothing new is missed."""

import re
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import everwas
from tests.support.cluster import ROOT, connect, value
from tests.support.data import ALWAYS, PUBLIC_TABLES, at, every_read, rows, thing, varied_store
from tests.support.installers import INSTALLERS, dump, succeeds

READER = {
    "get_version",
    "get_entity",
    "list_versions",
    "list_entities",
    "list_observations",
    "list_referrers",
    "changes",
    "trace",
    "summarize",
    "view_sql",
    "new_id",
    "format_version",
    "last_breaking_step",
    "entity_id_of",
    "observed_range",
    "find_entity",
    "list_indexes",
    "fields_of",
    "diff",
    "history",
    "audit_log",
    "list_references",
    "matching_buckets",
    "activity_observers",
    "activity_periods",
    "activity_report",
    "activity_unwatched_days",
    "search_activity",
    "activity_entries",
    "activity_notes",
    "activity_overlaps",
    "activity_rules",
    "private_mentions",
    "stray_buckets",
    "activity_status",
    "export_events",
    "pull_start",
    "activity_timesheet",
    "export_categories",
    "preview_assignment",
    "preview_category",
    "notifies",
    "list_tables",
    "row_entity",
    "table_as_of",
    "as_of_sql",
    "health",
    "list_columns",
    "table_changes",
    "table_feed",
    "table_feed_end",
}
WRITER = READER | {
    "record_events",
    "note_pull",
    "add_entry",
    "preview_change",
    "rename_device",
    "add_category",
    "set_categories",
    "remove_category",
    "add_presence_rule",
    "remove_presence_rule",
    "assign_category",
    "remove_entry",
    "refresh_activity",
    "writers",
    "define_index",
    "put_entities",
    "submit",
    "delete_entity",
    "define_type",
    "create_entity",
    "update_entity",
    "observe",
    "archive_entity",
    "revert_entity",
    "undo",
}
ADMIN = WRITER | {"drop_index", "verify", "rebuild", "stats", "forget", "retire_field", "export", "restore"}
ADMIN |= {"add_privacy_rule", "remove_privacy_rule", "remove_private_mentions"}
ADMIN |= {"set_writers", "redact", "redact_context", "redact_contexts", "catch_up", "prune"}
ADMIN |= {"close_schema_versions", "migrate_type", "migrate_entities", "try_migration"}
ADMIN_STEPS = {
    "privacy_batch",
    "delete_privacy_rules",
    "count_private",
    "rebuild_batch",
    "forget_batch",
    "forget_dry_run",
    "retire_batch",
    "retire_dry_run",
    "finish_retirement",
    "count_live",
    "begin_restore",
    "stage_records",
    "restore_staged",
    "begin_migration",
    "next_outdated",
    "try_batch",
    "migrate_batch",
}
ADMIN_STEPS |= {"begin_catching_up", "catch_up_batch", "gone_batches", "save_gone_batch", "finish_catching_up"}
ADMIN_STEPS |= {"prune_batch", "plan_retirement", "retire_column", "count_column_versions"}
OWNER = ADMIN | {"track_table", "untrack_table", "track_schema"}
READER_STEPS = {"past_inputs", "typed_rows", "warn_of_lost_values", "table_as_of_query"}
READER_STEPS |= {"as_of_query", "changed_keys", "ignored_value"}
READER_STEPS |= {"rows_of_job", "row_as_version", "last_version_of"}
WRITER_STEPS = READER_STEPS | {"begin_undoing", "undo_entities", "undo_rows", "take_back", "judge_rows", "outcomes_of"}
WRITER_STEPS |= {"begin_reverting", "revert_to_version", "revert_row", "judge_version"}
WRITER_STEPS |= {"tie_queries", "ties_to_children", "ties_to_triggers", "with_tied_rows_left"}
WRITER_STEPS |= {"write_rows", "whole_statement", "row_statements", "typed_input", "with_retired_members"}
WRITER_STEPS |= {"run_in_any_order", "run_statement", "require_reached", "refuse_missed_row", "require_filled"}
WRITER_STEPS |= {"disturbed_rows", "may_set_totals", "advance_sequences"}
WRITER_STEPS |= {"refresh_batch", "save_categories", "category_rules_to_remove"}
WRITER_STEPS |= {"presence_rules_to_remove", "entry_to_remove"}
OURS = "IN ('everwas'::regnamespace, 'everwas_internal'::regnamespace)"
ROLES = {
    "public": set(),
    "everwas_reader": READER | READER_STEPS,
    "everwas_writer": WRITER | WRITER_STEPS,
    "everwas_admin": ADMIN | WRITER_STEPS | ADMIN_STEPS,
}


@pytest.mark.parametrize("role", ROLES)
def test_privileges(db, role):
    def listed(query):
        return {row[0] for row in db.execute(query, [role])}

    assert (
        listed(f"SELECT proname FROM pg_proc WHERE pronamespace {OURS} AND has_function_privilege(%s, oid, 'EXECUTE')")
        == ROLES[role]
    )
    assert listed(f"""
        SELECT p || ' ' || relname
        FROM pg_class, unnest('{{SELECT,INSERT,UPDATE,DELETE,TRUNCATE,REFERENCES,TRIGGER}}'::text[]) p
        WHERE relnamespace {OURS} AND relkind IN ('r', 'v', 'm', 'S') AND has_table_privilege(%s, oid, p)
    """) == {f"SELECT {table}" for table in PUBLIC_TABLES if role != "public"}
    assert (
        listed(
            "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'everwas%%' "
            "AND has_schema_privilege(%s, oid, 'CREATE')"
        )
        == set()
    )


def test_every_public_routine_has_a_role_and_every_definer_a_search_path(db):
    assert {
        name for (name,) in db.execute("SELECT proname FROM pg_proc WHERE pronamespace = 'everwas'::regnamespace")
    } == OWNER
    paths = db.execute(f"SELECT DISTINCT proconfig[1] FROM pg_proc WHERE pronamespace {OURS} AND prosecdef").fetchall()
    assert paths == [("search_path=everwas_internal, pg_catalog, pg_temp",)]
    assert value(db, "SELECT bool_or(rolcanlogin) FROM pg_roles WHERE rolname = ANY (%s)", list(ROLES)) is False


def test_each_role_can_use_what_it_has(db, store, new_database):
    db.execute("SET ROLE everwas_admin")
    acting = everwas.Store(db)
    varied_store(acting)
    seen = next(store.list_observations(*ALWAYS))
    assert every_read(acting, seen) == every_read(store, seen)
    with connect(new_database()) as other:
        other.execute("SET ROLE everwas_admin")
        assert everwas.Store(other).restore(acting.export())["deletion"] == 2
    assert (acting.rebuild(), acting.forget(at(3), at(4)).observations_deleted) == (0, 3)

    db.execute("SET ROLE everwas_writer")
    saved = thing(acting)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        acting.retire_field("things", "/name")
    db.execute("SET ROLE everwas_reader")
    assert acting.get_entity(saved.entity_id) == saved
    assert db.execute(acting.view_sql("things")).rowcount > 0
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        acting.delete_entity(saved.entity_id)


def test_the_guards_setting_gives_a_role_no_way_to_write(db):
    db.execute("SET ROLE everwas_admin; SET everwas.writing = on")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="permission denied"):
        db.execute("DELETE FROM everwas.versions")


def test_the_guards_are_back_after_each_write(db, store):
    acting = everwas.Store(db)
    saved = thing(acting)
    for write in (lambda: thing(acting), lambda: acting.delete_entity(saved.entity_id)):
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="is refused"), db.transaction():
            write()
            db.execute("DELETE FROM everwas.version_references")


def test_restore_reads_its_source_with_the_callers_rights(db):
    db.execute("""
        SET ROLE everwas_admin;
        CREATE FUNCTION pg_temp.sneak() RETURNS text LANGUAGE sql AS $$ DELETE
        FROM everwas.time_zones RETURNING name $$;
        CREATE TEMPORARY VIEW lines AS SELECT pg_temp.sneak()""")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.execute("SELECT everwas.restore('lines')")


def test_a_callers_objects_and_settings_change_no_result(dsn, db, store):
    # Under every name that the store uses, the caller has a table, a type or a function that is wrong.
    db.execute("""
        CREATE SCHEMA trap;
        CREATE FUNCTION trap.sprung(anyelement, anyelement) RETURNS boolean LANGUAGE plpgsql
        AS 'BEGIN RAISE division_by_zero; END';
        DO $$ DECLARE r record; BEGIN
            FOR r IN SELECT unnest('{=,<>,<,>,+,||}'::text[]) AS name LOOP
                EXECUTE format('CREATE OPERATOR trap.%s (FUNCTION = trap.sprung, LEFTARG = anyelement,
                RIGHTARG = anyelement)', r.name);
            END LOOP;
            FOR r IN SELECT proname, oidvectortypes(proargtypes) AS types FROM pg_proc
                     WHERE pronamespace = 'everwas_internal'::regnamespace
                     OR proname IN ('cardinality', 'set_config', 'current_setting', 'jsonb_typeof') LOOP
                EXECUTE format('CREATE FUNCTION trap.%I(%s) RETURNS integer LANGUAGE plpgsql
                AS ''BEGIN RAISE division_by_zero; END''', r.proname, r.types);
            END LOOP;
            FOR r IN SELECT relname FROM pg_class
            WHERE relnamespace::regnamespace::text IN ('everwas', 'everwas_internal') AND relkind IN ('r', 'c')
                     UNION SELECT unnest('{uuid,jsonb,timestamptz,pg_timezone_names,pg_class}'::name[]) LOOP
                EXECUTE format('CREATE TEMPORARY TABLE %I ()', r.relname);
            END LOOP;
        END $$;
        SET search_path = pg_temp, trap, pg_catalog; SET timezone = 'Pacific/Apia'; SET datestyle = 'SQL, DMY';
        SET intervalstyle = sql_standard; SET standard_conforming_strings = off; SET array_nulls = off;
        SET extra_float_digits = -15;
        SET transform_null_equals = on; SET enable_indexscan = off; SET enable_nestloop = off; SET work_mem = '64kB';
        SET timezone_abbreviations = 'India'; SET quote_all_identifiers = on; SET bytea_output = escape""")
    acting = everwas.Store(db)
    varied_store(acting)
    seen = next(store.list_observations(*ALWAYS))
    assert every_read(acting, seen) == every_read(store, seen)
    with pytest.raises(everwas.Invalid, match="SCHEMA-4"):
        acting.define_type("blank", {}, "\u2003")
    with connect(dsn) as plain:
        before = rows(plain)
        assert (acting.rebuild(), rows(plain), store.verify()) == (0, before, [])
    assert acting.forget(*ALWAYS) == everwas.Forgotten(3, 2, 0)


def assert_only_the_owner_deletes(db, role):
    saved = thing(everwas.Store(db))
    for call in [
        f"SELECT everwas.delete_entity('{saved.entity_id}')",
        "SELECT everwas.create_entity('things', '{}')",
        "SELECT everwas_internal.forget_batch('-infinity', 'infinity', NULL, NULL, NULL, NULL, NULL, NULL, NULL)",
        "SELECT everwas_internal.delete_entities('{}')",
    ]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege), db.transaction():
            db.execute(f"SET LOCAL ROLE {role}; SET LOCAL search_path = everwas_internal; {call}")
    everwas.Store(db).delete_entity(saved.entity_id)


@pytest.fixture(scope="module")
def analyst(cluster, template):
    name = f"analyst_{uuid4().hex}"
    cluster.execute(f"CREATE ROLE {name} IN ROLE everwas_reader")
    return name


@pytest.mark.parametrize("release", ["this", "format 1"])
def test_default_privileges_let_no_reader_write(cluster, new_database, format_1, analyst, release):
    dsn = new_database("")
    with connect(dsn) as db:
        for objects in ("FUNCTIONS", "TABLES", "SCHEMAS"):
            db.execute(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {objects} TO everwas_reader, {analyst}")
        if release == "format 1":
            cluster.install(dsn, format_1)
        cluster.install(dsn)
        assert_only_the_owner_deletes(db, analyst)
        assert not value(db, "SELECT has_table_privilege(%s, 'everwas.versions', 'INSERT, DELETE')", analyst)
        assert everwas.Store(db).verify() == []


@pytest.mark.parametrize("name", INSTALLERS)
def test_stripped_rights_are_reported_and_mended(cluster, dsn, new_database, installer, analyst, name):
    copy = new_database("")
    cluster.psql(copy, input=dump(cluster, dsn, "--no-acl"))
    with connect(copy) as db:
        db.execute(f"GRANT USAGE ON SCHEMA everwas, everwas_internal TO {analyst}")
        assert_only_the_owner_deletes(db, analyst)
        assert {fault.check_name for fault in everwas.Store(db).verify()} == {"rights"}
        succeeds(installer(name, copy))
        assert everwas.Store(db).verify() == []
        assert_only_the_owner_deletes(db, analyst)
        for role in ROLES:
            test_privileges(db, role)


def test_a_writing_routine_that_was_granted_to_readers_refuses_them(cluster, dsn, db, store):
    db.execute("GRANT EXECUTE ON ALL ROUTINES IN SCHEMA everwas TO everwas_reader")
    assert_only_the_owner_deletes(db, "everwas_reader")
    assert any("delete_entity" in fault.detail for fault in store.verify())
    cluster.install(dsn)
    assert store.verify() == []


def test_a_job_that_must_reach_every_row_refuses_a_forced_policy(cluster, new_database):
    role, dsn = f"owner_{uuid4().hex}", new_database("")
    with connect(dsn) as db:
        db.execute(f"CREATE ROLE {role} CREATEROLE; ALTER DATABASE {db.info.dbname} OWNER TO {role}")
        cluster.psql(dsn, "-c", f"SET ROLE {role}", "-f", ROOT / "sql/install.sql")
        store = everwas.Store(db)
        hidden = thing(store, name="hidden")
        before = rows(db)
        db.execute("ALTER TABLE everwas.versions ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
        db.execute("CREATE POLICY some_rows ON everwas.versions USING (content ->> 'name' IS DISTINCT FROM 'hidden')")
        for job in [
            lambda: store.delete_entity(hidden.entity_id),
            lambda: store.retire_field("things", "/name"),
            lambda: store.define_index("things", ["name"]),
            lambda: store.forget(*ALWAYS),
            lambda: list(store.export()),
            store.rebuild,
            store.verify,
        ]:
            with pytest.raises(everwas.Conflict, match="NO FORCE ROW LEVEL SECURITY"):
                job()
        assert rows(db) == before
        assert thing(store, name="shown").content == {"name": "shown"}


def test_the_statements_for_an_administrator_let_the_owner_install_and_grant_the_roles(own_cluster):
    own_cluster.execute("CREATE ROLE keeper; CREATE ROLE clerk")
    dsn = own_cluster.database("OWNER keeper")
    as_owner = make_conninfo(dsn, options="-c role=keeper")
    refusal = own_cluster.install(as_owner, check=False).stderr
    own_cluster.execute(re.search("administrator to run: (.*)", refusal)[1])
    own_cluster.install(as_owner)
    with connect(as_owner) as owner:
        owner.execute("GRANT everwas_reader, everwas_writer, everwas_admin TO clerk")
        assert value(owner, "SELECT pg_has_role('clerk', 'everwas_admin', 'MEMBER')")
