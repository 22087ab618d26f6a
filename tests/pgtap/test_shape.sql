BEGIN;
SELECT * FROM no_plan();
CALL set_up();

SELECT is(outcome_of(v), 'raises 400', format('%L is no submission', v))
FROM unnest(ARRAY[NULL, 'null', '[]', '{}', '1', '"text"']::jsonb[]) v;

SELECT gives('an item is an object', 'raises 400 1', a_thing(20, 20), v) FROM unnest(ARRAY['1', 'null', '[]', '"x"']::jsonb[]) v;
SELECT gives('without ' || m, 'raises 400 0 /' || m, a_thing(20, 20) - m) FROM jsonb_object_keys(a_thing(20, 20)) m;
SELECT gives('an extra member', 'raises 400 0 /a~1b', a_thing(20, 20) || '{"a/b": 1}');
SELECT gives(format('%s as %s', v, m), 'raises 400 0 /' || m, a_thing(20, 20) || jsonb_build_object(m, v))
FROM unnest(ARRAY['entityId', 'versionId', 'previousVersionId', 'schemaVersionId']) m,
     unnest(ARRAY['1', '{}', '""', '"0190abcd000070008000000000000001"', '"{190abcd-0000-7000-8000-00000000001}"',
                  '"0190abcd-0000-7000-8000-00000000000g"', '"0190abcd-0000-7000-8000-0000-0000001"',
                  '"0190abcd-0000-7000-8000-000000000001\n"', '"0190abcd-0000-7000-8000-00000000000é"']::jsonb[]) v;
SELECT gives(m || ' is not null', 'raises 400 0 /' || m, a_thing(20, 20) || jsonb_build_object(m, NULL))
FROM unnest(ARRAY['entityId', 'versionId', 'category', 'content']) m;
SELECT gives('an unknown category', 'raises 400 0 /category', a_thing(20, 20) || '{"category": "Business"}');
SELECT gives('content is an object', 'raises 400 0 /content', a_thing(20, 20, NULL, '[]'));
SELECT gives('the shape of all comes before the rules of any', 'raises 400 1', a_thing(14, 20), '1', '2');

SELECT gives('64 levels', 'created', a_thing(20, 20, NULL, ('{"any":' || repeat('[', 63) || '1' || repeat(']', 63) || '}')::jsonb));
SELECT gives(n + 1 || ' levels', 'raises 400 0 /content', a_thing(20, 20, NULL, ('{"any":' || repeat('[', n) || repeat(']', n) || '}')::jsonb))
FROM unnest(ARRAY[64, 3000]) n;

SELECT gives(format('%s without %s', v ->> 'category', m), 'raises 400 0 /content/' || m, v #- ARRAY['content', m])
FROM unnest(ARRAY[a_type(20, 20, NULL, 'a'), an_observation(20, 20), an_input_set(20, 20, ARRAY[id(10)])]) v, jsonb_object_keys(v -> 'content') m;
SELECT gives(format('%s with a number as %s', v ->> 'category', m), 'raises 400 0 /content/' || m, jsonb_set(v, ARRAY['content', m], '1'))
FROM unnest(ARRAY[a_type(20, 20, NULL, 'a'), an_observation(20, 20), an_input_set(20, 20, ARRAY[id(10)])]) v,
     LATERAL (SELECT jsonb_object_keys(v -> 'content') UNION SELECT 'extra') k (m);
SELECT gives('a member is an id', 'raises 400 0 /content/members', an_input_set(20, 20, ARRAY[id(10), NULL]));

SELECT gives(t || ' is no time', 'raises 400 0 /content/endAt', an_observation(20, 20, NULL, jsonb_build_object('endAt', t)))
FROM unnest(ARRAY['now', 'infinity', '2026-01-01', '2026-01-01T00:00:00', '2026-01-01T00:00Z', '2026-02-29T00:00:00Z', '1900-02-29T00:00:00Z',
    '2026-04-31T00:00:00Z', '2026-13-01T00:00:00Z', '2026-01-01T24:00:00Z', '2026-01-01T23:59:60Z', '2026-01-01T00:00:00+16:00',
    '2026-01-01T00:00:00+01:60', '2026-01-01T00:00:00.Z', '0000-12-31T23:00:00-05:00', '0001-01-01T00:00:00+00:01',
    '9999-12-31T23:59:59-00:01', ' 2026-01-01T00:00:00Z', E'2026-01-01T00:00:00Z\n', '٢٠٢٦-01-01T00:00:00Z']) t;

-- The limit is on the text, to the byte.
CREATE FUNCTION pg_temp.of_size(bytes integer) RETURNS jsonb RETURN jsonb_build_array(a_thing(20, 20, NULL, jsonb_build_object('name',
    repeat('x', bytes - octet_length(jsonb_build_array(a_thing(20, 20, NULL, '{"name": ""}'))::text)))));
SELECT is(outcome_of(pg_temp.of_size(10485760)), 'created', 'exactly 10 MiB');
SELECT is(outcome_of(pg_temp.of_size(10485761)), 'raises 413', 'one byte more');
SELECT is(outcome_of(to_jsonb(ARRAY[repeat(E'\x01', 1800000)])), 'raises 413', 'escapes count, and the size comes before the shape');
SELECT is(outcome_of(to_jsonb(array_fill(n::numeric, ARRAY[1000]))), 'raises 413', n || ' counts as it is written out')
FROM unnest(ARRAY['1e131071', '0e-16383']) n;
CREATE TEMPORARY TABLE compressed AS SELECT pg_temp.of_size(10485761) AS versions;
SELECT is(outcome_of(versions), 'raises 413', 'a compressed argument counts in full') FROM compressed;

SELECT * FROM finish();
ROLLBACK;
