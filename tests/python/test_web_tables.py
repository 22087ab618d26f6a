"""A type's records as a table, in a real browser: finding, counting, paging and downloading them."""

import pytest
from psycopg.conninfo import make_conninfo

import everwas
from tests.support.browser import chromium, column, downloaded, followed, opened, serving, settled, table, visit
from tests.support.data import field
from tests.support.shop import NOTE, ORDER_FIELDS, shop

pytestmark = pytest.mark.slow

PARTS = 1130


@pytest.fixture(scope="module")
def filled(cluster, template):
    """One store for all these tests, since they only read. The page has only a reader's rights."""
    dsn = cluster.database(f"TEMPLATE {template}")
    with everwas.connect(dsn) as store:
        made = shop(store)
        store.define_type("parts", {"serial": field("string"), "size": field("integer"), "@old": field("string")})
        store.define_index("parts", ["/serial"], is_unique=True)
        parts = [{"serial": f"n{n:04}", "size": n % 100, "@old": "x"} for n in range(PARTS + 1)]
        store.archive_entity(store.put_entities("parts", ["/serial"], parts)[-1].entity_id)
        store.define_type("parts", {"serial": field("string"), "size": field("integer")})
        store.archive_entity(made.globex.entity_id)
        store.redact(made.globex.entity_id, {"email": "erased"})
        store.define_type("visits", {"city": field("string"), "comment": field("string")})
        for city in ["Oslo", None, "oslo", "Oslo", "Bergen"]:
            store.create_entity("visits", {"city": city, "comment": NOTE})
    made.dsn = dsn
    yield made
    cluster.drop(dsn)


@pytest.fixture(scope="module")
def page(filled):
    with serving(make_conninfo(filled.dsn, options="-c role=everwas_reader")) as address, chromium() as browser:
        yield opened(browser, address)


def test_keys_come_first_every_field_can_be_filtered_and_references_have_names(page):
    visit(page, "/types/orders")
    headings = page.locator(".entities th").all_inner_texts()
    assert (headings[0], set(headings)) == ("order_reference", {*ORDER_FIELDS, "Saved"})
    offered = page.locator("[name=field] option").all_inner_texts()
    assert set(offered) == {"Any field", *ORDER_FIELDS, "lines › sku", "lines › quantity"}
    assert column(page, headings.index("customer") + 1) == [*["C1 · Acme Tools"] * 2, "C2 · Globex archived"]
    assert column(page, headings.index("total") + 1) == ["129.90", "1990", "-5"]
    assert column(page, headings.index("Saved") + 1)[0].endswith(" UTC")
    assert page.locator(f".entities td:nth-child({headings.index('token') + 1}) a").count() == 0


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (("/customer", "is", "acme tools"), "A-1 A-2"),
        (("/customer", "is", "Acme"), "A-1 A-2"),
        (("/customer", "is", "C1 · Acme Tools"), "A-1 A-2"),
        (("/customer", "contains", "glob"), "G-3"),
        (("/customer", "is not", "c1"), "G-3"),
        (("/customer", "is", "nobody"), ""),
        (("/payer", "is", "C1"), "G-3"),
        (("", "contains", "acme"), "A-1 A-2 G-3"),
        (("", "contains", "door code"), "A-1"),
        (("", "is", "1990"), "A-2"),
        (("/total", "contains", "99"), "A-2"),
        (("/total", "contains", ".90"), "A-1"),
        (("/total", "is", " 129.9 "), "A-1"),
        (("/total", "at most", "129.9"), "A-1 G-3"),
        (("/total", "above", "129.9"), "A-2"),
        (("/city", "is", "null"), "A-2"),
        (("/paid", "is", "null"), "G-3"),
        (("/tags", "is empty", ""), "G-3"),
        (("/extra", "is not empty", ""), "A-2"),
        (("/tags", "is", "loan"), "A-1"),
        (("/tags", "lacks", "RUSH"), "A-2 G-3"),
        (("/extra", "is", "7"), "A-2"),
        (("/lines/quantity", "at least", "8"), "A-1"),
        (("/city", "is", " ålesund\u00a0nord "), "A-1"),
        (("/city", "contains", "=1+"), "G-3"),
        (("/city", "contains", "\".*\\'%s{}"), ""),
        (("order_reference", "is", "A-2"), "A-2"),
        (("/order_reference", "is", "a-2 "), "A-2"),
        (("/paid", "is", "False"), "A-2"),
        (("/due", "is", "2026-03"), "A-1"),
        (("/due", "above", "2026-03"), "A-2"),
        (("/placed", "is", "2026-02-28"), "A-1"),
        (("/placed", "is", "2026-03-01 00"), "A-2"),
        (("/placed", "above", "2026-02-28 22:30"), "A-2"),
        (("/order_reference", "is exactly", "A-2"), "A-2"),
        (("/order_reference", "is exactly", "a-2"), ""),
        (("/placed", "at least", "2026-03-01 00:30"), "A-2"),
    ],
)
def test_a_condition_finds_and_counts_its_matches(page, condition, expected):
    visit(page, table("orders", condition))
    assert " ".join(column(page)) == expected
    assert page.inner_text(".count").split()[0] == str(len(expected.split()))


def test_any_id_of_a_target_finds_its_referrers_whichever_version_they_name(page, filled):
    for any_id in (filled.acme.entity_id, filled.acme.version_id, str(filled.old_acme.version_id).upper()):
        assert column(visit(page, table("orders", ("/customer", "is", any_id)))) == ["A-1", "A-2"]


def test_conditions_add_up_and_a_mistake_keeps_the_form(page):
    visit(page, "/types/parts")
    for name, test, value in [("size", "at least", "10"), ("size", "below", "12"), ("serial", "contains", "N01")]:
        page.select_option(".conditions p:last-child [name=field]", label=name)
        page.select_option(".conditions p:last-child [name=test]", test)
        page.fill(".conditions p:last-child [name=value]", value)
        followed(page, "button")
    assert column(page) == ["n0110", "n0111"]
    assert followed(page, ".conditions p:nth-child(3) a").inner_text(".count") == "24 records"
    page.fill(".conditions p:first-child [name=value]", "ten")
    assert "size holds numbers" in followed(page, "button").inner_text("[role=alert]")
    assert [each.input_value() for each in page.locator("[name=value]").all()] == ["ten", "12", ""]


def test_values_are_counted_and_lead_to_their_records(page):
    for by, counted, records in [
        ("customer", ["C1 · Acme Tools 2", "C2 · Globex 1"], ["A-1", "A-2"]),
        ("tags", ["loan 1", "loans 1", "rush 1", "empty 1"], ["A-1"]),
        ("city", ["=1+1 1", "Ålesund Nord 1", "empty 1"], ["G-3"]),
    ]:
        visit(page, "/types/orders").select_option("[name=by]", label=f"Count by {by}")
        assert sorted(followed(page, "button").locator(".commonest li").all_inner_texts()) == sorted(counted)
        assert column(followed(page, ".commonest a")) == records


def test_pages_lead_forth_and_back(page):
    assert visit(page, "/types/parts").inner_text(".count") == "1,130 records, and 1 archived"
    for _ in range(2):
        followed(page, "th a:text('serial')")
    assert column(followed(page, "text=Next page"))[0] == "n1079"
    assert column(followed(page, "text=Previous page"))[0] == "n1129"
    for more in ({"sort": "serial"}, {"sort": "size"}, {}):
        visit(page, table("parts", page=23, **more))
        assert (len(column(page)), page.locator("[rel=next]").count()) == (30, 0)
        assert "1,101 to 1,130" in page.inner_text(".pager")


def test_the_download_has_all_rows_as_filtered_and_sorted(page):
    rows = downloaded(visit(page, table("parts", ("/size", "is not", "0"), sort="serial", descending=1, page=2)))
    assert [row["serial"] for row in rows] == [f"n{n:04}" for n in reversed(range(PARTS)) if n % 100]
    assert list(rows[0]) == ["serial", "size", "'@old", "(entity id)", "(saved at)", "(archived)"]


def test_the_download_has_names_and_exact_numbers_and_no_formula(page, filled):
    first, _, third = downloaded(visit(page, "/types/orders"))
    assert (first["customer"], first["customer (id)"]) == ("C1 · Acme Tools", str(filled.old_acme.version_id))
    assert (first["total"], first["note"], first["tags"]) == ("129.90", filled.first["note"], '["loan","rush"]')
    assert (third["total"], third["city"], third["paid"]) == ("-5", "'=1+1", "")


def test_archived_and_redacted_records_are_marked(page):
    assert column(visit(page, "/types/customers")) == ["C1"]
    assert column(followed(page, ".count a")) == ["C2 archived redacted"]
    assert followed(page, ".choice a:text-is('All')").inner_text(".count") == "2 records"


def test_a_count_is_that_of_its_link(page):
    counted = visit(page, table("visits", by="/city")).locator(".commonest li").all_inner_texts()
    assert sorted(counted) == ["Bergen 1", "Oslo 2", "empty 1", "oslo 1"]
    for no, each in enumerate(counted, 1):
        followed(visit(page, table("visits", by="/city")), f".commonest li:nth-child({no}) a")
        assert page.inner_text(".count").split()[0] == each.split()[1]


def test_blanks_come_last_in_both_directions_and_a_comment_is_no_name(page):
    for more in ({}, {"descending": 1}):
        cities = [row["city"] for row in downloaded(visit(page, table("visits", sort="city", **more)))]
        assert cities[-1] == "" and (cities[0] == "Bergen") == (not more)
        assert column(page)[:4] == cities[:4]
    assert followed(page, ".entities td a").inner_text("h1 bdi") == cities[0]


def test_a_bookmark_with_an_unknown_field_has_a_way_back(page):
    assert "cannot be sorted by town" in visit(page, table("visits", sort="town")).inner_text("[role=alert]")
    assert len(column(followed(page, "[role=alert] a"))) == 5


def test_the_rows_do_not_wait_for_their_count(page):
    held = []
    with page.expect_request("**/count"):
        page.route("**/count", lambda route: held.append(route), times=1)
        page.goto("/types/parts")
    assert (len(column(page)), page.inner_text(".count")) == (50, "Counting…")
    held[0].continue_()
    assert settled(page).inner_text(".count").startswith("1,130")
