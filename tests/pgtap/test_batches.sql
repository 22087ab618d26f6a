BEGIN;
SELECT * FROM no_plan();
CALL set_up();

SELECT gives('a type, its next version, and entities by both', 'created created created created',
             a_type(2, 2, NULL, 'a'), a_version(20, 20, NULL, 'business', 2, '{}'),
             a_type(2, 3, 2, 'a', jsonb_build_object('link', field('reference'))), a_version(20, 21, 20, 'business', 3, link(20)));
SELECT gives('it stops at the first fault', 'created 400 SCHEMA-2', a_thing(20, 20), a_thing(21, 21, NULL, '{"name": 1}'), a_thing(14, 22));
SELECT gives('a repeat is a retry', 'created created retry created', a_thing(20, 20), a_thing(20, 21, 20), a_thing(20, 20), a_thing(20, 22, 21));
SELECT gives('a repeat with another value', 'created 409 VERSION-7', a_thing(20, 20), a_thing(20, 20, NULL, '{"name": ""}'));
SELECT gives('a fork', 'created 409 VERSION-6', a_thing(12, 20, 13), a_thing(12, 21, 13));
SELECT gives('a previous version that comes later', '400 VERSION-4', a_thing(20, 21, 20), a_thing(20, 20));
SELECT gives('one name twice', 'created 409 SCHEMA-5', a_type(2, 2, NULL, 'a'), a_type(3, 3, NULL, 'a'));
SELECT gives('a later retry does not hide what is stored', 'created retry', a_thing(20, 20, NULL, link(10)), a_thing(10, 10));
SELECT gives('content by a faulty type', '400 SCHEMA-14', a_type(2, 2, NULL, 'a', jsonb_build_object('o', field('object', '{"fields": 1}'))),
             a_version(20, 20, NULL, 'business', 2, '{"o": {"x": 1}}'));

SELECT skipping_gives('a deleted entity', 'skipped created', a_thing(14, 14), a_thing(20, 20));
SELECT skipping_gives('what rests on something left out', 'skipped skipped skipped skipped created',
                      a_thing(20, 20, NULL, link(14)), a_thing(20, 21, 20), a_version(22, 22, NULL, 'business', 21, '{}'),
                      an_observation(23, 23, NULL, jsonb_build_object('contentVersionId', id(22))), a_thing(24, 24));
SELECT skipping_gives('a version that is left out is no part of its chain', 'skipped created', a_thing(12, 20, 13, link(14)), a_thing(12, 21, 13));
SELECT skipping_gives('its repeats go too', 'skipped skipped skipped', VARIADIC array_fill(a_thing(20, 20, NULL, link(14)), ARRAY[3]));
SELECT skipping_gives('unless their target has come since', 'skipped skipped created created retry',
                      a_thing(14, 21), a_thing(20, 20, NULL, link(21)), a_thing(21, 21), a_thing(20, 20, NULL, link(21)), a_thing(20, 20, NULL, link(21)));
SELECT skipping_gives('its id stays free', 'skipped created created', a_thing(14, 20), a_thing(20, 20), a_thing(21, 21, NULL, link(20)));
SELECT skipping_gives('an earlier line still rejects', '400 SCHEMA-2', a_thing(20, 20, NULL, link(14) || '{"name": 1}'));
SELECT skipping_gives('a deleted version id still rejects', '409 VERSION-9', a_thing(20, 14));
SELECT skipping_gives('an unknown target still rejects', 'skipped 400 ENTITY-6', a_thing(14, 21), a_thing(20, 20, NULL, link(99)));
SELECT is(everwas.submit(jsonb_build_array(a_thing(14, 20)), skip_deleted => true),
          jsonb_build_object('problem', NULL, 'versions', jsonb_build_array(
              jsonb_build_object('versionId', id(20), 'recordedAt', NULL, 'created', false, 'skipped', true))), 'the receipt of what is left out');
SELECT skipping_gives('nothing is remembered', '400 ENTITY-6', a_thing(21, 21, NULL, link(20)));

CREATE TEMPORARY TABLE result AS SELECT everwas.submit(jsonb_build_array(a_thing(12, 20, 13), a_thing(12, 21, 13), a_thing(22, 22))) AS r;
SELECT is((r -> 'problem') - 'detail', jsonb_build_object('status', 409, 'rule', 'VERSION-6', 'index', 1, 'versionId', id(21),
          'currentVersionId', id(20), 'path', '/previousVersionId'), 'a problem''s members') FROM result;
SELECT is(numbers(ARRAY(SELECT version_id FROM everwas.versions WHERE version_id >= id(20))), '{20}', 'what came before it stays saved');
SELECT is(everwas.submit(jsonb_build_array(a_thing(12, 20, 13))) #> '{versions,0,recordedAt}', r #> '{versions,0,recordedAt}', 'a retry has its first time') FROM result;
SELECT is((r #>> '{versions,0,recordedAt}')::timestamptz, (SELECT recorded_at FROM everwas.get_version(id(20))), 'which is the stored one') FROM result;
SELECT is(problem_of($$ CALL save(a_thing(23, 23), a_thing(24, 24, NULL, '{"name": 987654321}')) $$) - 'versionId',
          '{"status": 400, "rule": "SCHEMA-2", "index": 1, "path": "/content/name",
            "detail": "/content/name must be of the type string, as its Schema version declares."}', 'atomic raises, and quotes no value');
SELECT refuses('everwas.get_version(id(23))', 404);
SELECT results_eq('SELECT ordinal FROM everwas.versions WHERE entity_id = id(12) ORDER BY seq', ARRAY[1, 2, 3], 'ordinals count on');

SELECT is_empty('SELECT * FROM everwas.verify()', 'the store is sound');
SELECT * FROM finish();
ROLLBACK;
