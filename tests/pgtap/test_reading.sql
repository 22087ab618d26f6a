BEGIN;
SELECT * FROM no_plan();
CALL set_up();
CALL save(a_type(2, 2, NULL, 'others'), a_version(15, 15, NULL, 'business', 2, '{}'),
          a_thing(16, 16, NULL, link(12)), a_thing(16, 17, 16, link(13)), a_thing(18, 18, NULL, link(12)), a_thing(18, 19, 18),
          an_input_set(20, 20, ARRAY[id(13), id(10), id(12)]),
          an_observation(30, 30, NULL, period('08:00', '09:00')), an_observation(31, 31, NULL, period('08:00', '12:00')),
          an_observation(32, 32, NULL, period('08:00', '09:01') || jsonb_build_object('contentVersionId', id(15))),
          an_observation(35, 35, NULL, period('09:00', '09:00')), an_observation(33, 33, NULL, period('09:00', '09:30')),
          an_observation(34, 34, NULL, period('09:00', NULL) || jsonb_build_object('contentVersionId', id(15))),
          an_observation(29, 29, NULL, period('09:59', '11:00')), an_observation(36, 36, NULL, period('10:00', '10:00')), an_observation(37, 37));

SELECT is((SELECT version_id FROM everwas.get_entity(id(12))), id(13), 'get_entity gives the current version');
SELECT is((SELECT entity_id FROM everwas.get_version(id(13))), id(12), 'get_version');
SELECT is(numbers(ARRAY(SELECT version_id FROM everwas.list_versions(id(12)))), '{12,13}', 'list_versions');
SELECT refuses(format('everwas.%s(%s)', f, a), status)
FROM unnest(ARRAY['get_version', 'get_entity', 'list_versions', 'trace']) f, (VALUES ('NULL', 400), ('id(99)', 404), ('id(14)', 410)) t (a, status);

SELECT is(all_pages(call, size), expected::integer[], format('%s in pages of %s', call, size))
FROM (VALUES
    ('list_entities(%s)', '{1,2,10,11,13,15,17,19,20,29,30,31,32,33,34,35,36,37}'),
    ('list_entities(''business'', %s)', '{10,11,13,15,17,19}'),
    ('list_entities(''observation'', %s)', '{29,30,31,32,33,34,35,36,37}'),
    ('list_entities(resource_name => ''things'', %s)', '{10,11,13,17,19}'),
    ('list_entities(referring_to => id(12), %s)', '{17,20}'),
    ('list_entities(containing => ''{"name": "seen"}'', %s)', '{11}'),
    ('list_entities(matching => ''$.name like_regex "EE" flag "i"'', %s)', '{11}'),
    ('list_observations(at(''09:00''), at(''10:00''), %s)', '{31,32,33,34,35,29}'),
    ('list_observations(at(''09:00''), at(''10:00''), ''others'', %s)', '{32,34}'),
    ('list_observations(''-infinity'', ''infinity'', %s)', '{30,31,32,33,34,35,29,36}'),
    ('list_observations(at(''09:00''), at(''10:00''), containing => ''{"name": "seen"}'', observer_id => id(10), %s)', '{31,33,35,29}'),
    ('list_referrers(id(12), %s)', '{17,20}'),
    ('list_referrers(id(12), NULL, %s)', '{17,20}'),
    ('list_referrers(id(12), ''all'', %s)', '{16,17,18,20}')
) t (call, expected), unnest(ARRAY[1, 2, 3, 1000]) size;

SELECT is_empty($$ SELECT FROM everwas.list_entities('observation', 'things') $$, 'filters combine with AND');
SELECT is((SELECT observed FROM everwas.list_observations(at('09:00'), at('10:00'), page_size => 1)), '{"name": "seen"}', 'observed');
SELECT is((SELECT refs FROM everwas.list_referrers(id(12)) WHERE version_id = id(20)),
          jsonb_build_array(jsonb_build_object('path', '/content/members/0', 'targetVersionId', id(13)),
                            jsonb_build_object('path', '/content/members/2', 'targetVersionId', id(12))), 'refs');

CREATE TEMPORARY TABLE page AS SELECT next FROM everwas.list_observations(at('09:00'), at('10:00'), page_size => 3) LIMIT 1;
CALL delete(33);
CALL delete(31);
SELECT is(numbers(ARRAY(SELECT version_id FROM everwas.list_observations(at('09:00'), at('10:00'), after => next))), '{34,35,29}',
          'a cursor outlives its row') FROM page;
SELECT refuses(format('everwas.%s after => %L)', f, next), 400) FROM page, unnest(ARRAY['list_entities(', 'list_referrers(id(12),']) f;

SELECT refuses('everwas.' || call, status) FROM (VALUES
    ('list_entities(''nothing'')', 400), ('list_entities(page_size => 0)', 400), ('list_entities(page_size => 1001)', 400),
    ('list_entities(after => '''')', 400), ('list_entities(resource_name => ''nothing'')', 404), ('list_entities(referring_to => id(99))', 404),
    ('list_entities(matching => ''"2026-01-01".datetime() < "2026-01-01 00:00:00+01".datetime()'')', 400), ('get_entity(id(10), as_of => ''2000-01-01Z'')', 404),
    ('list_observations(NULL, now())', 400), ('list_observations(now(), NULL)', 400), ('list_observations(now(), now())', 400),
    ('list_observations(''-infinity'', now(), ''nothing'')', 404), ('list_observations(''-infinity'', now(), observer_id => id(99))', 404),
    ('list_referrers(NULL)', 400), ('list_referrers(id(99))', 404), ('list_referrers(id(12), ''some'')', 400),
    ('changes(page_size => 0)', 400), ('trace(id(10), 0)', 400), ('view_sql(NULL)', 400), ('view_sql(''nothing'')', 404),
    ('summarize(at(''09:00''), at(''10:00''), ''nothing'')', 404), ('summarize(at(''09:00''), at(''10:00''), NULL)', 400),
    ('summarize(''-infinity'', now(), ''things'', bucket => ''month'')', 400),
    ('summarize(at(''00:00''), at(''00:01'') + interval ''100000 hours'', ''things'', bucket => ''hour'')', 400)
) t (call, status);
SELECT is((SELECT count(*) FROM everwas.summarize(at('00:00'), at('00:00') + interval '100000 hours', 'things', bucket => 'hour')), 3::bigint, 'the most buckets');
SELECT refuses(format('everwas.summarize(at(''09:00''), at(''10:00''), ''things'', %s)', argument), status) FROM (VALUES
    ('bucket => ''year''', 400), ('time_zone => ''utc''', 400), ('group_by => ''name''', 400), ('group_by => ''/a~''', 400),
    ('day_start => ''24:00''', 400), ('during_containing => ''{}''', 400), ('during => ''nothing''', 404)
) t (argument, status);

CALL save(a_thing(40, 40, NULL, link(17)), an_input_set(41, 41, ARRAY[id(40), id(17), id(18)]));
CALL delete(18);
SELECT results_eq('SELECT depth, version_id, target_version_id, deleted FROM everwas.trace(id(41))',
    $$ VALUES (1, id(41), id(40), false), (1, id(41), id(17), false), (1, id(41), id(18), true), (2, id(17), id(13), false), (2, id(40), id(17), false) $$,
    'trace has each reference once, at its least depth');
SELECT is((SELECT count(*) FROM everwas.trace(id(41), 1)), 3::bigint, 'and stops at max_depth');

SELECT * FROM finish();
ROLLBACK;
