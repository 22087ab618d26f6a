BEGIN;
SELECT * FROM no_plan();
CREATE FUNCTION log_has(word text) RETURNS boolean
RETURN EXISTS (SELECT FROM everwas.table_log e WHERE strpos(e::text, word) > 0);
CREATE FUNCTION findings(tracked text) RETURNS text[]
RETURN ARRAY(SELECT check_name FROM everwas.health() WHERE strpos(subject, tracked) > 0 AND check_name <> 'slow_trigger');

CREATE TABLE shop (id integer PRIMARY KEY, mail text, price integer);
INSERT INTO shop VALUES (1, 'a', 12), (2, 'b', 13);
CALL run($$everwas.track_table('shop')$$);
UPDATE shop SET mail = 'A' WHERE id = 1;
ALTER TABLE shop RENAME mail TO email;
ALTER TABLE shop RENAME id TO no;
ALTER TABLE shop ADD currency text NOT NULL DEFAULT 'EUR';
UPDATE shop SET email = 'AA' WHERE no = 1;
SELECT is((story_of('shop', '1'))[2:], ARRAY['update {"email": "a"} {"email": "A"}', 'update {"email": "A"} {"email": "AA"}'],
          'a rename needs no call, and no editor is credited with a default');
SELECT matches_its_history('shop', 'a constant default needs no call');
SELECT is(everwas.track_table('shop', renamed => '{"mail": "email"}'), 0::bigint, 'a rename that was followed saves nothing');
SELECT refuses_saying($$SELECT everwas.track_table('shop', renamed => '{"nothing": "price"}')$$, 'nothing');
SELECT refuses_saying($$SELECT everwas.track_table('shop', renamed => '{"price": "currency"}')$$, 'price');

ALTER TABLE shop ALTER price TYPE numeric USING price * 100, ALTER no TYPE bigint;
UPDATE shop SET email = 'B' WHERE no = 2;
SELECT is(findings('shop'), '{behind}', 'an ALTER that may have rewritten values leaves the history behind');
SELECT is(everwas.track_table('shop'), 2::bigint);
SELECT is(findings('shop'), '{}');
SELECT matches_its_history('shop', 'a wider key keeps its rows');

ALTER TABLE shop ADD address text;
UPDATE shop SET address = email;
ALTER TABLE shop DROP email;
UPDATE shop SET address = 'C' WHERE no = 1;
SELECT is(everwas.track_table('shop', renamed => '{"email": "address"}'), 0::bigint, 'a copy continues the dropped column');
SELECT is((story_of('shop', '1'))[2], 'update {"address": "a"} {"address": "A"}');
SELECT is(last_change('shop', '1'), 'update {"address": "AA"} {"address": "C"}');
SELECT matches_its_history('shop', 'after a told rename');

ALTER TABLE shop DROP currency, ADD currency text;
SELECT matches_its_history('shop', 'a column that is added again is a new one');
SAVEPOINT before_adding;
ALTER TABLE shop ADD never text;
UPDATE shop SET never = 'x';
ROLLBACK TO before_adding;
UPDATE shop SET price = 1;
SELECT is_empty($$SELECT FROM everwas.list_columns('shop') WHERE column_name = 'never'$$, 'a change that is rolled back is forgotten');

ALTER TABLE shop DROP CONSTRAINT shop_pkey, ALTER no DROP NOT NULL;
SELECT lives_ok($$INSERT INTO shop (no) VALUES (NULL), (1)$$, 'a table that has lost its key can be written');
SELECT ok('key_lost' = ANY (findings('shop')));
DELETE FROM shop WHERE address IS NULL;
ALTER TABLE shop ADD PRIMARY KEY (address), DROP no;
UPDATE shop SET price = 2;
CALL run($$everwas.track_table('shop')$$);
SELECT matches_its_history('shop', 'another key is followed');

CREATE TABLE users (id integer PRIMARY KEY, name text, pw text, token text, token_new text);
INSERT INTO users VALUES (1, 'Ann', 'secret1', NULL, 'secret2');
CALL run($$everwas.track_table('users', excluded => '{pw, token_new}')$$);
ALTER TABLE users ADD pw_new text;
UPDATE users SET pw_new = pw, pw = NULL;
ALTER TABLE users DROP pw;
UPDATE users SET pw_new = 'secret3';
SELECT is(last_change('users', '1'), 'update {"pw_new": "***"} {"pw_new": "***"}', 'a copy of a secret is masked');
ALTER TABLE users DROP token;
ALTER TABLE users RENAME token_new TO token;
UPDATE users SET token = 'secret4', name = 'Al';
ALTER TABLE users ADD pw text, ADD token_new text;
UPDATE users SET pw = 'secret5', token_new = 'secret6', name = 'Bo';
SELECT is(last_change('users', '1'), 'update {"name": "Al"} {"name": "Bo"}', 'a column that takes the name of a secret is one');
ALTER TABLE users RENAME TO people;
CALL run($$everwas.untrack_table('people')$$);
CALL run($$everwas.track_table('people')$$);
SELECT is(ARRAY(SELECT resource_name FROM everwas.list_tables() WHERE tracked = 'public.people'), '{users}');
CREATE TABLE swapped (LIKE people INCLUDING ALL);
INSERT INTO swapped TABLE people;
ALTER TABLE people RENAME TO people_old;
ALTER TABLE swapped RENAME TO people;
SELECT refuses_saying($$SELECT everwas.track_table('people')$$, 'people_old had this table''s name');
DROP TABLE people_old;
CALL run($$everwas.track_table('people')$$);
CALL run($$everwas.untrack_table('people')$$);
CALL run($$everwas.track_table('people', 'persons')$$);
TRUNCATE people;
SELECT ok(log_has('Bo') AND NOT log_has('secret'), 'no secret is saved through renames, copies, swaps and untracking');

INSERT INTO people (id, pw_new, token) VALUES (1, 'open1', 'secret7');
SELECT is(everwas.track_table('people', unmasked => '{pw_new}'), 1::bigint, 'unmasking saves the values');
SELECT ok(log_has('open1') AND NOT log_has('secret'));
CALL run($$everwas.track_table('people', excluded => '{pw}', masked => '{name}')$$);
SELECT ok(log_has('secret7'), 'a new list replaces the old one');

CREATE TABLE keys (id integer PRIMARY KEY, pw text);
INSERT INTO keys VALUES (1, 'hidden');
CALL run($$everwas.track_table('keys', masked => '{pw}')$$);
ALTER TABLE keys ADD pw_bytes bytea, ADD twin text GENERATED ALWAYS AS (pw) STORED;
ALTER TABLE keys ALTER pw_bytes TYPE bytea USING convert_to(pw, 'UTF8');
CALL run($$everwas.track_table('keys')$$);
DELETE FROM keys;
SELECT ok(NOT log_has('hidden') AND NOT log_has(encode('hidden', 'hex')), 'track_table finds copies too');

SELECT * FROM finish();
ROLLBACK;
