"""Reverting and undoing in a tracked table, which run statements with the caller's rights."""

import psycopg
import pytest

from tests.support.cluster import value
from tests.support.plain_sql import call, one, refused, with_context
from tests.support.tables import entity, new_role, past, rows_of, versions

JOB = {"job": "mistake"}
FAMILIES = """
    CREATE TABLE parents (id integer PRIMARY KEY, name text UNIQUE, partner integer REFERENCES parents);
    CREATE TABLE children (id integer PRIMARY KEY, parent integer NOT NULL REFERENCES parents ON DELETE CASCADE
                                                                           ON UPDATE CASCADE);
    INSERT INTO parents VALUES (1, 'a', 2), (2, 'b', 1), (3, 'c', NULL); INSERT INTO children VALUES (1, 1), (2, 3);
    SELECT everwas.track_table('parents'), everwas.track_table('children')"""


def by_mistake(db, statements):
    with with_context(db, **JOB):
        db.execute(statements)


def test_reverting_leaves_the_columns_that_it_cannot_know(tables):
    db = tables
    db.execute("""
        CREATE TABLE t (id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a integer, secret text DEFAULT 'none',
                        twice integer GENERATED ALWAYS AS (a * 2) STORED, no integer GENERATED ALWAYS AS IDENTITY);
        SELECT everwas.track_table('t', excluded => '{secret}'); INSERT INTO t (a, secret) VALUES (NULL, 's');
        ALTER TABLE t ADD newer text DEFAULT 'default'; UPDATE t SET a = 2, newer = 'n'""")
    first = versions(db, 1, "t")[0].version_id
    assert one(db, "revert_entity", first).content == {"_id": 1, "no": 1, "newer": "n"}
    assert rows_of(db, "t") == [(1, None, "s", None, 1, "n")]
    db.execute("DELETE FROM t")
    archived = versions(db, 1, "t")[-1].version_id
    one(db, "revert_entity", first)
    assert rows_of(db, "t") == [(1, None, "none", None, 1, "default")]
    assert one(db, "revert_entity", archived) == one(db, "revert_entity", archived)
    assert rows_of(db, "t") == []


def test_reverting_follows_renamed_columns_and_keys(policies):
    db, first = policies, [versions(policies, key)[0].version_id for key in (1, 2)]
    db.execute("""
        DELETE FROM policies WHERE id = 1; ALTER TABLE policies RENAME id TO number;
        ALTER TABLE policies RENAME holder TO name; ALTER TABLE policies ADD holder text DEFAULT 'new';
        UPDATE policies SET name = 'Al'""")
    assert [one(db, "revert_entity", version).content["name"] for version in first] == ["Ann", "Bo"]
    assert rows_of(db) == [(1, "Ann", 10, "new"), (2, "Bo", 20, "new")]


def test_a_version_with_an_earlier_primary_key_is_not_reverted(policies):
    [first] = versions(policies, 1)
    policies.execute("ALTER TABLE policies DROP CONSTRAINT policies_pkey, ADD PRIMARY KEY (holder)")
    one(policies, "track_table", "policies")
    with refused(409, says="The key of public.policies has changed"):
        one(policies, "revert_entity", first.version_id)


def test_odd_names_types_and_settings_change_nothing(tables):
    db = tables
    db.execute("""
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE k ("%s" mood, t numeric, "a b" timestamptz, key money, r jsonb[], PRIMARY KEY ("%s", t, "a b"));
        CREATE TABLE t (c jsonb PRIMARY KEY, m mood, k numeric, "1" timestamptz, u json,
                        FOREIGN KEY (m, k, "1") REFERENCES k ON DELETE CASCADE ON UPDATE CASCADE);
        INSERT INTO k VALUES ('sad', 1.0, now(), 5, '{1,NULL}'), ('glad', 2, now(), 6, '{"[1]"}');
        INSERT INTO t SELECT jsonb_build_array(t), "%s", t, "a b", '[1,  2]' FROM k;
        SELECT everwas.track_schema('public')""")
    texts = "SELECT k::text FROM (SELECT ROW(k.*), ROW(t.*) FROM public.k k, public.t t) k ORDER BY 1"
    before = db.execute(texts).fetchall()
    by_mistake(db, "UPDATE k SET t = 3.00 WHERE t = 1; DELETE FROM k WHERE t = 2; UPDATE t SET u = 'null'")
    db.execute("""
        ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'; SET timezone = 'Pacific/Apia'; SET datestyle = 'SQL, DMY';
        SET array_nulls = off; SET standard_conforming_strings = off; SET search_path = ''""")
    assert "left" not in dict(call(db, "undo", JOB)).values()
    db.execute("RESET ALL; SELECT everwas.track_schema('public')")
    assert db.execute(texts).fetchall() == [(text.replace("glad", "happy"),) for (text,) in before]


def test_a_value_that_no_longer_fits_is_not_reverted_to_null(policies):
    policies.execute("UPDATE policies SET holder = 'A'; ALTER TABLE policies ALTER holder TYPE varchar(1)")
    with refused(409, says="The column holder of public.policies has changed its type"):
        one(policies, "revert_entity", versions(policies, 1)[0].version_id)
    policies.execute("ALTER TABLE policies ALTER holder TYPE text; UPDATE policies SET holder = 'Al'")
    one(policies, "track_table", "policies")
    policies.execute("UPDATE policies SET holder = 'A'")
    policies.execute("ALTER TABLE policies ADD CHECK (length(holder) = 1)")
    with pytest.raises(psycopg.errors.CheckViolation):
        one(policies, "revert_entity", versions(policies, 1)[-2].version_id)


@pytest.mark.parametrize(
    "mistake",
    [
        "DELETE FROM parents",
        "TRUNCATE parents CASCADE",
        "INSERT INTO parents VALUES (4, 'd', 5), (5, 'e', 4); INSERT INTO children VALUES (3, 4)",
        "UPDATE children SET parent = 2; INSERT INTO parents VALUES (4); UPDATE children SET parent = 4",
        "DELETE FROM parents WHERE id = 3; INSERT INTO parents VALUES (4, 'c'); INSERT INTO children VALUES (3, 4)",
        "UPDATE parents SET name = 'x' WHERE id = 1; UPDATE parents SET name = 'a' WHERE id = 2;"
        "UPDATE parents SET name = 'b' WHERE id = 3",
        "UPDATE children SET id = id + 10",
        "UPDATE parents SET id = 4 WHERE id = 3",
    ],
)
def test_undo_finds_an_order_in_which_the_constraints_hold(tables, mistake):
    tables.execute(FAMILIES)
    before = rows_of(tables, "parents"), rows_of(tables, "children")
    by_mistake(tables, mistake)
    assert call(tables, "undo", JOB, dry_run=True) == call(tables, "undo", JOB)
    assert (rows_of(tables, "parents"), rows_of(tables, "children")) == before


@pytest.mark.parametrize(
    ("mistake", "later"),
    [
        ("DELETE FROM children; UPDATE parents SET name = 'x' WHERE id = 1", "DELETE FROM parents WHERE id = 3"),
        (
            "UPDATE parents SET name = NULL WHERE id = 3; INSERT INTO parents VALUES (4, 'c');"
            "UPDATE children SET parent = 4 WHERE id = 1",
            "UPDATE parents SET partner = 4 WHERE id = 2",
        ),
    ],
)
def test_where_no_order_will_do_nothing_changes(tables, mistake, later):
    tables.execute(FAMILIES)
    by_mistake(tables, mistake)
    tables.execute(later)
    before = call(tables, "table_changes")
    for dry_run in (True, False):
        with pytest.raises(psycopg.IntegrityError):
            call(tables, "undo", JOB, dry_run)
    assert call(tables, "table_changes") == before


def test_undo_takes_rows_and_entities_back_together(policies):
    db = policies
    one(db, "define_type", "claims", {})
    with with_context(db, **JOB):
        db.execute("UPDATE policies SET premium = 0; INSERT INTO policies VALUES (3)")
        claim = one(db, "create_entity", "claims", {})
    db.execute("UPDATE policies SET holder = 'Bea', premium = 5 WHERE id = 2")
    assert dict(call(db, "undo", JOB)) == {
        entity(db, 1): "reverted",
        entity(db, 2): "left",
        entity(db, 3): "archived",
        claim.entity_id: "archived",
    }
    assert rows_of(db) == [(1, "Ann", 10), (2, "Bea", 5)]


def test_the_callers_grants_policies_and_triggers_apply(policies):
    db, role = policies, new_role(policies, "IN ROLE everwas_writer")
    by_mistake(db, "UPDATE policies SET premium = 0; INSERT INTO policies VALUES (3)")
    first, second = (versions(db, key)[0].version_id for key in (1, 2))
    db.execute(f"""
        CREATE FUNCTION who() RETURNS text RETURN current_user;
        CREATE FUNCTION sign() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.holder := who(); RETURN NEW; END';
        CREATE TRIGGER sign BEFORE UPDATE ON policies FOR EACH ROW EXECUTE FUNCTION sign(); SET ROLE {role}""")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="for table policies"):
        one(db, "revert_entity", first)
    db.execute(f"""
        RESET ROLE; GRANT ALL ON policies TO {role}; ALTER TABLE policies ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON policies USING (id = 1); SET ROLE {role}""")
    for routine, argument in [("revert_entity", second), ("undo", JOB)]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="policy"):
            call(db, routine, argument)
    assert one(db, "revert_entity", first).content == {"_id": 1, "holder": role, "premium": 10}
    assert (call(db, "history", entity(db, 1))[-1].saved_by, past(db, 2, "premium")) == (role, [20, 0])


def test_a_row_that_a_trigger_keeps_is_not_reported_as_archived(policies):
    by_mistake(policies, "INSERT INTO policies VALUES (3)")
    policies.execute("""
        CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER keep BEFORE DELETE ON policies FOR EACH ROW EXECUTE FUNCTION keep()""")
    with refused(409, says="a trigger skipped a row"):
        call(policies, "undo", JOB)
    assert value(policies, "SELECT count(*) FROM policies") == 3


def test_a_number_gets_its_spelling_back(policies):
    by_mistake(policies, "UPDATE policies SET premium = 10.00 WHERE id = 1")
    call(policies, "undo", JOB)
    assert value(policies, "SELECT premium::text FROM policies WHERE id = 1") == "10"


@pytest.mark.parametrize("step", [1, -1])
def test_shifted_positions_go_back_with_a_few_tries_for_each_row(tables, step):
    tables.execute("""
        CREATE TABLE steps (id integer PRIMARY KEY, place integer UNIQUE); CREATE SEQUENCE tries;
        INSERT INTO steps SELECT n, n FROM generate_series(1, 30) n; SELECT everwas.track_table('steps')""")
    by_mistake(tables, f"UPDATE steps SET place = -place; UPDATE steps SET place = {step} - place")
    tables.execute("ALTER TABLE steps ADD CHECK (nextval('tries') > 0) NOT VALID")
    call(tables, "undo", JOB)
    assert rows_of(tables, "steps") == [(n, n) for n in range(1, 31)]
    assert value(tables, "SELECT nextval('tries')") < 125


@pytest.mark.parametrize(
    ("mistake", "left"),
    [
        ("premium = 0", [{"pin": 1}]),
        ("""data = data || '{"a": 2, "b": 2}'""", [{"pin": 1}]),
        ("""data = data || '{"list": [{"pin": 1}, 2]}'""", [{}]),
    ],
)
def test_undo_leaves_the_members_that_were_retired_from_the_history(policies, mistake, left):
    db = policies
    db.execute("""
        ALTER TABLE policies ADD data jsonb, ADD many jsonb[];
        UPDATE policies SET data = '{"a": 1, "pin": 1, "list": [{"pin": 1}]}', many = ARRAY['{"pin": 1}'::jsonb]
        WHERE id = 1""")
    for path in ["/data/pin", "/data/list/*/pin", "/many/*/pin"]:
        db.execute("CALL everwas.retire_field('policies', %s)", [path])
    db.execute("UPDATE policies SET holder = 'Cy'")
    by_mistake(db, f"UPDATE policies SET {mistake}")
    db.execute(f"GRANT ALL ON policies TO PUBLIC; SET ROLE {new_role(db, 'IN ROLE everwas_writer')}")
    call(db, "undo", JOB)
    assert rows_of(db) == [(1, "Cy", 10, {"a": 1, "pin": 1, "list": left}, [{"pin": 1}]), (2, "Cy", 20, None, None)]
    db.execute("RESET ROLE")


@pytest.mark.parametrize(
    "mistake",
    [
        "INSERT INTO lines VALUES (3, 1, 5)",
        "UPDATE lines SET amount = 1",
        "DELETE FROM lines; DELETE FROM orders",
        "DELETE FROM lines WHERE id = 1; INSERT INTO lines VALUES (3, 1, 10)",
        "INSERT INTO lines VALUES (3, 1, 5); UPDATE orders SET total = 30",
    ],
)
def test_a_total_that_a_trigger_keeps_is_taken_back_once(tables, mistake):
    tables.execute("""
        CREATE TABLE orders (id integer PRIMARY KEY, total integer);
        CREATE TABLE lines (id integer PRIMARY KEY, of integer REFERENCES orders, amount integer);
        CREATE FUNCTION add_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            UPDATE orders SET total = total + coalesce(NEW.amount, 0) - coalesce(OLD.amount, 0); RETURN NULL; END $$;
        CREATE TRIGGER add_up AFTER INSERT OR UPDATE OR DELETE ON lines FOR EACH ROW EXECUTE FUNCTION add_up();
        CREATE TABLE shops (id integer PRIMARY KEY, total integer); INSERT INTO shops VALUES (1, 0);
        CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            UPDATE shops SET total = total + coalesce(NEW.total, 0) - coalesce(OLD.total, 0); RETURN NULL; END $$;
        CREATE TRIGGER pass_on AFTER INSERT OR UPDATE OR DELETE ON orders FOR EACH ROW EXECUTE FUNCTION pass_on();
        INSERT INTO orders VALUES (1, 0); INSERT INTO lines VALUES (1, 1, 10), (2, 1, 20);
        SELECT everwas.track_table('shops'), everwas.track_table('orders'), everwas.track_table('lines')""")
    by_mistake(tables, mistake)
    call(tables, "undo", JOB)
    assert rows_of(tables, "shops") == rows_of(tables, "orders") == [(1, 30)]
    assert rows_of(tables, "lines") == [(1, 1, 10), (2, 1, 20)]


def test_a_row_that_a_trigger_stamps_is_written_once(policies):
    by_mistake(policies, "UPDATE policies SET premium = 0")
    policies.execute("""
        CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN NEW.holder := OLD.holder || '!'; RETURN NEW; END $$;
        CREATE TRIGGER stamp BEFORE UPDATE ON policies FOR EACH ROW EXECUTE FUNCTION stamp()""")
    call(policies, "undo", JOB)
    assert rows_of(policies) == [(1, "Ann!", 10), (2, "Bo!", 20)]


@pytest.mark.parametrize(
    ("notes", "mistake"),
    [
        ("", "UPDATE policies SET id = 3 WHERE id = 2"),
        ("1", "INSERT INTO policies VALUES (3); UPDATE policies SET id = 4 WHERE id = 3"),
    ],
)
def test_a_key_is_taken_back_where_no_untracked_row_can_have_followed_it(policies, notes, mistake):
    policies.execute("CREATE TABLE notes (policy integer REFERENCES policies ON DELETE CASCADE)")
    policies.execute(f"INSERT INTO notes SELECT unnest('{{{notes}}}'::integer[])")
    by_mistake(policies, mistake)
    call(policies, "undo", JOB)
    assert rows_of(policies) == [(1, "Ann", 10), (2, "Bo", 20)]


def outcomes(db):
    return [row.outcome for row in call(db, "undo", JOB)]


@pytest.mark.parametrize(
    "layout",
    [
        "",
        """PARTITION BY LIST (id);
           CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t2 PARTITION OF t DEFAULT""",
    ],
)
def test_a_row_is_left_if_the_key_that_it_came_from_was_erased(tables, layout):
    tables.execute(f"CREATE TABLE t (id integer PRIMARY KEY, name text) {layout}")
    tables.execute("INSERT INTO t VALUES (1, 'Ann'); SELECT everwas.track_table('t')")
    by_mistake(tables, "UPDATE t SET id = 2; INSERT INTO t VALUES (3, 'Bo')")
    one(tables, "delete_entity", entity(tables, 1, "t"))
    assert outcomes(tables) == ["left", "archived"]
    assert rows_of(tables, "t") == [(2, "Ann")]
    assert call(tables, "verify") == []


@pytest.mark.parametrize(
    ("statements", "outcome"),
    [
        (["ALTER TABLE t RENAME size TO volume", "VACUUM FULL t"], "reverted"),
        (["ALTER TABLE t ALTER size SET NOT NULL", "TRUNCATE t"], "reverted"),
        (["CLUSTER t USING t_pkey"], "reverted"),
        (["ALTER TABLE t ADD token uuid DEFAULT gen_random_uuid()"], "reverted"),
        (["ALTER TYPE grade RENAME VALUE 'a' TO 'c'"], "reverted"),
        (["ALTER TABLE t ALTER size TYPE integer USING size * 100", "VACUUM FULL t"], "left"),
        (["ALTER TABLE t ALTER price TYPE numeric(9, 2) USING price * 100"], "left"),
        (["ALTER TABLE t ADD no serial, ALTER price TYPE numeric(9, 0) USING price * 100"], "left"),
        (["ALTER TYPE grade RENAME VALUE 'a' TO 'c'", "ALTER TYPE grade RENAME VALUE 'b' TO 'a'"], "left"),
    ],
)
def test_a_deleted_row_comes_back_only_if_its_values_still_mean_the_same(tables, statements, outcome):
    tables.execute("""
        CREATE TYPE grade AS ENUM ('a', 'b');
        CREATE TABLE t (id integer PRIMARY KEY, name text, size integer, grade grade);
        INSERT INTO t VALUES (1, 'Assam', 3, 'a'); ALTER TABLE t ADD price numeric(9, 2) DEFAULT 12;
        SELECT everwas.track_table('t')""")
    by_mistake(tables, "DELETE FROM t")
    for statement in statements:
        tables.execute(statement)
    assert outcomes(tables) == [outcome]
    assert len(rows_of(tables, "t")) == (outcome == "reverted")


@pytest.mark.parametrize(("column", "row"), [("serial", (2, 1)), ("integer DEFAULT 7", (1, 7)), ("text", (1, None))])
def test_a_change_of_key_is_not_taken_back_at_the_cost_of_a_newer_value(tables, column, row):
    tables.execute("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1); SELECT everwas.track_table('t')")
    by_mistake(tables, "UPDATE t SET id = 2")
    tables.execute(f"ALTER TABLE t ADD newer {column}; SELECT everwas.track_table('t')")
    assert outcomes(tables) == (["left", "left"] if row[0] == 2 else ["reverted", "archived"])
    assert rows_of(tables, "t") == [row]
