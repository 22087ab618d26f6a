-- A tracked row as an entity, and the routines that do not serve one.
BEGIN;
SELECT * FROM no_plan();
CALL set_up();
CREATE TABLE users (id integer PRIMARY KEY, name text, pw text, data jsonb);
DO $$ BEGIN PERFORM everwas.track_table('users', masked => '{pw}'); END $$;
INSERT INTO users VALUES (1, 'Ann', 'a', '{"a": 1, "b": 2}');
UPDATE users SET name = NULL, pw = 'b', data = '{"a": 1, "b": 3}';
ALTER TABLE users ADD currency text NOT NULL DEFAULT 'EUR';
UPDATE users SET name = 'Bo';
DELETE FROM users;
INSERT INTO users VALUES (1, 'Cy', NULL, 'null');
CREATE TABLE v AS SELECT * FROM everwas.list_versions(everwas.row_entity('users', '1')) WITH ORDINALITY;
CREATE FUNCTION v(no integer) RETURNS v RETURN (SELECT v FROM v WHERE ordinality = no);
CREATE FUNCTION the_row() RETURNS uuid RETURN (v(1)).entity_id;

SELECT results_eq($$SELECT content FROM v$$, $$VALUES
    ('{"_id": 1, "name": "Ann", "data": {"a": 1, "b": 2}, "currency": "EUR"}'::jsonb),
    ('{"_id": 1, "data": {"a": 1, "b": 3}, "currency": "EUR"}'),
    ('{"_id": 1, "name": "Bo", "data": {"a": 1, "b": 3}, "currency": "EUR"}'),
    ('{"_id": 1, "name": "Bo", "data": {"a": 1, "b": 3}, "currency": "EUR"}'),
    ('{"_id": 1, "name": "Cy", "data": null, "currency": "EUR"}')$$, 'each version has the whole row, without NULL and secrets');
SELECT results_eq('SELECT previous_version_id FROM v', 'SELECT lag(version_id) OVER (ORDER BY ordinality) FROM v', 'they form a chain');
SELECT results_eq('SELECT version_id, recorded_at FROM v', $$SELECT version_id, recorded_at FROM everwas.table_changes('users')$$,
                  'table_changes has the same ids and times');
SELECT results_eq($$SELECT changes FROM everwas.history(the_row()) WHERE ordinal > 1$$, $$VALUES
    ('[{"path": "/data/b", "before": 2, "after": 3}, {"path": "/name", "before": "Ann"}, {"path": "/pw", "before": "***", "after": "***"}]'::jsonb),
    ('[{"path": "/name", "after": "Bo"}]'),
    (jsonb_build_array(jsonb_build_object('path', '', 'before', (v(4)).content))),
    (jsonb_build_array(jsonb_build_object('path', '', 'after', (v(5)).content)))$$, 'nobody is credited with a new column''s default');
SELECT results_eq('SELECT g.*, ordinality FROM v, everwas.get_version(version_id) g', 'TABLE v', 'get_version');
SELECT results_eq($$SELECT g.*, ordinality FROM v, everwas.get_entity(entity_id, recorded_at, 'users', true) g$$, 'TABLE v', 'get_entity at each time');
SELECT is((everwas.get_entity(the_row())).version_id, (v(5)).version_id, 'get_entity now');
SELECT is(everwas.entity_id_of(id), the_row(), 'entity_id_of') FROM unnest(ARRAY[the_row(), (v(4)).version_id]) id;
SELECT results_eq('SELECT * FROM everwas.diff((v(1)).version_id, (v(3)).version_id)',
                  $$VALUES ('/data/b', '2'::jsonb, '3'::jsonb), ('/name', '"Ann"', '"Bo"')$$, 'diff');
SELECT results_eq('SELECT path, after FROM everwas.diff((v(3)).version_id, (v(4)).version_id)', $$VALUES ('', NULL::jsonb)$$, 'diff with a delete');
SELECT is(problem_of('SELECT everwas.get_entity(the_row(), (v(4)).recorded_at)') ->> 'rule', 'ARCHIVE-1', 'a deleted row is archived');
SELECT is(problem_of('SELECT everwas.history((v(1)).version_id)') ->> 'entityId', the_row()::text, 'a version''s id names its row');
SELECT refuses(statement, 404) FROM unnest(ARRAY[
    'everwas.get_entity(the_row(), now())', $$everwas.get_entity(the_row(), resource_name => 'things')$$, 'everwas.get_version(the_row())',
    $$everwas.history('00000000-0000-8000-8000-000000000001')$$, $$everwas.get_version('80000000-0000-8000-8000-000000000001')$$]) statement;

SELECT is(problem_of('SELECT everwas.' || call) ->> 'rule', 'TABLE-1', call) FROM unnest(ARRAY[
    $$list_entities(resource_name => 'users')$$, $$view_sql('users')$$, $$audit_log(resource_name => 'users')$$, 'audit_log(entity_id => the_row())',
    $$create_entity('users', '{}')$$, $$update_entity(the_row(), '{}')$$, 'archive_entity(the_row())', 'list_referrers(the_row())',
    'list_references((v(1)).version_id)', $$define_index('users', '{/name}')$$, $$find_entity('users', '{"name": "Cy"}')$$,
    $$list_entities(referring_to => the_row())$$, 'trace((v(1)).version_id)']) call;

-- problem_of lets any other error through.
SELECT lives_ok(format('SELECT problem_of(%L)', 'SELECT count(*) FROM ' || format(call, moment)), format(call, moment))
FROM unnest(ARRAY['-infinity', 'infinity', '4713-11-24Z BC', '294276-12-31Z']) moment, unnest(ARRAY[
    'everwas.table_changes(from_at => %L)', 'everwas.table_changes(to_at => %L, descending => true)', $$everwas.table_changes('users', '1', to_at => %L)$$,
    'everwas.table_as_of(NULL::users, %L)', $$everwas.table_as_of(NULL::users, %L, '{"name": "Cy"}')$$, 'everwas.get_entity(the_row(), %L)',
    $$everwas.as_of_sql('users', %L)$$]) call;
SELECT refuses(format('everwas.get_version(%L)', left((v(1)).version_id::text, 19) || tick), 410)
FROM unnest(ARRAY['0000-000000000000', '8000-000000000000', 'a000-000000000000', 'ffff-ffffffffffff']) tick;
SELECT lives_ok(format('SELECT problem_of(%L)', format('SELECT everwas.table_changes(after => %L)', concat_ws('_', 'later', n, n, 1, n))), 'a cursor with ' || n)
FROM unnest(ARRAY['-9223372036854775808', '9223372036854775807']) n;
SELECT lives_ok(format('SELECT problem_of(%L)', format('SELECT * FROM everwas.table_as_of(NULL::users, now(), %L)', jsonb_build_object(name, odd))), concat(name, ' as ', odd))
FROM unnest(ARRAY['id', 'name', 'pw', 'data']) name, unnest(ARRAY['[]', '{"j": 1}', '1e30', 'true', '"%s ''"']::jsonb[]) odd;

-- The store does not read another role's table, so one entry ends them all.
INSERT INTO users (id, name) VALUES (2, 'Di');
ALTER TABLE users OWNER TO everwas_reader;
TRUNCATE users;
INSERT INTO users (id, name) VALUES (2, 'Ed');
SELECT results_eq($$SELECT key, before FROM everwas.table_changes('users', operation => 'delete') OFFSET 1$$,
                  'VALUES (NULL::jsonb, NULL::jsonb)', 'such a truncation is one delete without a key');
SELECT results_eq($$SELECT operation, coalesce(before, after) ->> 'name' FROM everwas.table_changes('users', '2')$$,
                  $$VALUES ('insert', 'Di'), ('delete', 'Di'), ('insert', 'Ed')$$, 'each row has the delete that it implies');
SELECT results_eq($$SELECT g.* FROM everwas.table_changes('users', '2') c, everwas.get_version(c.version_id) g$$,
                  $$SELECT * FROM everwas.list_versions(everwas.row_entity('users', '2'))$$, 'which is a version like any other');
SELECT refuses('everwas.get_entity(the_row())', 410);
SELECT results_eq('SELECT name FROM everwas.table_as_of(NULL::users, clock_timestamp())', $$VALUES ('Ed')$$, 'and ends it');

DO $$ BEGIN PERFORM everwas.delete_entity(the_row()); END $$;
SELECT is(everwas.row_entity('users', '1'), NULL, 'an erased row has no id');
SELECT refuses('everwas.' || call, 410) FROM unnest(ARRAY[
    'history(the_row())', 'list_versions(the_row())', 'get_entity(the_row())', 'get_version((v(1)).version_id)', 'entity_id_of(the_row())']) call;
SELECT results_eq($$SELECT key, entity_id, before FROM everwas.table_changes(operation => 'erase')$$,
                  'VALUES (NULL::jsonb, NULL::uuid, NULL::jsonb)', 'its trace has nothing of it');

SELECT * FROM finish();
ROLLBACK;
