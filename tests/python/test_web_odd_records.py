"""The records' pages hold up, whatever the store holds."""

import html
import re
from contextlib import closing
from decimal import Decimal

import httpx2
import pytest

from tests.support.browser import client, serving
from tests.support.cluster import wait_until
from tests.support.data import array_of, field, thing, varied_store

pytestmark = pytest.mark.slow

NAMES = ["", "a/b~c", "items", "%s {}", '"\\', "0"]
TABLE = """
    CREATE TABLE "Odd" (id uuid, at timestamptz, amounts numeric[], doc jsonb, secret text, PRIMARY KEY (id, at));
    INSERT INTO "Odd" VALUES (gen_random_uuid(), now(), '{1.50,NaN}', '{"a": [null]}'),
                             (gen_random_uuid(), 'infinity', NULL, 'null');
    SELECT everwas.track_table('"Odd"', 'odd-table', excluded => '{secret}');
    ALTER TABLE "Odd" DROP doc;
    UPDATE "Odd" SET amounts = '{2}';
    SELECT everwas.untrack_table('"Odd"');

    CREATE TYPE mood AS ENUM ('calm', '<b>');
    CREATE DOMAIN firm AS mood NOT NULL;
    CREATE TYPE pair AS (a integer, b text);
    CREATE TABLE "50% {of}" (k mood, tags text[], doc jsonb, "a/b~c" json, spot point, p pair, bits bit(2), raw bytea,
                            at timestamptz, span tstzrange, f float8, sure firm DEFAULT 'calm',
                            PRIMARY KEY (k, tags, doc, at));
    INSERT INTO "50% {of}" VALUES
        ('calm', '{a,"b c"}', '{"a": 1.0}', '[1]', '(1,2)', '(1,x)', '01', 'x', now(), '[2026-01-01,)', 'NaN'),
        ('<b>', '{}', '"s"', 'null', NULL, '(,)', NULL, NULL, 'infinity', 'empty', 1e-30);
    CREATE TABLE tree (id numeric PRIMARY KEY, parent numeric REFERENCES tree, k mood, tags text[], doc jsonb,
                       at timestamptz, FOREIGN KEY (k, tags, doc, at) REFERENCES "50% {of}") PARTITION BY HASH (id);
    CREATE TABLE branch PARTITION OF tree FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    SELECT everwas.track_table('"50% {of}"', 'odd-types'), everwas.track_table('tree');
    INSERT INTO tree SELECT row_number() OVER (), 1, k, tags, doc, at FROM "50% {of}";
    UPDATE tree SET parent = NULL WHERE id = 1"""


def odd_store(store, db):
    varied_store(store)
    store.define_type("empty", {})
    empty = store.create_entity("empty", {})
    inner = field("object", fields={name: field("string") for name in NAMES})
    fields = {name: field("json") for name in NAMES} | {"inner": inner, "links": array_of("reference")}
    store.define_type("odd", fields | {"owner": field("reference"), "was": field("integer")})
    store.define_index("odd", ["/owner", "/inner/a~1b~0c"], is_unique=True)
    values = [Decimal("1e5000"), [[], {}, [None]], [{"a": 1}, {"b": {}}], "", True, Decimal("1e-9")]
    content = dict(zip(NAMES, values, strict=True)) | {"owner": empty.version_id, "links": [empty.version_id, None]}
    odd = store.create_entity("odd", content | {"inner": dict.fromkeys(NAMES, " "), "was": 1})
    store.define_type("odd", fields | {"owner": field("reference"), "was": field("string", format="date-time")})
    store.update_entity(odd.version_id, dict(zip(NAMES, values[::-1], strict=True)) | {"owner": odd.version_id})
    db.execute(TABLE)


def test_every_link_leads_somewhere(dsn, store, db):
    odd_store(store, db)
    with serving(dsn) as address, closing(client(address)) as web:
        waiting, seen = ["/types", "/changes", "/types/odd?field=&test=contains&value=1"], set()
        for name in ("odd", "odd-types", "tree"):
            pointers = set(re.findall(r'<option value="(/.*?)"', web.get(f"/types/{name}").text))
            waiting += [str(httpx2.URL(f"/types/{name}/commonest", params={"by": html.unescape(p)})) for p in pointers]
        while waiting:
            if (path := waiting.pop()) in seen:
                continue
            seen.add(path)
            answer = web.get(path)
            assert answer.status_code == 200, (path, answer.text[-400:])
            # A value that was counted must find its records.
            assert not ("by=" in path and "Nothing found" in answer.text), path
            # The links of a table that is sorted or filtered would never end.
            if "?" not in path or "/commonest" in path or re.search(r"/row\?key=[^&]*$", path):
                waiting += map(html.unescape, re.findall(r'href="(/(?:types|entities|changes).*?)"', answer.text))
    assert len(seen) > 100


def test_large_changes_make_small_pages(dsn, store):
    def content(word):
        return {"name": f"<{word}> " * 10**5, "any": [{"n": n, word: [f"<{n}"] * 9} for n in range(10_000)]}

    version = store.update_entity(thing(store, **content("old")).version_id, content("new"))
    with serving(dsn) as address, closing(client(address)) as web:
        for path in ("/changes", "/types/things", f"/entities/{version.entity_id}"):
            answer = web.get(path)
            assert answer.status_code == 200 and len(answer.content) < 300_000, path


def test_a_download_that_is_given_up_leaves_no_transaction_open(dsn, store, db):
    store.define_type("notes", {"text": field("string")})
    db.execute("""
        SELECT everwas.create_entity('notes', jsonb_build_object('text', repeat('x', 20000)))
        FROM generate_series(1, 1500)""")
    open_ones = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'FETCH%'"
    with serving(dsn) as address, closing(client(address)) as web:
        with web.stream("GET", "/types/notes/csv"):
            assert db.execute(open_ones).fetchone() == (1,)
        wait_until(lambda: db.execute(open_ones).fetchone() == (0,), "the download's end")
        assert web.get("/types/notes/csv").text.count("\n") == 1501


@pytest.mark.parametrize("column", ["local", "days", "moments"])
def test_a_tracked_tables_times_compare_as_times(dsn, tables, column):
    tables.execute("""
        CREATE TABLE t (id text PRIMARY KEY, local timestamp(0), days date[], moments timestamptz[]);
        INSERT INTO t SELECT 'row-' || n, at, ARRAY[at::date], ARRAY[at AT TIME ZONE 'Asia/Tokyo']
        FROM unnest('{2026-03-01 00:00, 2026-03-31 22:00, 2026-04-01 00:00}'::timestamp[]) WITH ORDINALITY r (at, n);
        SELECT everwas.track_table('t')""")
    with serving(dsn, "--time-zone", "Asia/Tokyo") as address, closing(client(address)) as web:
        for test, value, rows in [("at most", "2026-03", "12"), ("above", "2026-03", "3"), ("is", "2026-03-31", "2")]:
            page = web.get("/types/t", params={"field": f"/{column}", "test": test, "value": value}).text
            assert set(re.findall(r"row-(\d)", page)) == set(rows)
