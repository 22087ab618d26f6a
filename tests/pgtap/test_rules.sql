-- Each line of the rules. Where it can be, a version also breaks a later line, which shows their order.
BEGIN;
SELECT * FROM no_plan();
CALL set_up();
CALL save(a_type(2, 2, NULL, 'others', jsonb_build_object('link', field('reference'), 'old', field('string'))),
          an_observation(30, 30), an_input_set(31, 31, ARRAY[id(10), id(11)]), a_thing(32, 32, NULL, '{"any": [1, 2]}'));
DO $$ BEGIN PERFORM everwas_internal.retire_batch('others', '/old', NULL, NULL); END $$;

SELECT gives('1 before 2', '409 HISTORY-7', a_thing(14, 14));
SELECT gives('1 before 3 and 4', '409 HISTORY-7', a_thing(14, 10));
SELECT gives('2 before 5', '409 VERSION-9', a_thing(20, 14) || jsonb_build_object('entityId', v4()));
SELECT gives('3, though the chain has moved on', 'retry', a_thing(12, 12));
SELECT gives('3 compares numbers by value', 'retry', a_thing(32, 32, NULL, '{"any": [1.0, 2e0]}'));
SELECT gives('3 ignores the order of members', 'retry', an_input_set(31, 31, ARRAY[id(11), id(10)]));
SELECT gives('3 compares ids in their stored form', 'retry',
             an_observation(30, 30, NULL, jsonb_build_object('observerVersionId', upper(id(10)::text))) || jsonb_build_object('entityId', upper(id(30)::text)));
SELECT gives('4 for arrays in another order', '409 VERSION-7', a_thing(32, 32, NULL, '{"any": [2, 1]}'));
SELECT gives('4 for a member twice', '409 VERSION-7', an_input_set(31, 31, ARRAY[id(10), id(11), id(11)]));
SELECT gives('4 before 5 to 7, for another ' || m, '409 VERSION-7', a_thing(10, 10) || jsonb_build_object(m, v4()))
FROM unnest(ARRAY['entityId', 'previousVersionId', 'schemaVersionId']) m;
SELECT gives('5 before 6', '400 ENTITY-2', a_thing(20, 20) || jsonb_build_object('entityId', v4(), 'versionId', v4()));
SELECT gives('5 checks the variant', '400 ENTITY-2', a_thing(20, 20) || '{"entityId": "0190abcd-0000-7000-c000-000000000001"}');
SELECT gives('6 before 7, for ' || m, '400 VERSION-12', an_observation(20, 20) || jsonb_build_object('schemaVersionId', id(1)) || jsonb_build_object(m, v4()))
FROM unnest(ARRAY['versionId', 'previousVersionId', 'schemaVersionId']) m;
SELECT gives('7 for business', '400 VERSION-3', a_version(20, 20, NULL, 'business', NULL, '{}'));
SELECT gives('7 before 8', '400 VERSION-3', an_input_set(20, 20, '{}') || jsonb_build_object('schemaVersionId', id(1)));
SELECT gives('8 before 9', '400 SCHEMA-2', a_thing(12, 20, NULL, '{"name": 1}'));
SELECT gives('9 for no previous, before 11', '409 VERSION-6', an_observation(12, 20));
SELECT gives('9 for an older version, before 10', '409 VERSION-6', a_thing(12, 20, 12));
SELECT gives('10 before 11, for the previous version ' || p, '400 VERSION-4', an_observation(12, 20, p)) FROM unnest(ARRAY[10, 14, 20, 99]) p;
SELECT gives('10 for a new entity', '400 VERSION-4', a_thing(20, 20, 13));
SELECT gives('11 for the category, before 12', '400 ENTITY-3', an_observation(12, 20, 13, jsonb_build_object('contentVersionId', id(99))));
SELECT gives('11 for the type', '400 ENTITY-3', a_version(12, 20, 13, 'business', 2, '{}'));
SELECT gives('12 for the target ' || t, '400 ENTITY-6', a_thing(20, 20, NULL, link(t)), a_thing(21, 21)) FROM unnest(ARRAY[14, 20, 21, 99]) t;
SELECT gives('12 before 15', '400 ENTITY-6', an_observation(20, 20, NULL, jsonb_build_object('observerVersionId', id(1), 'contentVersionId', id(99))));
SELECT gives('13 for a changed name, before 14', '409 SCHEMA-5', a_type(2, 20, 2, 'renamed', jsonb_build_object('old', field('string'))));
SELECT gives('13 for a taken name', '409 SCHEMA-5', a_type(20, 20, NULL, 'things'));
SELECT gives('14', '409 RETIRE-1', a_type(2, 20, 2, 'others', jsonb_build_object('old', field('integer'))));
SELECT gives('15 before 16, for ' || m, '400 OBSERVATION-1', an_observation(30, 20, 30, jsonb_build_object(m, id(1))))
FROM unnest(ARRAY['observerVersionId', 'contentVersionId', 'inputSetVersionId']) m;
SELECT gives('16', '400 OBSERVATION-10', an_observation(30, 20, 30, jsonb_build_object('observerVersionId', id(11))));
SELECT gives('16 allows another version of the observer', 'created created', a_thing(10, 21, 10),
             an_observation(30, 20, 30, jsonb_build_object('observerVersionId', id(21), 'inputSetVersionId', id(31))));

-- The content of Schema versions.
SELECT gives(format('%L as %s, before SCHEMA-6', t, m), '400 SCHEMA-4', jsonb_set(a_type(20, 20, NULL, 'A'), ARRAY['content', m], to_jsonb(t)))
FROM unnest(ARRAY['displayName', 'description']) m, unnest(ARRAY['', E' \t\n', U&'\3000\00A0']) t;
SELECT gives(format('the name %L, before SCHEMA-7', left(n, 9)), '400 SCHEMA-6', a_type(20, 20, NULL, n, '{"id": 1}'))
FROM unnest(ARRAY['', 'A', '1a', '-a', 'a_b', 'é', E'a\n', repeat('a', 201)]) n;
SELECT gives('the longest name', 'created', a_type(20, 20, NULL, 'a-1' || repeat('a', 197)));
SELECT gives('a field named id', '400 SCHEMA-7', a_type(20, 20, NULL, 'a', '{"id": 1}'));
SELECT gives('the definition ' || d::text, expected, a_type(20, 20, NULL, 'a', jsonb_build_object('f', d)))
FROM (VALUES
    ('"string"'::jsonb, '400 SCHEMA-12'),
    (field('nothing') - 'nullable', '400 SCHEMA-10'), (field('string') - 'type', '400 SCHEMA-10'), (field('string') - 'required', '400 SCHEMA-10'),
    (field('string', '{"nullable": "no"}'), '400 SCHEMA-10'), (field('string', '{"type": 1}'), '400 SCHEMA-10'),
    (field('array', jsonb_build_object('items', field('string'))), '400 SCHEMA-10'),
    (field('nothing', '{"fields": {}}'), '400 SCHEMA-12'), (field('object', '{"default": 1}'), '400 SCHEMA-12'),
    (field('string', '{"description": null}'), '400 SCHEMA-12'), (field('array', '{"items": null}'), '400 SCHEMA-12'),
    (field('object', '{"fields": {"g": []}}'), '400 SCHEMA-12'),
    (field('object'), '400 SCHEMA-14'), (field('object', '{"fields": []}'), '400 SCHEMA-14'), (field('string', '{"fields": {}}'), '400 SCHEMA-14'),
    (field('array'), '400 SCHEMA-14'), (field('json', '{"items": {}}'), '400 SCHEMA-14'),
    (field('object', jsonb_build_object('description', '', 'fields', jsonb_build_object('id', field('string')))), 'created')
) c (d, expected);

-- Business content.
SELECT gives('the Schema version ' || s, '400 SCHEMA-3', a_version(20, 20, NULL, 'business', s, '{"undeclared": 1}'), a_type(21, 21, NULL, 'later'))
FROM unnest(ARRAY[10, 14, 20, 21, 99]) s;
CALL save(a_type(3, 3, NULL, 'kinds', jsonb_build_object(
    's', field('string'), 'b', field('boolean'), 'i', field('integer'), 'n', field('number'), 'r', field('reference'), 'j', field('json'),
    'maybe', field('string', '{"nullable": true}'), repeat('é', 995) || 'x', field('reference'), repeat('é', 996), field('reference'),
    'o', field('object', jsonb_build_object('fields', jsonb_build_object('"$.*', field('string', '{"required": true}')))),
    'a', field('array', jsonb_build_object('items', field('array', jsonb_build_object('items', field('reference') - 'required')) - 'required')))));
SELECT gives('the content ' || left(c::text, 60), expected, a_version(20, 20, NULL, 'business', 3, c))
FROM (VALUES
    ('{"s": "", "b": false, "i": 1.0, "n": 0.5, "j": {"x": [null]}, "maybe": null, "o": {"\"$.*": ""}, "a": [[]]}'::jsonb, 'created'),
    ('{"i": 1e40}', 'created'), (jsonb_build_object('j', id(99)), 'created'), (jsonb_build_object('r', upper(id(10)::text)), 'created'),
    ('{"x": null}', '400 SCHEMA-12'), ('{"o": {"\"$.*": "", "s": ""}}', '400 SCHEMA-12'),
    ('{"o": {}}', '400 SCHEMA-11'), ('{"s": null}', '400 SCHEMA-11'), ('{"j": null}', '400 SCHEMA-11'), ('{"a": [[null]]}', '400 SCHEMA-11'),
    ('{"r": 1}', '400 SCHEMA-9'), ('{"r": "x"}', '400 SCHEMA-9'), (jsonb_build_object('a', ARRAY[ARRAY[v4()]]), '400 SCHEMA-9'),
    ('{"s": 1}', '400 SCHEMA-2'), ('{"s": ["x"]}', '400 SCHEMA-2'), ('{"b": "true"}', '400 SCHEMA-2'), ('{"i": 1.5}', '400 SCHEMA-2'),
    ('{"i": "1"}', '400 SCHEMA-2'), ('{"n": "1"}', '400 SCHEMA-2'), ('{"o": []}', '400 SCHEMA-2'), ('{"a": [{}]}', '400 SCHEMA-2'),
    (jsonb_build_object(repeat('é', 995) || 'x', id(10)), 'created'), (jsonb_build_object(repeat('é', 996), id(10)), '400 LIMIT-1')
) t (c, expected);

SELECT is(problem_of(format('CALL save(a_version(20, 20, NULL, ''business'', 3, %L))', c)) ->> 'path', path, 'the path of a fault in ' || c)
FROM (VALUES ('{"o": {}}', '/content/o/"$.*'), ('{"a": [[], [null, 1]]}', '/content/a/1/0'), ('{"x/~": 1}', '/content/x~1~0')) t (c, path);

-- The content of observations and input sets.
SELECT gives(m || ' is a UUIDv7, before OBSERVATION-6', '400 VERSION-12', an_observation(20, 20, NULL, period('10:00', '09:00') || jsonb_build_object(m, v4())))
FROM unnest(ARRAY['observerVersionId', 'contentVersionId', 'inputSetVersionId']) m;
SELECT gives('start after end, before OBSERVATION-9', '400 OBSERVATION-6', an_observation(20, 20, NULL, period('10:00', '09:00') || '{"timeZone": "x"}'));
SELECT gives('start after end only before the cut', 'created',
             an_observation(20, 20, NULL, '{"startAt": "2026-01-01T00:00:00.0000009Z", "endAt": "2026-01-01T00:00:00.0000001Z"}'));
SELECT gives(z || ' is no zone', '400 OBSERVATION-9', an_observation(20, 20, NULL, jsonb_build_object('timeZone', z)))
FROM unnest(ARRAY['', 'utc', '+08:00', 'FOO3', 'posix/UTC', 'right/UTC', 'localtime', 'posixrules', 'Factory']) z;
SELECT gives('a zone', 'created', an_observation(20, 20, NULL, '{"timeZone": "UTC"}'));
DELETE FROM everwas.time_zones WHERE name = 'Asia/Shanghai';
SELECT gives('a zone that the server learnt after the install', 'created', an_observation(20, 20, NULL, '{"timeZone": "Asia/Shanghai"}'));
SELECT gives('no members', '400 INPUTSET-2', an_input_set(20, 20, '{}'));
SELECT gives('a member is a UUIDv7, before INPUTSET-3', '400 VERSION-12', an_input_set(20, 20, ARRAY[id(10), id(10), v4()]));
SELECT gives('a member twice, in either case', '400 INPUTSET-3',
             a_version(20, 20, NULL, 'input_set', NULL, jsonb_build_object('members', ARRAY[id(99)::text, upper(id(99)::text)])));

CALL save(a_type(6, 6, NULL, 'kept', jsonb_build_object(
    'word', field('string', '{"minLength": 2, "maxLength": 3, "pattern": "^a"}'), 'day', field('string', '{"format": "date"}'),
    'pick', field('boolean', '{"enum": [true]}'), 'key', field('json'), 'to', field('reference', '{"to": "kept"}'),
    'closed', field('number', '{"minimum": 1, "maximum": 2, "multipleOf": 0.01}'),
    'open', field('integer', '{"exclusiveMinimum": 1, "exclusiveMaximum": 3}'),
    'list', field('array', '{"minItems": 1, "maxItems": 2, "uniqueItems": true, "items": {"type": "number", "nullable": true}}'))));
DO $$ BEGIN PERFORM everwas.define_index('kept', '{/key}', true); END $$;
CREATE FUNCTION kept(entity integer, version integer, previous integer, content jsonb) RETURNS jsonb
RETURN a_version(entity, version, previous, 'business', 6, content);
CALL save(kept(40, 40, NULL, '{"key": 1}'));

SELECT gives('a constraint on another type', '400 SCHEMA-12', a_type(20, 20, NULL, 'new', jsonb_build_object('a', field('string', '{"minimum": 1}'))));
SELECT gives('every constraint kept', 'created', kept(20, 20, NULL,
    '{"word": "a😀😀", "day": "2024-02-29", "pick": true, "closed": 1.990, "open": 2.0, "list": [1, null]}'));
SELECT gives(content, '400 FIELD-1', kept(20, 20, NULL, content::jsonb))
FROM unnest(ARRAY['{"word": "a"}', '{"word": "abcd"}', '{"word": "ba"}', '{"day": "2023-02-29"}', '{"pick": false}',
                  '{"closed": 0.99}', '{"closed": 2.01}', '{"closed": 1.001}', '{"open": 1}', '{"open": 3}',
                  '{"list": []}', '{"list": [1, 2, 3]}', '{"list": [1, 1.0]}']) content;
SELECT gives('the type before its constraints', '400 SCHEMA-2', kept(20, 20, NULL, '{"open": 0.5}'));
SELECT gives('a target of the named type, also in the batch', 'created created',
             kept(20, 20, NULL, jsonb_build_object('to', id(40))), kept(21, 21, NULL, jsonb_build_object('to', id(20))));
SELECT gives('a target of another type or category', '400 REFERENCE-1', kept(20, 20, NULL, jsonb_build_object('to', id(t), 'key', 1)))
FROM unnest(ARRAY[10, 6, 30]) t;
SELECT gives('a long key', '400 LIMIT-2', kept(20, 20, NULL, jsonb_build_object('key', repeat('x', 1001))));
SELECT gives('a key that is taken', '409 UNIQUE-1', kept(20, 20, NULL, '{"key": 1.0}'));
SELECT gives('a retry and a next version keep their key', 'retry created', kept(40, 40, NULL, '{"key": 1}'), kept(40, 41, 40, '{"key": 1}'));
SELECT gives('a key is passed on, and on again', 'created created created created 409 UNIQUE-1',
             kept(40, 41, 40, '{"key": 2}'), kept(20, 20, NULL, '{"key": 1}'), kept(20, 21, 20, '{}'),
             kept(40, 42, 41, '{"key": 1}'), kept(20, 22, 21, '{"key": 1}'));
SELECT gives('a key is not free before it is given up', '409 UNIQUE-1', kept(20, 20, NULL, '{"key": 1}'), kept(40, 41, 40, '{}'));

CALL save(a_type(7, 7, NULL, 'holders', jsonb_build_object('link', field('reference', '{"onDelete": "restrict"}'))),
          a_thing(50, 50), a_thing(51, 51), a_version(52, 52, NULL, 'business', 7, link(51)));
DO $$ BEGIN PERFORM everwas.archive_entity(id(50)); END $$;
SELECT gives('an archived target of a restriction', '409 REFERENCE-2', a_version(20, 20, NULL, 'business', 7, link(50)));
SELECT gives('an archived target of a plain reference', 'created', a_thing(20, 20, NULL, link(50)));
SELECT refuses('everwas.archive_entity(id(51))', 409);

CALL save(a_type(7, 8, 7, 'holders'));
DO $$ BEGIN PERFORM everwas.close_schema_versions('holders'); END $$;
SELECT gives('a closed Schema version', '409 SCHEMA-16', a_version(20, 20, NULL, 'business', 7, '{}'));
SELECT gives('a retry under a closed Schema version', 'retry', a_version(52, 52, NULL, 'business', 7, link(51)));

CREATE TABLE shelves (id integer PRIMARY KEY);
CREATE TABLE racks (id integer PRIMARY KEY);
DO $$ BEGIN PERFORM everwas.track_table('shelves'); END $$;
SELECT gives('13 for the name of a tracked table', '409 SCHEMA-5', a_type(20, 20, NULL, 'shelves'));
INSERT INTO shelves VALUES (1);
SELECT gives('a version of a tracked row', '409 TABLE-1', a_thing(20, 20) || jsonb_build_object('entityId', everwas.row_entity('shelves', '1')));

SELECT throws_like($$SELECT everwas.track_table('racks', 'things')$$, 'A declared type has the name things;%');

SELECT * FROM finish();
ROLLBACK;
