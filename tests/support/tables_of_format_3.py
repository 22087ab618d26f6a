"""A store of format 3 whose tracked tables have been through everything, and its history as each format tells it."""

from collections import defaultdict

from tests.support.cluster import connect

# Each statement is a transaction of its own.
_LIFE = r"""
    SELECT everwas.set_writers('parallel');
    CREATE TABLE people (id integer PRIMARY KEY, mail text, pw text, phone text, extra jsonb, fee numeric, old text);
    INSERT INTO people VALUES (1, 'ann@a', 'hunter1', '555-1', '{"ssn": "ssn-1", "n": null}', 1.0, 'was'),
                              (2, 'bo@private', 'hunter2', '555-2', 'null', 2, NULL), (3, 'cy@a', '', '', NULL, 3, '');
    SET everwas.context = '{"job": "start"}';
    SELECT everwas.track_table('people', excluded => '{pw}');
    SET everwas.context = '{"actor": "ann"}';
    GRANT ALL ON people TO everwas_reader;
    SET ROLE everwas_reader;
    UPDATE people SET fee = 1.00 WHERE id = 1;
    RESET ROLE;
    DO $$ BEGIN FOR n IN 1..40 LOOP UPDATE people SET fee = n + 3 WHERE id = 3; END LOOP; END $$;
    RESET everwas.context;
    ALTER TABLE people RENAME mail TO email;
    SELECT everwas.track_table('people', renamed => '{"mail": "email"}');
    ALTER TABLE people DROP old, ADD tags text[];
    UPDATE people SET email = 'bo@b', tags = '{a,NULL}' WHERE id = 2;
    SET everwas.context = '{"actor": "officer"}';
    SELECT everwas.redact(everwas.row_entity('people', '2'), '{"email": "bo@b"}');
    CALL everwas.retire_field('people', '/phone');
    CALL everwas.retire_field('people', '/extra/ssn');
    RESET everwas.context;
    DELETE FROM people WHERE id = 3;
    INSERT INTO people (id, email) VALUES (3, 'back@a'), (4, 'erased@a');
    DELETE FROM people WHERE id = 4;
    SELECT everwas.delete_entity(everwas.row_entity('people', '4'));
    UPDATE people SET id = 5 WHERE id = 3;
    SELECT everwas.define_type('notes', '{"about": {"type": "reference", "required": true, "nullable": false}}');
    SELECT everwas.create_entity('notes', jsonb_build_object('about', v.version_id))
        FROM everwas.get_entity(everwas.row_entity('people', '1')) v;

    CREATE TABLE prices (shop text, at timestamptz, price float8, PRIMARY KEY (shop, at));
    INSERT INTO prices VALUES ('north', '2020-01-01Z', 3);
    CREATE TABLE trail AS SELECT shop, '2020-01-01Z'::timestamptz AS at, price::float8, ordinal, is_deleted,
                                 recorded_at::timestamptz, jsonb_build_object('line', ordinal) AS context
        FROM (VALUES ('north', 1, 1, false, '2020-01-02Z'), ('north', 2, 2, false, '2020-01-02Z'),
                     ('north', 2, 3, false, '2020-01-02 00:00:00.000001Z'), ('south', 9, 4, true, '2021-01-01Z'))
            t (shop, price, ordinal, is_deleted, recorded_at);
    SELECT everwas.track_table('prices', history => 'trail');

    CREATE TABLE gone (code text PRIMARY KEY, n integer);
    SELECT everwas.track_table('gone');
    INSERT INTO gone VALUES ('a', 1), ('b', 2);
    UPDATE gone SET n = NULL;
    DROP TABLE gone;

    CREATE TABLE unused (id bigint PRIMARY KEY);
    SELECT everwas.track_table('unused');
    CREATE VIEW all_versions AS SELECT * FROM everwas.versions;
"""
NAMES = ["gone", "people", "prices", "unused"]


def lived_in(cluster, release):
    dsn = cluster.database()
    cluster.install(dsn, release)
    cluster.psql(dsn, input=_LIFE)
    return dsn


def _histories(db, rows):
    """For each table, its rows' histories in a fixed order. Fields have today's names, and numbers their spelling.

    A delete in format 3 repeated the row's last version, even with a column that had been dropped since. The
    field 0 is the part that a repeated key gains.
    """
    found = defaultdict(list)
    for name, entity_id in rows:
        versions = db.execute(
            """SELECT h.recorded_at, h.saved_by, h.context, is_delete, (
                   SELECT jsonb_object_agg(CASE key WHEN 'mail' THEN 'email' ELSE key END, value)
                   FROM jsonb_each(v.content) WHERE key <> '0' AND NOT (is_delete AND key = 'old'))::text
               FROM everwas.history(%(id)s) h JOIN everwas.list_versions(%(id)s) v USING (version_id),
                    jsonb_path_exists(h.changes, '$[*] ? (@.path == "" && !exists(@.after))') is_delete
               ORDER BY h.ordinal""",
            {"id": entity_id},
        )
        found[name].append(versions.fetchall())
    return {name: sorted(histories, key=str) for name, histories in found.items()}


def told_by_format_3(dsn):
    rows = """SELECT t.resource_name, e.entity_id FROM everwas.list_tables() t,
              everwas.list_entities(resource_name => t.resource_name, include_archived => true) e"""
    with connect(dsn) as db:
        return _histories(db, db.execute(rows).fetchall())


def told_by_the_log(db):
    rows = "SELECT DISTINCT resource_name, entity_id FROM everwas.table_changes() WHERE key IS NOT NULL"
    return _histories(db, db.execute(rows).fetchall())
