BEGIN;
SELECT * FROM no_plan();
CREATE TABLE people (id integer PRIMARY KEY, name text, born date, data jsonb, seen_at integer, pin text);
INSERT INTO people VALUES (1, 'Ann', '1990-01-01', '{"a": "Ann"}', 1, '1'), (2, 'Bo', NULL, NULL, 1, '2'), (3, 'Cy', NULL, NULL, 1, '3');
DO $$ BEGIN PERFORM everwas.track_table('people', ignored => '{seen_at}', masked => '{pin}'); END $$;
CREATE FUNCTION person(key integer) RETURNS uuid RETURN everwas.row_entity('people', to_jsonb(key));
CREATE FUNCTION past(key integer, field text) RETURNS text[]
RETURN ARRAY(SELECT content ->> field FROM everwas.list_versions(person(key)));
CREATE VIEW logged AS SELECT string_agg(e::text, ' ') AS words FROM everwas.table_log e;

ALTER TABLE people RENAME name TO label;
SELECT refuses($$everwas.redact(person(1), '{"label": "erased"}')$$, 409);
UPDATE people SET born = '1990-01-02' WHERE id = 1;
UPDATE people SET label = 'erased', data = NULL WHERE id = 1;
SELECT refuses($$everwas.redact(person(1), '{"label": "erased", "lable": null}')$$, 400);
SELECT refuses($$everwas.redact(person(1), '{"id": 0}')$$, 400);
SELECT refuses($$everwas.redact(person(1), '{"_id": 0}')$$, 400);
SELECT refuses($$everwas.redact(person(1), '{"born": "erased"}')$$, 400);
SELECT refuses($$everwas.redact(person(1), '{}')$$, 400);
SELECT is(past(1, 'label'), '{Ann,Ann,erased}', 'a refusal changes nothing');

SELECT is(everwas.redact(person(1), '{"name": "erased", "data": {"b": 1}}'), 2::bigint, 'a former name reaches the column');
SELECT is(past(1, 'label'), '{erased,erased,erased}', 'every version has the replacement');
SELECT is(past(1, 'data'), ARRAY['{"b": 1}', '{"b": 1}', NULL], 'NULL stays');
SELECT unalike(words, '%Ann%', 'no value is left, before or after') FROM logged;
SELECT is(everwas.redact(person(1), '{"label": "erased"}'), 0::bigint, 'a second call changes nothing');
SELECT results_eq($$SELECT key, saved_by FROM everwas.table_changes(operation => 'redact')$$,
                  $$VALUES ('{"id": 1}'::jsonb, current_user::text COLLATE "default")$$, 'one trace says who redacted which row');

UPDATE people SET seen_at = 0 WHERE id = 1;
SELECT is(everwas.redact(person(1), '{"seen_at": 0, "pin": "x"}'), 3::bigint, 'no update could save an ignored column first');
SELECT is(past(1, 'seen_at'), '{0,0,0}', 'it is overwritten where it did not change too');

ALTER TABLE people DROP label;
ALTER TABLE people ADD label text;
UPDATE people SET label = 'Bea' WHERE id = 2;
DELETE FROM people WHERE id = 2;
SELECT is(everwas.redact(person(2), '[{"born": "never", "label": null}, {"born": "2000-01-01"}]'), 3::bigint, 'the first replacement that fits is taken');
SELECT ok(words !~ 'Bo|Bea', 'a name reaches a dropped column and the one that has it now') FROM logged;

SELECT is(problem_of('SELECT everwas.delete_entity(person(3))') ->> 'rule', 'TABLE-1', 'a row that is in its table stays');
UPDATE people SET id = 4711 WHERE id = 3;
DELETE FROM people WHERE id = 4711;
CREATE TABLE erased AS SELECT person(4711) AS id;
SELECT lives_ok('SELECT everwas.delete_entity(id), everwas.delete_entity(id) FROM erased', 'deleting again succeeds');
SELECT is(person(4711), NULL, 'the key is unknown');
SELECT is_empty('SELECT FROM everwas.table_log e, erased WHERE e.row_id = erased.id OR concat(key, before, after) LIKE ''%4711%''', 'nothing has it');
SELECT results_eq($$SELECT key, entity_id FROM everwas.table_changes(operation => 'erase')$$, 'VALUES (NULL::jsonb, NULL::uuid)', 'not even the one trace');

DO $$ BEGIN PERFORM everwas.untrack_table('people'); END $$;
SELECT lives_ok('SELECT everwas.delete_entity(person(1))', 'no statement could end a row of an untracked table');
SELECT is_empty('SELECT FROM everwas.verify()', 'the store is sound');
SELECT * FROM finish();
ROLLBACK;
