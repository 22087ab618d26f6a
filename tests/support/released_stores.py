"""Stores as the releases left them, with a user's view on every function that a view can hold."""

import psycopg

from tests.support.cluster import ROOT, connect
from tests.support.releases import run_released

IN_RELEASE = ROOT / "tests/support/in_release"
# The formats that a store has gone through.
LINEAGES = [(1,), (2,), (3,), (1, 2, 3)]

_ALWAYS = "'-infinity', 'infinity'"
_DAY = "'2026-03-01Z', '2026-03-02Z'"
_NOTES = "(SELECT current_version_id FROM everwas.entities WHERE resource_name = 'notes')"
_LINKED = "FROM everwas.list_entities(resource_name => 'things', containing => '{\"name\": \"second\"}') l"
_EVENT = """'{"bucket": "own", "host": "work", "type": {"resourceName": "aw-own", "displayName": "Own",
    "description": "Own", "fields": {"extra": {"type": "json", "nullable": true, "required": false}}}}',
    '[{"startAt": "2026-03-02T00:00:00Z", "endAt": "2026-03-02T00:01:00Z", "content": {"extra": {"at": "a bank"}}},
      {"startAt": "2026-03-02T00:01:00Z", "endAt": "2026-03-02T00:02:00Z", "content": {"extra": {"at": "a game"}}}]'"""

# For each format, a use of each function that it brought or gave more arguments. None gives a new id or time.
USES = {
    1: {
        "changes": "* FROM everwas.changes()",
        "create_entity": """content FROM everwas.create_entity('notes', '{"text": "new", "secret": "dropped"}')""",
        "define_type": "everwas.define_type('more', '{}') IS NOT NULL",
        "delete_entity": f"everwas.delete_entity(l.entity_id)::text {_LINKED}",
        "export": "r ->> 'versionId' FROM everwas.export() r WHERE r ->> 'record' = 'version'",
        "format_version": "everwas.format_version() >= 1",
        "get_entity": f"g.* {_LINKED}, everwas.get_entity(l.entity_id) g",
        "get_version": f"g.* {_LINKED}, everwas.get_version(l.previous_version_id) g",
        "last_breaking_step": "everwas.last_breaking_step()",
        "list_entities": "* FROM everwas.list_entities(resource_name => 'things')",
        "list_observations": f"* FROM everwas.list_observations({_ALWAYS})",
        "list_referrers": f"g.* {_LINKED}, everwas.list_referrers(l.entity_id, 'all') g",
        "list_versions": f"g.* {_LINKED}, everwas.list_versions(l.entity_id) g",
        "new_id": "substr(everwas.new_id()::text, 15, 1)",
        "observe": f"g.content {_LINKED}, everwas.observe(l.version_id, l.version_id, '2026-01-01Z') g",
        "restore": "everwas.restore('users.lines')",
        "stats": "everwas.stats() -> 'tombstones'",
        "submit": f"""everwas.submit(jsonb_build_array(jsonb_build_object(
            'entityId', l.entity_id, 'versionId', l.version_id, 'previousVersionId', l.previous_version_id,
            'category', l.category, 'schemaVersionId', l.schema_version_id, 'content', l.content))) {_LINKED}""",
        "summarize": f"* FROM everwas.summarize({_ALWAYS}, 'things', '/name')",
        "trace": f"g.* {_LINKED}, everwas.trace(l.version_id) g",
        "update_entity": f"g.previous_version_id, g.content {_LINKED}, everwas.update_entity(l.version_id, '{{}}') g",
        "verify": "count(*) FROM everwas.verify()",
        "view_sql": "everwas.view_sql('things') <> ''",
    },
    2: {
        "activity_observers": "* FROM everwas.activity_observers()",
        "activity_periods": f"* FROM everwas.activity_periods({_ALWAYS})",
        "activity_report": f"* FROM everwas.activity_report({_ALWAYS}, 'category')",
        "activity_unwatched_days": "count(*) FROM everwas.activity_unwatched_days('2026-03-01Z', '2026-03-02Z')",
        "add_category": "everwas.add_category('Reading', 'news')",
        "audit_log": "* FROM everwas.audit_log(descending => true)",
        "define_index": "everwas.define_index('tools', '{/due}')::text",
        "diff": f"g.* {_LINKED}, everwas.diff(l.previous_version_id, l.version_id) g",
        "drop_index": "everwas.drop_index('tools', '{/serial}')::text",
        "entity_id_of": f"everwas.entity_id_of(l.version_id) {_LINKED}",
        "fields_of": """everwas.fields_of('{"type": "object", "properties": {"a": {"type": "string"}}}')""",
        "find_entity": """* FROM everwas.find_entity('tools', '{"serial": "called first"}')""",
        "history": "g.* FROM everwas.entities e, everwas.history(e.entity_id) g ORDER BY e.entity_id, g.ordinal",
        "list_entities": "* FROM everwas.list_entities(resource_name => 'tools', order_by => '/serial')",
        "list_indexes": "* FROM everwas.list_indexes()",
        "list_references": f"g.* {_LINKED}, everwas.list_references(l.version_id) g",
        "matching_buckets": "* FROM everwas.matching_buckets('copy', 'laptop', 'app-windows')",
        "observed_range": f"everwas.observed_range({_ALWAYS}, 'things')",
        "put_entities": """previous_version_id, content, outcome FROM everwas.put_entities('tools', '{/serial}',
            '[{"serial": "a"}, {"serial": "b"}, {"serial": "doomed"}]')""",
        "record_events": f"* FROM everwas.record_events({_EVENT})",
        "rename_device": "everwas.rename_device('work', 'home')",
        "search_activity": "* FROM everwas.search_activity('news')",
        "set_writers": "everwas.set_writers('serial')::text",
        "writers": "count(*) FROM everwas.writers()",
    },
    3: {
        "activity_entries": "* FROM everwas.activity_entries()",
        "activity_status": "everwas.activity_status() IS NOT NULL",
        "activity_timesheet": f"* FROM everwas.activity_timesheet({_DAY}, '6 min')",
        "add_presence_rule": "everwas.add_presence_rule('call') IS NULL",
        "archive_entity": f"g.content {_LINKED}, everwas.archive_entity(l.entity_id) g",
        "assign_category": f"everwas.assign_category({_DAY}, 'Reading') IS NULL",
        "close_schema_versions": "everwas.close_schema_versions('things')::text",
        "export_categories": "everwas.export_categories() #> '{categories, 0, name}'",
        "export_events": "count(*) FROM everwas.export_events()",
        "list_tables": "count(*) FROM everwas.list_tables()",
        "migrate_entities": f"everwas.migrate_entities({_NOTES}, '[]')",
        "note_pull": "everwas.note_pull('server', true)::text",
        "notifies": "everwas.notifies()",
        "preview_assignment": f"count(*) FROM everwas.preview_assignment({_DAY}, 'Other')",
        "preview_category": f"count(*) FROM everwas.preview_category({_DAY}, 'Other', 'firefox')",
        "pull_start": "everwas.pull_start('server') IS NULL",
        "redact": """everwas.redact(a.entity_id, '{"name": "unknown"}')
            FROM everwas.list_entities(containing => '{"name": "erased"}', include_archived => true) a""",
        "redact_context": """everwas.redact_context(a.seq, '{"actor": "unknown"}')::text
            FROM everwas.audit_log(context_containing => '{"actor": "eraser"}') a""",
        "remove_category": "everwas.remove_category('Reading')::text",
        "remove_entry": "everwas.remove_entry(e.short_id) IS NULL FROM everwas.activity_entries() e",
        "remove_presence_rule": "everwas.remove_presence_rule('meeting')::text",
        "remove_privacy_rule": "everwas.remove_privacy_rule('game')::text",
        "revert_entity": f"g.content {_LINKED}, everwas.revert_entity(l.version_id) g",
        "row_entity": "everwas.row_entity('users.policies', '1')",
        "set_categories": "count(*) FROM everwas.set_categories('[]')",
        "table_as_of": "* FROM everwas.table_as_of(NULL::users.policies, '2026-01-01Z')",
        "track_table": "everwas.track_table('users.policies')",
        "try_migration": f"everwas.try_migration({_NOTES}, '[]') IS NULL",
        "undo": """* FROM everwas.undo('{"job": "import"}')""",
        "untrack_table": "everwas.untrack_table('users.policies')::text",
    },
}

_USERS_OWN = """
    CREATE SCHEMA users;
    CREATE TABLE users.lines (line text);
    CREATE TABLE users.policies AS SELECT 1 AS id; ALTER TABLE users.policies ADD PRIMARY KEY (id);
    CREATE MATERIALIZED VIEW users.kept AS SELECT count(*) FROM everwas.list_entities();
    CREATE FUNCTION users.listed() RETURNS SETOF everwas.listed_entity
        BEGIN ATOMIC SELECT * FROM everwas.list_entities(); END;
    CREATE FUNCTION users.stored() RETURNS SETOF everwas.versions BEGIN ATOMIC SELECT * FROM everwas.versions; END;
    CREATE FUNCTION users.note(words text) RETURNS jsonb
        RETURN (SELECT content FROM everwas.create_entity('notes', jsonb_build_object('text', words)));
    CREATE TABLE users.bookmarks (id uuid REFERENCES everwas.entities, version_id uuid REFERENCES everwas.versions);
    INSERT INTO users.bookmarks SELECT entity_id, version_id FROM everwas.list_entities(resource_name => 'notes');
    REVOKE EXECUTE ON FUNCTION everwas.list_entities, everwas.trace FROM everwas_reader;
    REVOKE EXECUTE ON FUNCTION everwas.delete_entity FROM everwas_writer;
    REVOKE SELECT ON everwas.versions FROM everwas_reader;
    GRANT EXECUTE ON FUNCTION everwas.summarize TO pg_monitor"""


def uses(format_no):
    return {name: use for earlier in range(1, format_no + 1) for name, use in USES[earlier].items()}


def fill(release, format_no, target):
    run_released(release, IN_RELEASE / f"fill_{format_no}.py", target)


def lived_in(cluster, release_of, lineage):
    """Make a store that each of these releases has installed and filled in turn, and return its DSN."""
    dsn = cluster.database()
    for format_no in lineage:
        cluster.install(dsn, release_of(format_no))
        fill(release_of(format_no), format_no, dsn)
        with connect(dsn) as db:
            if format_no == lineage[0]:
                db.execute(_USERS_OWN)
            for name, use in uses(format_no).items():
                db.execute(f"CREATE VIEW users.{name}_{format_no} AS SELECT {use}")
    return dsn


def answer(db, query):
    """The query's rows as text, or the code of its problem. What it writes is taken back."""
    try:
        with db.transaction(force_rollback=True):
            return [row for (row,) in db.execute(f"SELECT t::text FROM ({query}) t")]
    except psycopg.Error as error:
        if not error.sqlstate.startswith("PT"):
            raise
        return error.sqlstate


def users_answers(db):
    views = db.execute("SELECT 'users.' || viewname FROM pg_views WHERE schemaname = 'users'").fetchall()
    sources = [*(view for (view,) in views), "users.listed()", "users.stored()", "users.bookmarks", "users.note('a')"]
    return {source: answer(db, f"SELECT * FROM {source}") for source in sources}
