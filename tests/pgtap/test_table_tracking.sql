BEGIN;
SELECT * FROM no_plan();

CREATE TABLE "Car_Policies" (id integer PRIMARY KEY, holder text);
CALL run($$everwas.track_table('"Car_Policies"')$$);
CREATE SCHEMA odd;
SET LOCAL search_path = odd, public;
CREATE TABLE keyless (a integer UNIQUE);
CREATE TABLE deferring (a integer PRIMARY KEY DEFERRABLE);
CREATE UNLOGGED TABLE unlogged (a integer PRIMARY KEY);
CREATE TABLE parent (a integer PRIMARY KEY);
CREATE TABLE child (PRIMARY KEY (a)) INHERITS (parent);
CREATE TABLE whole (a integer PRIMARY KEY) PARTITION BY HASH (a);
CREATE TABLE part PARTITION OF whole FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE theirs (a integer PRIMARY KEY);
ALTER TABLE theirs OWNER TO everwas_admin;
CREATE TABLE t (a integer NOT NULL UNIQUE, b text);
CREATE VIEW seen AS SELECT 1;
CREATE TEMPORARY TABLE passing (a integer PRIMARY KEY);
CALL run($$everwas.define_type('declared', '{}')$$);

SELECT refuses_saying(format('SELECT everwas.track_table(%s)', arguments), words) FROM (VALUES
    ($$'keyless'$$, 'odd.keyless has nothing that tells its rows apart'), ($$'deferring'$$, 'NOT DEFERRABLE'),
    ($$'unlogged'$$, 'SET LOGGED'), ($$'parent'$$, 'inheritance'), ($$'child'$$, 'inheritance'),
    ($$'part'$$, 'is a partition'), ($$'theirs'$$, 'store''s owner'), ($$'seen'$$, 'not an ordinary'),
    ($$'passing'$$, 'not an ordinary'), ($$'everwas.versions'$$, 'not an ordinary'), ('NULL', 'tracked'),
    ($$'t', masked => '{a}'$$, 'a is part of the key'), ($$'t', ignored => '{B}'$$, 'B is no column of the table odd.t'),
    ($$'t', 'car-policies'$$, 'Car_Policies" is tracked'), ($$'t', '1st'$$, '1st cannot be'),
    ($$'t', 'declared'$$, 'A declared type'), ($$'"Car_Policies"', 'other'$$, 'tracked as car-policies')
) refusals (arguments, words);
SELECT is((SELECT count(*) FROM everwas.list_tables()), 1::bigint, 'a refusal changes nothing');

SELECT results_eq($$SELECT table_name, outcome FROM everwas.track_schema('odd', '{parent, child, deferring, theirs}')$$,
    $$VALUES ('odd.keyless', 'refused'), ('odd.t', 'tracked'), ('odd.unlogged', 'refused'), ('odd.whole', 'tracked')$$);
ALTER TABLE t ADD c text;
SELECT results_eq($$SELECT table_name, outcome FROM everwas.track_schema('odd') WHERE reason IS NULL$$,
                  $$VALUES ('odd.t', 'tracked'), ('odd.whole', 'unchanged')$$);
SELECT refuses_saying($$SELECT everwas.track_schema('Odd')$$, 'no schema Odd');
SELECT refuses_saying($$SELECT everwas.track_schema('odd', '{T}')$$, 'names T');
INSERT INTO t VALUES (1);
SELECT is(story_of('t', '1'), ARRAY['insert {"a": 1, "b": null, "c": null}'], 'a unique index serves as the key');

CREATE SCHEMA north;
CREATE SCHEMA east;
CREATE TABLE north.orders AS SELECT 1 AS id;
CREATE TABLE east.orders (id integer PRIMARY KEY);
ALTER TABLE north.orders ADD PRIMARY KEY (id);
CALL run($$everwas.track_table('north.orders')$$);
DROP TABLE north.orders;
CALL run($$everwas.track_table('east.orders')$$);
SELECT is(ARRAY(SELECT resource_name FROM everwas.list_tables() WHERE resource_name ~ 'orders' ORDER BY 1),
          '{east-orders, orders}', 'a name that a dropped table of another schema has is taken');
SELECT is(story_of('east.orders', '1'), '{}');
SELECT isnt_empty($$SELECT FROM everwas.health() WHERE check_name = 'table_gone'$$);
CALL run($$everwas.untrack_table(resource_name => 'orders')$$);
SELECT is_empty($$SELECT FROM everwas.health() WHERE check_name = 'table_gone'$$);

CALL run($$everwas.untrack_table('t')$$);
SELECT is_empty($$SELECT FROM pg_trigger WHERE tgrelid = 't'::regclass$$, 'untracking removes the triggers');
UPDATE t SET a = 2;
SELECT is(everwas.track_table('t'), 2::bigint, 'tracking again saves what differs');
SELECT matches_its_history('t', 'and continues the history');

CALL run($$everwas.track_table('t', replicated => true)$$);
CALL run($$everwas.track_table('t')$$);
SET LOCAL session_replication_role = replica;
UPDATE t SET b = 'arrived';
RESET session_replication_role;
SELECT is(last_change('t', '2'), 'update {"b": null} {"b": "arrived"}', 'a replicated table stays so');

SELECT * FROM finish();
ROLLBACK;
