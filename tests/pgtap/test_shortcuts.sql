BEGIN;
SELECT * FROM no_plan();
CALL set_up();

SELECT matches(everwas.new_id()::text, '^[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab]', 'new_id is a UUIDv7');
SELECT ok(to_timestamp(('x' || left(replace(everwas.new_id()::text, '-', ''), 12))::bit(48)::bigint / 1000.0)
          BETWEEN now() - interval '1 ms' AND clock_timestamp(), 'of the present');

CREATE TEMPORARY TABLE first AS SELECT everwas.define_type('apps', jsonb_build_object('name', field('string')), description => 'Programs') AS id;
SELECT is(everwas.define_type('apps', jsonb_build_object('name', field('string'))), id, 'the same definition adds nothing') FROM first;
SELECT is((SELECT schema_version_id FROM everwas.create_entity('apps', '{"name": "a"}', id(20), id(21))), id, 'create_entity') FROM first;
CREATE TEMPORARY TABLE second AS SELECT everwas.define_type('apps', jsonb_build_object('title', field('string'))) AS id;
SELECT results_eq($$ SELECT previous_version_id, content ->> 'displayName', content ->> 'description' FROM second, everwas.get_version(id) $$,
                  $$ SELECT id, 'apps', 'Programs' FROM first $$, 'another makes the next version, and keeps the labels');
SELECT is((SELECT schema_version_id FROM everwas.create_entity('apps', '{"name": "a"}', id(20), id(21))), id, 'a retry keeps its Schema version') FROM first;
SELECT is(problem_of($$ SELECT everwas.create_entity('things', '{"name": "a"}', id(20), id(21)) $$) ->> 'rule', 'VERSION-7', 'but not under another type');
SELECT is((SELECT schema_version_id FROM everwas.update_entity(id(20), '{"title": "b"}', id(22))), id, 'update_entity uses the current one') FROM second;
SELECT is((SELECT version_id FROM everwas.update_entity(id(20), '{"title": "b"}', id(22))), id(22), 'and can be retried');
SELECT is(problem_of($$ SELECT everwas.update_entity(id(20), '{}') $$) ->> 'currentVersionId', id(22)::text, 'a stale update names the current version');

CREATE TEMPORARY TABLE expanded AS SELECT (everwas.create_entity('things', '{"name": "once"}')).*;
SELECT is((SELECT count(*) FROM everwas.versions WHERE content ->> 'name' = 'once'), 1::bigint, '(f()).* saves once');

SELECT is((SELECT content FROM everwas.observe(id(10), id(11), at('09:00'), NULL, 'UTC', version_id => id(30))),
          an_observation(0, 0, NULL, period('09:00', NULL) || '{"timeZone": "UTC"}') -> 'content', 'observe');
SELECT is((SELECT category FROM everwas.update_entity(id(30), an_observation(0, 0) -> 'content')), 'observation', 'any category can be updated');

SELECT refuses('everwas.' || call, status) FROM (VALUES
    ('define_type(NULL, ''{}'')', 400), ('define_type(''a'', NULL)', 400), ('define_type(''A'', ''{}'')', 400), ('define_type(''apps'', ''[]'')', 400),
    ('create_entity(NULL, ''{}'')', 400), ('create_entity(''nothing'', ''{}'')', 404), ('create_entity(''things'', NULL)', 400),
    ('update_entity(NULL, ''{}'')', 400), ('update_entity(id(99), ''{}'')', 404), ('update_entity(id(14), ''{}'')', 410),
    ('observe(NULL, id(11), now(), NULL)', 400), ('observe(id(10), id(11), now(), ''infinity'')', 400), ('observe(id(10), id(11), ''0044-03-15 BC'', NULL)', 400)
) t (call, status);

SELECT * FROM finish();
ROLLBACK;
