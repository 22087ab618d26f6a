BEGIN;
SELECT * FROM no_plan();
CALL set_up();
SET LOCAL timezone = 'Asia/Kathmandu';
SET LOCAL datestyle = 'German, DMY';

CREATE FUNCTION pg_temp.saved(changes jsonb) RETURNS everwas.version LANGUAGE plpgsql AS $$
DECLARE
    v_id constant uuid := everwas.new_id();
BEGIN
    CALL save(an_observation(0, 0, NULL, changes) || jsonb_build_object('entityId', v_id, 'versionId', v_id));
    RETURN everwas.get_version(v_id);
END $$;

SELECT is((pg_temp.saved(jsonb_build_object('startAt', written))).content ->> 'startAt', stored, written)
FROM (VALUES
    ('2026-10-06T09:00:00.250+08:00', '2026-10-06T01:00:00.25Z'), ('1999-12-31T23:59:59.9999999Z', '1999-12-31T23:59:59.999999Z'),
    ('2026-10-06 09:00:10.000-0330', '2026-10-06T12:30:10Z'), ('2024-02-29t00:00:00z', '2024-02-29T00:00:00Z'),
    ('2026-01-01T00:00:00.12345+15', '2025-12-31T09:00:00.12345Z'), ('0001-01-01T00:00:00Z', '0001-01-01T00:00:00Z'),
    ('9999-12-31T23:59:59.' || repeat('9', 300) || '-00:00', '9999-12-31T23:59:59.999999Z')
) t (written, stored);

CREATE TEMPORARY TABLE ranges AS
SELECT (pg_temp.saved(period(start_at, end_at))).entity_id, expected, format('%L to %L', start_at, end_at) AS description
FROM (VALUES ('09:00', '10:00', tstzrange(at('09:00'), at('10:00'), '[)')), ('09:00', '09:00', tstzrange(at('09:00'), at('09:00'), '[]')),
             ('09:00', NULL, tstzrange(at('09:00'), at('09:00'), '[]')), (NULL, '10:00', tstzrange(at('10:00'), at('10:00'), '[]')),
             (NULL, NULL, NULL)) t (start_at, end_at, expected);
SELECT is((SELECT ROW(o.fact_range, o.content_schema_id) FROM everwas.current_observations o WHERE o.entity_id = r.entity_id), ROW(expected, id(1)), description)
FROM ranges r;

SELECT is((pg_temp.saved(jsonb_build_object('contentVersionId', upper(id(11)::text)))).content ->> 'contentVersionId', id(11)::text, 'an observation''s ids are lower-cased');
CALL save(a_type(2, 2, NULL, 'paths', jsonb_build_object('a/~b', field('array', '{"items": {"type": "reference", "nullable": true}}'))),
          a_version(20, 20, NULL, 'business', 2, jsonb_build_object('a/~b', ARRAY[NULL, upper(id(13)::text)])),
          a_version(21, 21, NULL, 'input_set', NULL, jsonb_build_object('members', ARRAY[upper(id(20)::text), id(10)::text])));
SELECT is((SELECT content #>> '{a/~b,1}' FROM everwas.get_version(id(20))), upper(id(13)::text), 'business content stays as it was given');
SELECT is((SELECT content -> 'members' FROM everwas.get_version(id(21))), to_jsonb(ARRAY[id(20), id(10)]), 'members keep their order');
SELECT results_eq('SELECT version_id, path COLLATE "default", target_version_id, target_entity_id FROM everwas.version_references WHERE version_id IN (id(20), id(21)) ORDER BY 1, 2',
    $$ VALUES (id(20), '/content/a~1~0b/1', id(13), id(12)), (id(21), '/content/members/0', id(20), id(20)), (id(21), '/content/members/1', id(10), id(10)) $$,
    'references have pointers, and their targets'' entities');

SELECT * FROM finish();
ROLLBACK;
