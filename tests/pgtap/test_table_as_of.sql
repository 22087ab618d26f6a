-- A table's rows at earlier times, by table_as_of and by as_of_sql, within one transaction.
BEGIN;
SELECT * FROM no_plan();
CREATE TYPE mood AS ENUM ('glad', 'sad');
CREATE DOMAIN secret AS text NOT NULL;
CREATE TABLE items (id integer PRIMARY KEY, shop text, price numeric, pw secret, seen_at timestamptz, note json, mood mood, spot point);
CREATE INDEX ON items (shop);
INSERT INTO items SELECT n, 'shop ' || n % 2, n, 'x', '2026-01-01Z', '{"a":  1}', 'glad', '(1,2)' FROM generate_series(1, 4) n;
CREATE TABLE times (name text, at timestamptz DEFAULT clock_timestamp());
CREATE FUNCTION t(wanted text) RETURNS timestamptz RETURN (SELECT at FROM times WHERE name = wanted);
INSERT INTO times VALUES ('untracked');
DO $$ BEGIN PERFORM everwas.track_table('items', masked => '{pw}', ignored => '{seen_at}'); END $$;
INSERT INTO times VALUES ('first');
UPDATE items SET shop = 'shop 0', price = NULL, seen_at = '2026-01-02Z' WHERE id = 1;
DELETE FROM items WHERE id = 2;
INSERT INTO items (id, shop, pw) VALUES (5, 'shop 1', 'y');
UPDATE items SET seen_at = '2026-01-03Z' WHERE id = 3;
INSERT INTO times VALUES ('second');

-- The rows by both ways, which must agree.
CREATE FUNCTION rows_at(name text, shown text, relation regclass DEFAULT 'items') RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    v_query constant text := 'SELECT string_agg(concat_ws('':'', %s), '' '' ORDER BY id) FROM (%s) t';
    v_folded text;
    v_hybrid text;
BEGIN
    EXECUTE format(v_query, shown, format('SELECT * FROM everwas.table_as_of(NULL::%s, %L)', relation, t(name))) INTO v_folded;
    EXECUTE format(v_query, shown, everwas.as_of_sql(relation, t(name))) INTO v_hybrid;
    RETURN CASE WHEN v_folded IS DISTINCT FROM v_hybrid THEN concat(v_folded, ' but ', v_hybrid) ELSE v_folded END;
END $$;
SET LOCAL client_min_messages = error;

SELECT is(rows_at('first', 'id, shop, price, pw'), '1:shop 1:1 2:shop 0:2 3:shop 1:3 4:shop 0:4', 'the first rows, without secrets');
SELECT is(rows_at('second', 'id, shop, price, pw'), '1:shop 0 3:shop 1:3 4:shop 0:4 5:shop 1', 'the later rows');
SELECT is(rows_at('second', $$id, extract(day FROM seen_at AT TIME ZONE 'UTC')$$), '1:2 3:1 4:1 5', 'an ignored column is as it was last saved');
SELECT is((SELECT array_agg(id ORDER BY id) FROM everwas.table_as_of(NULL::items, t(name), containing::jsonb)), ids::integer[],
          format('%s at the %s time', containing, name))
FROM (VALUES ('first', '{"id": 2}', '{2}'), ('second', '{"id": 2}', NULL), ('first', '{"id": 5}', NULL), ('first', '{"id": "2"}', '{2}'),
             ('first', '{"id": 1, "shop": "shop 0"}', NULL), ('first', '{"id": "two"}', NULL), ('first', '{"id": null}', NULL),
             ('first', '{"shop": "shop 1"}', '{1,3}'), ('second', '{"shop": "shop 1"}', '{3,5}'), ('first', '{"shop": "it''s"}', NULL),
             ('first', '{"price": 2.00}', '{2}'), ('second', '{"price": null}', '{1,5}'), ('second', '{"pw": "y"}', NULL),
             ('second', '{"seen_at": "2026-01-01T01:00+01"}', '{3,4}'), ('second', '{"note": {"a": 1}}', '{1,3,4}'),
             ('second', '{"mood": "glad", "spot": "(1,2)"}', '{1,3,4}'), ('first', '{}', '{1,2,3,4}')) c (name, containing, ids);
SELECT refuses(format('* FROM everwas.table_as_of(%s)', arguments), 400) FROM unnest(ARRAY[
    'NULL::items, NULL', 'NULL::times, now()', '1, now()', $$NULL::items, t('first'), '[]'$$, $$NULL::items, t('first'), '{"cost": 1}'$$]) arguments;
SELECT refuses($$everwas.as_of_sql('items', t('untracked'))$$, 410);
SELECT is((SELECT count(*) FROM everwas.table_as_of(NULL::items, (p ->> 'earliest')::timestamptz)), 4::bigint,
          'a time before tracking names the earliest that has an answer')
FROM problem_of($$SELECT * FROM everwas.table_as_of(NULL::items, t('untracked'))$$) p;

ALTER TABLE items RENAME price TO cost;
ALTER TABLE items ADD currency text NOT NULL DEFAULT 'EUR', DROP note, ADD note text;
ALTER TYPE mood RENAME VALUE 'glad' TO 'happy';
SELECT is(rows_at('first', 'cost, currency, note, mood'), '1:EUR:happy 2:EUR:happy 3:EUR:happy 4:EUR:happy', 'the past follows columns and labels');

DO $$ BEGIN PERFORM everwas.track_table('items', excluded => '{cost}'); END $$;
SELECT is(rows_at('first', 'id, cost'), '1 2 3 4', 'a column that has become a secret is NULL');
UPDATE items SET cost = 9 WHERE id = 3;
INSERT INTO times VALUES ('excluded');
DO $$ BEGIN PERFORM everwas.track_table('items', excluded => '{}'); END $$;
INSERT INTO times VALUES ('included');
SELECT is(rows_at(name, 'id, cost'), expected, 'a column that was a secret for a while, at the time ' || name)
FROM (VALUES ('second', '1 3:3 4:4 5'), ('excluded', '1 3 4 5'), ('included', '1 3:9 4:4 5')) c (name, expected);

CREATE TABLE events (id text PRIMARY KEY, at timestamp, size text);
DO $$ BEGIN PERFORM everwas.track_table('events'); END $$;
SELECT is(rows_at('untracked', 'id', 'events'), NULL, 'a table that was empty has every earlier time');
INSERT INTO events VALUES ('1', '2026-01-01 12:00', '7'), ('x', NULL, 'large');
INSERT INTO times VALUES ('typed');
DELETE FROM events WHERE id = 'x';
SET LOCAL timezone = 'UTC';
ALTER TABLE events ALTER at TYPE timestamptz, ALTER size TYPE integer USING size::integer * 2, ALTER id TYPE integer USING id::integer;
SET LOCAL timezone = 'Asia/Tokyo';
SELECT is(rows_at('typed', 'id, at, size', 'events'), '1:2026-01-01 21:00:00+09:7 ', 'while the history is behind, whatever the reader''s zone');
DO $$ BEGIN PERFORM everwas.track_table('events'); END $$;
SELECT is(rows_at('typed', 'id, at, size', 'events'), '1:2026-01-01 21:00:00+09:7 ', 'and after it has caught up');
SELECT results_eq($$SELECT size FROM everwas.table_as_of(NULL::events, t('typed'), '{"id": 1}')$$, 'VALUES (7)', 'by a key of another type');

CREATE TABLE visits (id timestamptz PRIMARY KEY, hits integer, who text);
DO $$ BEGIN PERFORM everwas.track_table('visits', ignored => '{hits}'); END $$;
INSERT INTO visits VALUES ('2026-01-01Z', 1, 'Ann'), ('2026-01-02Z', 1, 'Bo');
INSERT INTO times VALUES ('visited');
UPDATE visits SET hits = 2, who = replace(who, 'Bo', 'Cy');
SELECT is(rows_at('visited', 'hits, who', 'visits'), '1:Ann 1:Bo', 'an ignored column beside a key that is a time');
DO $$ BEGIN PERFORM everwas.untrack_table('visits'); END $$;
DELETE FROM visits;
SELECT is(rows_at('visited', 'who', 'visits'), 'Ann Bo', 'the past of a table that is no longer tracked');

CREATE TABLE large AS SELECT 1 AS id;
ALTER TABLE large ADD PRIMARY KEY (id);
DO $$ BEGIN PERFORM everwas.track_table('large', later => true); END $$;
SELECT refuses('* FROM everwas.table_as_of(NULL::large, clock_timestamp())', 410);

CREATE DOMAIN tag AS text CHECK (current_user = coalesce(nullif(current_setting('role'), 'none'), session_user));
CREATE TABLE tagged (id integer PRIMARY KEY, tags tag[]);
CREATE INDEX ON tagged (tags);
DO $$ BEGIN PERFORM everwas.track_table('tagged'); END $$;
INSERT INTO tagged VALUES (1, '{a}'), (2, '{b}');

ALTER TABLE items ENABLE ROW LEVEL SECURITY;
CREATE ROLE clerk IN ROLE everwas_reader;
GRANT SELECT ON items, events, times TO clerk;
SET LOCAL ROLE clerk;
SELECT results_eq($$SELECT id FROM everwas.table_as_of(NULL::tagged, clock_timestamp(), '{"tags": ["b"]}')$$, 'VALUES (2)',
                  'a domain''s check runs as the caller');
SELECT is(rows_at('typed', 'size', 'events'), '7 ', 'a reader who may read the table has both ways');
SELECT refuses($$everwas.as_of_sql('items', t('first'))$$, 409);
SELECT is((SELECT count(*) FROM everwas.table_as_of(NULL::items, t('first'), '{"shop": "shop 1"}')), 2::bigint,
          'a policy hides nothing from table_as_of');

SELECT * FROM finish();
ROLLBACK;
