"""Tracked tables in a real browser: their rows, their foreign keys and their changes."""

import json
from urllib.parse import urlencode

import pytest
from psycopg.conninfo import make_conninfo

from tests.support.browser import column, downloaded, followed, opened, serving, table, texts, visit
from tests.support.cluster import connect
from tests.support.web_shop import MARKUP, web_shop

HEADINGS = ".transaction li > p:first-child"


@pytest.fixture(scope="module")
def shop(cluster, template):
    """One store for all these tests, since they only read."""
    dsn = cluster.database(f"TEMPLATE {template}")
    with connect(dsn) as db:
        made = web_shop(db)
    made.dsn = dsn
    yield made
    cluster.drop(dsn)


@pytest.fixture(scope="module")
def page(shop, browser):
    """It has a reader's rights, and may read every table but one."""
    with serving(make_conninfo(shop.dsn, options="-c role=everwas_reader"), "--time-zone", "Asia/Kolkata") as address:
        yield opened(browser, address)


def row(name, key, **more):
    return f"/types/{name}/row?{urlencode({'key': json.dumps({'id': key}), **more})}"


def changes(**filters):
    return f"/changes?{urlencode(filters)}"


def test_a_table_is_shown_as_postgresql_has_it(page):
    assert "Tracks the table public.orders, by id" in visit(page, "/").inner_text(".tables")
    followed(page, ".tables a:text-is('orders')")
    assert texts(page, ".entities th")[:4] == ["id", "comment", "customer_id", "total"]
    assert page.inner_text(".count") == "38 rows"
    assert column(page, 3)[:3] == ["1 · Acme", "1 · Acme", f"2 · {MARKUP}"]
    assert column(page, 9)[2] == "2026-03-01 17:31:00 +05:30"
    for rule in ("CHECK (total <> 0", "REFERENCES customers(id)", "INDEX USING btree (placed)", "PRIMARY KEY (id)"):
        assert rule in page.inner_text(".rules")
    assert followed(page, ".entities td a").inner_text("h1 bdi") == "1"
    assert "text NOT NULL" in visit(page, "/types/customers").inner_text(".columns")


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (("total", "at least", "1000"), "1 2"),
        (("id", "below", "2.5"), "1 2"),
        (("size", "above", "small"), "1 3"),
        (("fee", "at least", "20"), "2 3"),
        (("wait", "above", "3 days"), "1 3"),
        (("opens", "at most", "9:00"), "1"),
        (("placed", "is", "2026-03-01 17:30"), "1 2"),
        (("placed", "above", "2026-03-01 17:30"), "3"),
        (("placed", "contains", "17:31"), "3"),
        (("", "contains", "LONG  comment"), "1"),
        (("total", "is not empty", ""), "1 2 3"),
    ],
)
def test_a_condition_compares_by_the_columns_type(page, condition, expected):
    assert " ".join(column(visit(page, table("orders", condition)))) == expected
    assert page.inner_text(".count").split()[0] == str(len(expected.split()))


def test_a_value_that_a_column_cannot_have_gets_a_message(page):
    for condition, said in [
        (("total", "at least", "1,000"), "total holds numbers"),
        (("total", "is", "abc"), "total holds numbers"),
        (("size", "is", "huge"), '"huge"'),
        (("gone", "is", "x"), "no field gone"),
    ]:
        assert said in visit(page, table("orders", condition)).inner_text("[role=alert]")
    assert len(column(followed(page, "text=Remove"))) == 38


def test_columns_sort_by_their_types_with_blanks_last(page):
    for name, expected in [("size", "231"), ("fee", "132"), ("wait", "213"), ("placed", "213")]:
        assert "".join(column(visit(page, table("orders", sort=name)))[:3]) == expected
        assert "".join(column(visit(page, table("orders", sort=name, descending=1)))[:3]) == expected[::-1]


def test_a_bookmark_follows_a_renamed_column_and_a_count_is_that_of_its_link(page, shop):
    assert column(visit(page, table("customers", ("/town", "is", "oslo"), sort="/_id", descending=1))) == ["2", "1"]
    assert texts(visit(page, table("customers", by="town", at=shop.before)), ".commonest li") == ["Oslo 2", "oslo 1"]
    assert column(followed(page, ".commonest a")) == ["1", "3"]


def test_foreign_keys_lead_both_ways_now_and_as_of_a_time(page):
    referrers = visit(page, row("customers", 1)).inner_text(".referrers")
    assert all(each in referrers for each in ("37 in orders", "1 in public.notes", "may not read this table"))
    assert followed(page, "text=37 in orders").inner_text(".count") == "37 rows"
    assert texts(followed(page, ".entities td a"), ".references bdi") == ["1 · Acme"]
    assert texts(page, ".referrers bdi") == ["1 · 1"]

    followed(page, ".transaction:last-child time a")
    assert "999.50" in page.inner_text(".content") and texts(page, ".referrers bdi") == ["1 · 1", "1 · 2"]
    assert followed(followed(page, ".references bdi"), "text=38 in orders").inner_text(".count") == "38 rows"


def test_a_deleted_row_keeps_its_page(page):
    assert texts(followed(visit(page, "/types/orders"), "text=Deleted rows"), HEADINGS) == ["Deleted orders › 39"]
    followed(page, ".transaction li bdi")
    assert "deleted from its table" in page.inner_text(".note") and texts(page, ".references bdi") == ["1 · Acme"]


def test_a_role_that_may_not_read_a_table_is_told_so(page):
    assert "may not read the table public.salaries" in visit(page, "/types/salaries").inner_text("[role=alert]")


def test_secrets_stay_out_and_markup_stays_text(page):
    for path in ("/types/customers", row("customers", 1), row("customers", 2), changes(type="customers")):
        assert "hunter2" not in visit(page, path).content() and page.locator("main img").count() == 0
    assert "masked or redacted: password" in page.inner_text(".changes") and MARKUP in page.inner_text(".changes")
    assert column(visit(page, table("customers", ("", "contains", "hunter")))) == []
    rows = downloaded(visit(page, table("customers", sort="id", descending=1)))
    assert (len(rows), rows[0]) == (3, {"id": "3", "name": "'=1+1", "city": "'@home"})


def test_an_order_and_its_lines_read_as_one_story(page):
    assert texts(visit(page, row("orders", 1)), HEADINGS) == ["Changed orders › 1", "Inserted orders › 1"]
    assert texts(followed(page, "text=Include its children"), HEADINGS) == [
        *("Changed orders › 1", "Deleted lines › 1 · 2"),
        *("Inserted orders › 1", "Inserted lines › 1 · 1", "Inserted lines › 1 · 2"),
    ]
    assert page.locator(".transaction").count() == 2


def test_changes_are_grouped_filtered_and_linked(page, shop):
    tidying = ["Changed orders › 1", "Deleted lines › 1 · 2", "Deleted orders › 39"]
    assert texts(visit(page, "/changes").locator(".transaction").nth(1), "li > p:first-child") == tidying
    assert page.locator("text=Undo").count() == 0
    assert texts(followed(page, "a.tag:has-text('tidy')"), HEADINGS) == tidying
    assert texts(followed(page, "a:text-is('Transaction')"), HEADINGS) == tidying
    assert (texts(page, "del"), texts(page, "ins")) == (["999.50"], ["1200"])
    for filters, expected in [
        ({"actor": "u17"}, tidying),
        ({"actor": "42"}, ["Changed customers › 3"]),
        ({"context": "job: tidy", "type": "lines"}, tidying[1:2]),
        ({"from": shop.before, "to": shop.between}, tidying),
        ({"from": shop.before, "type": "customers", "column": "city"}, ["Changed customers › 3"]),
    ]:
        assert texts(visit(page, changes(**filters)), HEADINGS) == expected, filters
    for filters in ({"from": "soon"}, {"context": "{"}, {"transaction": "x"}, {"type": "orders", "column": "nope"}):
        assert visit(page, changes(**filters)).locator("[role=alert]").count() == 1, filters


def test_changes_download_as_they_are_filtered(page):
    visit(page, "/changes").fill("[name=actor]", "42")
    lines = downloaded(followed(page, "button"))
    assert [(line["table"], line["key"], line["column"], line["before"], line["after"]) for line in lines] == [
        ("customers", '{"id":3}', "city", "Oslo", "'@home"),
        ("customers", '{"id":3}', "password", "***", "***"),
    ]


def test_no_view_is_wider_than_a_telephone(page):
    page.set_viewport_size({"width": 375, "height": 700})
    for path in ("/types/orders", row("orders", 1, children=1), "/changes"):
        assert visit(page, path).evaluate("document.documentElement.scrollWidth") <= 375, path
