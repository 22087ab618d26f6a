-- Listing a tracked table's changes and columns, within one transaction.
BEGIN;
SELECT * FROM no_plan();
CREATE TABLE users (id integer PRIMARY KEY, name text, pw text, pin text, seen_at date, data jsonb);
CREATE TABLE "Order_Lines" (year integer, code text, price numeric, PRIMARY KEY (year, code));
INSERT INTO users VALUES (1, 'Ann', 'a', '1', '2026-01-01', '{"a": 1}');
DO $$ BEGIN
    PERFORM everwas.track_table('users', excluded => '{pin}', masked => '{pw}', ignored => '{seen_at}'),
            everwas.track_table('"Order_Lines"');
END $$;
SELECT clock_timestamp() AS t1 INTO TEMP times;
SET LOCAL everwas.context = '{"job": "a", "actor": "bo"}';
UPDATE users SET name = 'Anne', pw = 'b', pin = '2';
INSERT INTO "Order_Lines" VALUES (2026, 'x', 1.0);
SET LOCAL everwas.context = '';
UPDATE "Order_Lines" SET price = 1.00;
UPDATE users SET id = 2;
DELETE FROM "Order_Lines";

CREATE FUNCTION operations(arguments text, size integer) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    v_all text;
    v_page record;
    v_next text;
BEGIN
    LOOP
        EXECUTE format('SELECT string_agg(operation, '' '') AS text, min(next) AS next FROM everwas.table_changes(%s)',
                       concat_ws(', ', nullif(arguments, ''), format('page_size => %L, after => %L', size, v_next))) INTO v_page;
        v_all := concat_ws(' ', v_all, v_page.text);
        v_next := v_page.next;
        EXIT WHEN v_next IS NULL;
    END LOOP;
    RETURN v_all;
END $$;

SELECT is(operations(concat_ws(', ', nullif(arguments, ''), 'descending => ' || descending), size),
          (SELECT concat(string_agg(w, ' ' ORDER BY CASE WHEN descending THEN -n ELSE n END))
           FROM string_to_table(expected, ' ') WITH ORDINALITY e (w, n)),
          format('(%s) in pages of %s, descending %s', arguments, size, descending))
FROM times, LATERAL (VALUES
    ('', 'found update insert update delete insert delete'),
    ($$'users'$$, 'found update delete insert'),
    ($$resource_name => 'order-lines'$$, 'insert update delete'),
    ($$'users', '1'$$, 'found update delete'),
    ($$'users', '3'$$, ''),
    ($$'users', '"no number"'$$, ''),
    ($$'"Order_Lines"', '{"year": 2026, "code": "x"}', operation => 'update'$$, 'update'),
    ($$entity_id => everwas.row_entity('users', '2')$$, 'insert'),
    ($$'users', '1', entity_id => everwas.row_entity('users', '2')$$, ''),
    ($$context_containing => '{"job": "a"}'$$, 'update insert'),
    ($$'users', context_containing => '{"job": "a"}'$$, 'update'),
    ($$column_name => 'price'$$, 'insert update delete'),
    ($$'users', column_name => 'data'$$, 'found delete insert'),
    ($$'users', column_name => 'pin'$$, ''),
    ($$operation => 'delete'$$, 'delete delete'),
    (format('to_at => %L', t1), 'found'),
    (format('from_at => %L', t1), 'update insert update delete insert delete'),
    (format($$'users', '1', from_at => %L, to_at => 'infinity'$$, t1), 'update delete'),
    (format($$'users', transaction_id => %L$$, (SELECT min(transaction_id) FROM everwas.table_changes())), 'found update delete insert'),
    ($$transaction_id => '1-1'$$, '')
) c (arguments, expected), unnest(ARRAY[1, 2, NULL]) size, unnest('{f,t}'::boolean[]) descending;

SELECT results_eq($$SELECT resource_name, table_name, key, before, after, saved_by, context FROM everwas.table_changes('users', operation => 'update')$$,
    $$VALUES ('users', 'public.users', '{"id": 1}'::jsonb, '{"name": "Ann", "pw": "***"}'::jsonb, '{"name": "Anne", "pw": "***"}'::jsonb,
              current_user::text COLLATE "default", '{"job": "a", "actor": "bo"}'::jsonb)$$, 'an update has the changed columns');
SELECT results_eq($$SELECT before, after FROM everwas.table_changes('users', operation => 'delete')$$,
    $$VALUES ('{"id": 1, "name": "Anne", "pw": "***", "seen_at": "2026-01-01", "data": {"a": 1}}'::jsonb, NULL::jsonb)$$,
    'a delete has the row as it stood');
SELECT is(key, '{"year": 2026, "code": "x"}', 'a key of two columns') FROM everwas.table_changes('"Order_Lines"', page_size => 1);
SELECT is_empty('SELECT FROM everwas.table_feed()', 'the feed has nothing that is not committed');

SELECT refuses('everwas.table_changes(' || arguments || ')', status) FROM (VALUES
    ($$key => '1'$$, 400), ($$'times'$$, 400), ($$resource_name => 'none'$$, 404), ($$operation => 'drop'$$, 400),
    ($$'users', column_name => 'price'$$, 400), ($$transaction_id => 'x'$$, 400), ($$context_containing => '[]'$$, 400),
    ($$from_at => now(), to_at => now()$$, 400), ('page_size => 0', 400), ($$after => 'x'$$, 400),
    ($$after => 'earlier_1_1_1_1'$$, 400), ($$after => 'later_1_1_9999999999999999999_1'$$, 400),
    ($$'"Order_Lines"', '1'$$, 400), ('entity_id => id(1)', 400)) c (arguments, status);
SELECT refuses(format('everwas.table_feed(%L)', after), 400) FROM unnest(ARRAY['', 'x', 'later_1_1_1_1', 'KCwsLCwsLCwsLCk.']) after;

ALTER TABLE users RENAME name TO label;
ALTER TABLE users DROP data, ADD data text;
UPDATE users SET data = 'new';
SELECT results_eq($$SELECT after FROM everwas.table_changes('users', column_name => 'name', operation => 'update')$$,
    $$VALUES ('{"label": "Anne", "pw": "***"}'::jsonb)$$, 'a renamed column has its name of today, and is found by the old one');
SELECT results_eq($$SELECT after -> 'data' FROM everwas.table_changes('users', column_name => 'data') WHERE after IS NOT NULL$$,
    $$VALUES ('{"a": 1}'::jsonb), ('{"a": 1}'), ('"new"')$$, 'a dropped column stays readable');
SELECT results_eq($$SELECT column_name, field, type, list, is_key, is_dropped, former_names FROM everwas.list_columns('users')$$,
    $$VALUES ('id', '_id', 'integer', NULL, true, false, '{}'::text[]), ('label', 'label', 'text', NULL, false, false, '{name}'),
             ('pw', 'pw', 'text', 'masked', false, false, '{}'), ('pin', 'pin', 'text', 'excluded', false, false, '{}'),
             ('seen_at', 'seen_at', 'date', 'ignored', false, false, '{}'), ('data', 'data', 'text', NULL, false, false, '{}'),
             ('data', 'data', 'jsonb', NULL, false, true, '{}')$$, 'list_columns');

ALTER TABLE users DROP data;
ALTER TABLE users RENAME label TO data;
SELECT is((SELECT array_agg(v ORDER BY k COLLATE "C") FROM jsonb_each(after) e (k, v) WHERE k LIKE 'data%'), ARRAY['"Ann"', '{"a": 1}']::jsonb[],
          'a column that takes a dropped one''s name hides none of its values')
FROM everwas.table_changes('users', operation => 'found');

DROP TABLE "Order_Lines";
SELECT results_eq('SELECT * FROM everwas.list_tables()',
    $$VALUES ('order-lines', NULL, '{year,code}'::text[], '{}'::text[], '{}'::jsonb),
             ('users', 'public.users', '{id}', '{pin}', '{"name": "data", "label": "data"}')$$, 'list_tables');
SELECT is(operations($$key => '{"year": 2026, "code": "x"}', resource_name => 'order-lines'$$, NULL), 'insert update delete',
          'a dropped table is found by its history''s name');

SELECT * FROM finish();
ROLLBACK;
