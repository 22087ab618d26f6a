BEGIN;
SELECT * FROM no_plan();
CALL set_up();
CALL save(a_type(2, 2, NULL, 'secrets', jsonb_build_object('link', field('reference'))),
          a_version(20, 20, NULL, 'business', 2, link(10)), a_version(20, 21, 20, 'business', 2, link(20)),
          an_observation(30, 30, NULL, period('09:00', '10:00') || jsonb_build_object('contentVersionId', id(21))),
          an_observation(31, 31, NULL, period('09:00', '10:00')), an_observation(31, 32, 31, period('09:00', '11:00')));

SELECT is(problem_of('CALL delete(2)') ->> 'rule', 'HISTORY-9', 'a type in use stays');
CALL delete(20);
SELECT is(numbers(ARRAY(SELECT version_id FROM everwas.version_tombstones WHERE entity_id = id(20) ORDER BY 1)), '{20,21}', 'each version has a tombstone');
SELECT is_empty('SELECT FROM everwas.versions WHERE entity_id = id(20)', 'its versions are gone');
SELECT is_empty('SELECT FROM everwas.version_references WHERE version_id IN (id(20), id(21))', 'and its references');
SELECT is(ARRAY(SELECT jsonb_object_keys(jsonb_strip_nulls(to_jsonb(e))) FROM everwas.entities e WHERE entity_id = id(20)),
          '{entity_id,deleted_at}', 'its row is blank');
SELECT is(numbers(ARRAY(SELECT version_id FROM everwas.list_referrers(id(20)))), '{30}', 'what refers to it stays');
SELECT results_eq($$ SELECT version_id, observed FROM everwas.list_observations(at('09:00'), at('10:00'), 'secrets') $$,
                  'VALUES (id(30), NULL::jsonb)', 'an observation of it stays listed');
SELECT gives('and can be sent again', 'retry', an_observation(30, 30, NULL, period('09:00', '10:00') || jsonb_build_object('contentVersionId', id(21))));
SELECT lives_ok('CALL delete(20)', 'deleting again succeeds');
SELECT is((SELECT count(*) FROM everwas.changes() WHERE entity_id = id(20)), 1::bigint, 'and the feed has one row for it');
SELECT refuses('everwas.delete_entity(id(21))', 404);
SELECT refuses('everwas.delete_entity(NULL)', 400);

CALL delete(2);
CALL delete(31);
SELECT is(numbers(ARRAY(SELECT version_id FROM everwas.list_observations(at('09:00'), at('10:00')))), '{30}', 'an observation outlives its content''s type');
SELECT is_empty('SELECT FROM everwas.superseded_observations', 'a deleted observation has no past');
SELECT gives('the name is free again', 'created', a_type(3, 3, NULL, 'secrets'));

ANALYZE everwas.versions, everwas.entities, everwas.version_references, everwas.current_observations;
SELECT is_empty($$ SELECT attname FROM pg_stats WHERE schemaname = 'everwas' AND attname IN ('content', 'path', 'resource_name', 'fact_range', 'lower') $$,
                'content leaves no statistics');
SELECT is_empty('SELECT * FROM everwas.verify()', 'the store is sound');

SELECT throws_ok(format(statement, t, c), '42501', NULL, format(statement, t, c))
FROM (VALUES ('entities', 'entity_id'), ('versions', 'entity_id'), ('version_tombstones', 'entity_id'),
             ('current_observations', 'entity_id'), ('version_references', 'path')) tables (t, c),
     unnest(ARRAY['INSERT INTO everwas.%s DEFAULT VALUES', 'UPDATE everwas.%s SET %s = NULL', 'DELETE FROM everwas.%s', 'TRUNCATE everwas.%s CASCADE']) statement;

SELECT * FROM finish();
ROLLBACK;
