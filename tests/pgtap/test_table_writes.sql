BEGIN;
SELECT * FROM no_plan();

CREATE TABLE p (id serial PRIMARY KEY, holder text, n numeric);
INSERT INTO p VALUES (1, 'Ann', 10), (2, 'Bo', 20);
SELECT is(everwas.track_table('p'), 2::bigint, 'tracking saves the rows that are there');
UPDATE p SET n = 20;
INSERT INTO p VALUES (2, 'Bea'), (3, 'Cy') ON CONFLICT (id) DO UPDATE SET holder = excluded.holder;
MERGE INTO p USING (VALUES (2), (3), (4)) s (id) ON p.id = s.id
WHEN MATCHED AND s.id = 2 THEN DELETE WHEN MATCHED THEN UPDATE SET n = 4 WHEN NOT MATCHED THEN INSERT VALUES (s.id);
SELECT is(story_of('p', '1'), ARRAY['found {"n": 10, "id": 1, "holder": "Ann"}', 'update {"n": 10} {"n": 20}']);
SELECT is((story_of('p', '2'))[2:], ARRAY['update {"holder": "Bo"} {"holder": "Bea"}', 'delete {"n": 20, "id": 2, "holder": "Bea"}'],
          'an update that changes nothing saves nothing');
SELECT is(story_of('p', '3'), ARRAY['insert {"n": null, "id": 3, "holder": "Cy"}', 'update {"n": null} {"n": 4}']);
UPDATE p SET n = 4.0 WHERE id = 3;
SELECT is(last_change('p', '3'), 'update {"n": 4} {"n": 4.0}', 'another spelling is a change');

UPDATE p SET id = 7 WHERE id = 1;
SELECT is(ARRAY[last_change('p', '1'), last_change('p', '7')],
          ARRAY['delete {"n": 20, "id": 1, "holder": "Ann"}', 'insert {"n": 20, "id": 7, "holder": "Ann"}']);
UPDATE p SET id = p.id + 1 FROM (SELECT id FROM p ORDER BY id DESC OFFSET 0) o WHERE p.id = o.id AND p.id <> 3;
SELECT matches_its_history('p', 'after keys have shifted');
CALL run($$setval('p_id_seq', 100)$$);
INSERT INTO p DEFAULT VALUES;
SELECT is(lastval(), 101::bigint, 'lastval is still that of the table');

DO $$ BEGIN FOR v_no IN 1..200 LOOP UPDATE p SET n = v_no WHERE id = 3; END LOOP; END $$;
SELECT matches_its_history('p', 'after many updates of one row');
TRUNCATE p;
SELECT is(last_change('p', '3'), 'delete {"n": 200, "id": 3, "holder": "Cy"}', 'TRUNCATE saves each row as it stood');
SELECT matches_its_history('p', 'after TRUNCATE');

SET LOCAL everwas.context = '[]';
SELECT refuses_saying('INSERT INTO p DEFAULT VALUES', 'context');
RESET everwas.context;

-- A trigger of the table's own changes rows whose first change has not been saved yet.
CREATE FUNCTION cap() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF pg_trigger_depth() = 1 THEN
        UPDATE p SET n = 10 WHERE n > 100;
        DELETE FROM p WHERE n < 0;
        INSERT INTO p SELECT g, 'again' FROM generate_series(20, 21) g WHERE TG_OP = 'DELETE' ON CONFLICT DO NOTHING;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER cap AFTER INSERT OR UPDATE OR DELETE ON p FOR EACH ROW EXECUTE FUNCTION cap();
INSERT INTO p VALUES (1, 'a', 900), (2, 'b', 800), (3, 'c', -1), (4, 'd', 1), (20, 'e', 1), (21, 'f', 1);
SELECT is(story_of('p', '2') @> ARRAY['update {"n": 800} {"n": 10}'] AND last_change('p', '2') LIKE 'update%', true);
SELECT matches_its_history('p', 'after a trigger has changed inserted rows');
UPDATE p SET n = 500 + id, holder = holder || '!';
SELECT is(last_change('p', '4'), 'update {"n": 504} {"n": 10}');
SELECT matches_its_history('p', 'after a trigger has changed updated rows');
DELETE FROM p WHERE id >= 20;
SELECT matches_its_history('p', 'after a trigger has inserted deleted rows');
UPDATE p SET id = id + 100, n = 200;
SELECT matches_its_history('p', 'after a trigger has changed rows with new keys');
WITH gone AS (DELETE FROM p WHERE id = 101 RETURNING id) INSERT INTO p SELECT id, 'Ed' FROM gone;
SELECT matches_its_history('p', 'after one statement has deleted and inserted a key');

CREATE TABLE jobs (id integer PRIMARY KEY, state text);
CALL run($$everwas.track_table('jobs')$$);
CREATE FUNCTION work(job integer) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE jobs SET state = state || ', done' WHERE id = job;
    DELETE FROM jobs WHERE id = job AND state LIKE 'last%';
    RETURN true;
END $$;
WITH made AS (INSERT INTO jobs VALUES (1, 'new'), (2, 'new') RETURNING id)
SELECT ok(bool_and(work(id))) FROM made WHERE id > 0;
DO $$ DECLARE v_ok boolean; BEGIN
    INSERT INTO jobs VALUES (3, 'new') RETURNING work(id) INTO v_ok;
    UPDATE jobs SET state = 'again' WHERE id = 3 RETURNING work(id) INTO v_ok;
    UPDATE jobs SET state = 'again' WHERE id = 3 RETURNING work(id) INTO v_ok;
    UPDATE jobs SET state = 'last' WHERE id = 3 RETURNING work(id) INTO v_ok;
END $$;
SELECT is(ARRAY(SELECT after ->> 'state' FROM everwas.table_changes('jobs', '3')),
          ARRAY['new', 'new, done', 'again', 'again, done', 'again', 'again, done', 'last', 'last, done', NULL],
          'a function in RETURNING comes after the write that called it');
SELECT matches_its_history('jobs', 'after functions have written the rows of their own statement');

CREATE TABLE parts (id integer PRIMARY KEY, whole integer REFERENCES parts ON UPDATE CASCADE ON DELETE CASCADE);
CALL run($$everwas.track_table('parts')$$);
INSERT INTO parts VALUES (1, 1), (2, 1), (3, 2), (4, NULL);
UPDATE parts SET id = id + 10;
SELECT matches_its_history('parts', 'after a cascade within one table');
DELETE FROM parts WHERE id = 11;
SELECT matches_its_history('parts', 'after a cascading delete');

CREATE TABLE events (day integer, id integer, note text, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (1) TO (2);
CALL run($$everwas.track_table('events')$$);
CREATE TABLE events_2 (note text, junk integer, id integer NOT NULL, day integer NOT NULL);
ALTER TABLE events_2 DROP junk;
ALTER TABLE events ATTACH PARTITION events_2 DEFAULT;
CALL run($$everwas.track_table('events')$$);
CREATE TABLE events_3 PARTITION OF events FOR VALUES FROM (3) TO (4);
INSERT INTO events VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 3, 'c');
UPDATE events_2 SET note = 'B';
UPDATE events SET day = 3 WHERE id = 1;
SELECT is(last_change('events', '{"day": 2, "id": 2}'), 'update {"note": "b"} {"note": "B"}');
SELECT matches_its_history('events', 'a partitioned table is one table, whatever its partitions number their columns');

CREATE TABLE big (id integer PRIMARY KEY, data bytea, deep jsonb, "by" text, "if" text);
CALL run($$everwas.track_table('big')$$);
INSERT INTO big VALUES (1, convert_to(repeat('x', 6000000), 'UTF8'), (repeat('[', 500) || repeat(']', 500))::jsonb);
UPDATE big SET "by" = 'b';
SELECT matches_its_history('big', 'a row has no limit of size or depth');

CREATE TABLE stamped (id integer PRIMARY KEY, n integer, pin text, at integer);
CALL run($$everwas.track_table('stamped', masked => '{pin}', ignored => '{at}')$$);
INSERT INTO stamped VALUES (1, 1, 'a', 1);
UPDATE stamped SET at = 2;
UPDATE stamped SET pin = 'b', at = 3;
UPDATE stamped SET at = 4;
SELECT is(story_of('stamped', '1'), ARRAY['insert {"n": 1, "at": 1, "id": 1, "pin": "***"}', 'update {"pin": "***"} {"pin": "***"}']);
SELECT results_eq($$SELECT pin, at FROM everwas.table_as_of(NULL::stamped, 'infinity')$$, 'VALUES (NULL, 3)');
SELECT is(everwas.track_table('stamped'), 0::bigint, 'an ignored column is never compared');

SELECT * FROM finish();
ROLLBACK;
