"""Every value of a tracked table comes back as it was, whatever the settings of its writer and its reader."""

import pytest

from tests.support.cluster import value
from tests.support.plain_sql import call, one
from tests.support.tables import as_of, new_role, now, rows_of, versions

TYPES = """
    CREATE TYPE mood AS ENUM ('sad', 'NULL', 'a "b", c\\d'); CREATE TYPE pair AS (a integer, b text);
    CREATE DOMAIN amount AS numeric(6, 2); CREATE DOMAIN amounts AS amount[]; CREATE DOMAIN document AS jsonb"""
# Each type, with the input of some values and what the store keeps of them. A lone input is kept as that text.
VALUES = {
    "boolean": [("t", True)],
    "bigint": [("-9223372036854775808", -(2**63))],
    "numeric": [("1.50", 1.5), "NaN", "-Infinity"],
    "amount": [("1.5", 1.5), "NaN"],
    "real": [("0.1", 0.1), "-0", "Infinity"],
    "double precision": [("0.30000000000000004", 0.1 + 0.2), ("5e-324", 5e-324), "-0", "NaN"],
    "money": ["-$1,234.56"],
    "text": ["", "NULL", ' a "b", (c)\\ \n%s $1'],
    "char(3)": ["a  "],
    "bytea": ["\\x00ff", "\\x"],
    "uuid": ["00000000-0000-0000-0000-00000000000a"],
    "date": ["2026-02-01", "infinity", "0044-03-15 BC"],
    "timestamp": ["2026-02-01 10:00:00.5"],
    "timestamptz": [("2026-02-01 10:00:00.5+02", "2026-02-01T08:00:00.5Z"), "-infinity", "0044-03-15 00:00:00+00 BC"],
    "timetz": ["24:00:00+05:30"],
    "interval": ["-1 years -2 mons +3 days -04:05:06.7", "-1 days +02:00:00", "25:00:00"],
    "json": ['{"b": 1,  "b": "\\u0000"}', "null", '"x"'],
    "jsonb": [("null", None), ('"1"', "1"), ('{"a": null, "b": [null]}', {"a": None, "b": [None]})],
    "document": [("null", None)],
    "xml": ["a<b/>"],
    "inet": ["10.0.0.1", "10.0.0.1/8"],
    "bit varying": ["0010"],
    "point": ["(0.30000000000000004,1)"],
    "tsvector": ["'a b':1"],
    "tstzrange": ['["2026-02-01 10:00:00+00",)', "empty"],
    "regclass": ["public.pair"],
    "int2vector": ["1 2"],
    "mood": ["NULL", 'a "b", c\\d'],
    "pair": ["(,)", '(1,"a b")'],
    "integer[]": [("{}", []), ("{{1,NULL},{3,4}}", [[1, None], [3, 4]]), "[0:1]={1,2}"],
    "boolean[]": [("{t,NULL}", [True, None])],
    "double precision[]": [("{0.1,NaN}", [0.1, "NaN"]), "{1,-0}"],
    "amounts": [("{1,NaN}", [1, "NaN"])],
    "text[]": [('{"NULL",NULL,"","a\\"b\\\\"}', ["NULL", None, "", 'a"b\\'])],
    "mood[]": [('{sad,"NULL"}', ["sad", "NULL"])],
    "timestamptz[]": [('{"2026-02-01 10:00Z",infinity}', ["2026-02-01T10:00:00Z", "infinity"])],
    "date[]": [("{2026-02-01}", ["2026-02-01"])],
    "json[]": [('{"[1,  2]"}', ["[1,  2]"])],
    "jsonb[]": [('{"[1]","null","{\\"a\\": null}"}', [[1], None, {"a": None}]), "{1,NULL}", "{{1},{2}}"],
    "box[]": ["{(1,1),(0,0);(2,2),(0,0)}"],
}
ODD_SETTINGS = """
    SET timezone = 'Pacific/Apia'; SET datestyle = 'SQL, DMY'; SET intervalstyle = sql_standard; SET array_nulls = off;
    SET extra_float_digits = -15; SET bytea_output = escape; SET xmloption = document; SET quote_all_identifiers = on;
    SET standard_conforming_strings = off"""


@pytest.mark.parametrize("is_renamed", [False, True])
def test_each_type_alone_is_saved_whatever_the_settings_and_only_when_it_changes(tables, is_renamed):
    tables.execute(TYPES)
    for no, (name, values) in enumerate(VALUES.items()):
        written = [v[0] if isinstance(v, tuple) else v for v in values]
        tables.execute(f"""
            CREATE TABLE t{no} (id integer PRIMARY KEY, {"old" if is_renamed else "v"} {name});
            CREATE TABLE given{no} (id serial, v {name}); INSERT INTO t{no} VALUES (1);
            SELECT everwas.track_table('t{no}');
            {f"ALTER TABLE t{no} RENAME old TO v" if is_renamed else ""}""")
        tables.cursor().executemany(f"INSERT INTO given{no} (v) VALUES (%s)", [[text] for text in written])
        tables.execute(ODD_SETTINGS)
        for row in range(len(written)):
            tables.execute(
                f"UPDATE t{no} SET v = (SELECT v FROM given{no} WHERE id = {row + 1}); UPDATE t{no} SET v = v"
            )
        tables.execute("RESET ALL")
        saved = [change.after["v"] for change in call(tables, "table_changes", f"t{no}", operation="update")]
        assert saved == [v[1] if isinstance(v, tuple) else v for v in values], name


def test_values_are_kept_in_their_forms_and_come_back_the_same(tables):
    db, columns = tables, ", ".join(f'"{name}" {name}' for name in VALUES)
    db.execute(
        f"{TYPES}; CREATE TABLE given (id serial PRIMARY KEY, {columns}); CREATE TABLE t (LIKE given INCLUDING ALL)"
    )
    expected = []
    for name, values in VALUES.items():
        for written, kept in (v if isinstance(v, tuple) else (v, v) for v in values):
            db.execute(f'INSERT INTO given ("{name}") VALUES (%s)', [written])
            expected.append({"id": len(expected) + 1, name: kept})

    db.execute(f"SELECT everwas.track_table('t'); {ODD_SETTINGS}; INSERT INTO t TABLE given")
    db.execute("CREATE TABLE read AS SELECT * FROM everwas.table_as_of(NULL::t, 'infinity'); DELETE FROM t")
    db.execute("""
        SELECT count(*) FROM everwas.table_changes('t', operation => 'insert') c, everwas.revert_entity(c.version_id);
        RESET ALL""")
    inserted = [change.after for change in call(db, "table_changes", "t")[: len(expected)]]
    assert inserted == [dict.fromkeys(VALUES) | row for row in expected]
    texts = [db.execute(f"SELECT x::text FROM {name} x ORDER BY id").fetchall() for name in ("given", "read", "t")]
    assert texts[0] == texts[1] == texts[2]


def test_any_names_and_number_of_columns(tables):
    names = ["id", "_id", "t", "k", "%s %1$I", 'a"b', "a/b~", "select", *map(str, range(300))]
    columns = ", ".join('"{}" integer DEFAULT {}'.format(name.replace('"', '""'), no) for no, name in enumerate(names))
    tables.execute(f"""CREATE TABLE "t %s" ({columns}, PRIMARY KEY ("%s %1$I", t, k))""")
    tables.execute("""SELECT everwas.track_table('"t %s"', 'odd'); INSERT INTO "t %s" DEFAULT VALUES""")
    row = dict(zip(names, range(400), strict=False))
    (first,) = versions(tables, row, '"t %s"')
    assert first.content == dict(zip(["_id", "__id", *names[2:]], range(400), strict=False))
    tables.execute('UPDATE "t %s" SET "select" = 0')
    one(tables, "revert_entity", first.version_id)
    assert tables.execute("""SELECT * FROM everwas.table_as_of(NULL::"t %s", now())""").fetchall() == [
        tuple(row.values())
    ]


def test_a_column_shows_null_for_what_it_cannot_hold(tables):
    db = tables
    db.execute("""
        CREATE TABLE t (id integer PRIMARY KEY, short text, n text, j text, doc jsonb);
        INSERT INTO t VALUES (1, 'abcd', 'x', '{"a": 1}', '"1"'), (2, 'ab', '7', 'plain', '[1]');
        SELECT everwas.track_table('t')""")
    before = now(db)
    db.execute("""
        ALTER TABLE t ALTER short TYPE varchar(2) USING NULL, ALTER n TYPE integer USING NULL,
            ALTER j TYPE jsonb USING NULL; SELECT everwas.track_table('t')""")
    expected = [(1, None, None, {"a": 1}, "1"), (2, "ab", 7, "plain", [1])]
    assert as_of(db, before, "t") == expected
    db.execute("CREATE DOMAIN code AS text NOT NULL; ALTER TABLE t ADD code code DEFAULT 'new'")
    assert as_of(db, before, "t") == [(*row, None) for row in expected]
    assert (one(db, "track_table", "t"), as_of(db, now(db), "t")) == (2, rows_of(db, "t"))


def test_no_code_of_another_role_runs_as_the_owner(tables):
    role = new_role(tables, "IN ROLE everwas_writer")
    tables.execute(f"""
        GRANT CREATE ON SCHEMA public TO {role}; SET ROLE {role};
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE FUNCTION check_role() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            ASSERT current_user = '{role}'; RETURN true; END $$;
        CREATE FUNCTION unqualified() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN check_role(); END';
        CREATE DOMAIN checked AS text CHECK (unqualified());
        CREATE FUNCTION as_json(mood) RETURNS json RETURN to_json(check_role());
        CREATE FUNCTION as_text(mood) RETURNS text RETURN check_role()::text;
        CREATE CAST (mood AS json) WITH FUNCTION as_json; CREATE CAST (mood AS text) WITH FUNCTION as_text;
        RESET ROLE;
        CREATE TABLE t (m mood, c checked, ms mood[], PRIMARY KEY (m, c)); GRANT ALL ON t TO {role};
        SELECT everwas.track_table('t'); SET ROLE {role};
        INSERT INTO t VALUES ('sad', 'c', '{{sad}}'); UPDATE t SET ms = '{{glad}}'""")
    first, _ = versions(tables, {"m": "sad", "c": "c"}, "t")
    assert one(tables, "revert_entity", first.version_id).content == {"m": "sad", "c": "c", "ms": ["sad"]}
    assert value(tables, "SELECT c FROM everwas.table_as_of(NULL::t, now())") == "c"


def test_no_check_of_a_domain_inside_a_key_runs_as_the_owner(tables):
    tables.execute("""
        CREATE FUNCTION is_callers(v text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            ASSERT v = 'a' OR current_user = 'everwas_reader'; RETURN true; END $$;
        CREATE DOMAIN checked AS text CHECK (public.is_callers(VALUE));
        CREATE TABLE t (k checked[] PRIMARY KEY); INSERT INTO t VALUES ('{a}'); SELECT everwas.track_table('t');
        SET ROLE everwas_reader""")
    found = [value(tables, "SELECT everwas.row_entity('t', %s)", key) is not None for key in ('["a"]', '["b"]')]
    assert found == [True, False]
