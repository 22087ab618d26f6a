"""Undoing a transaction in a real browser, and what the page says after erasure."""

import pytest

from tests.support.browser import client, followed, opened, serving, texts, visit
from tests.support.cluster import value
from tests.support.web_shop import job, web_shop


@pytest.fixture
def page(dsn, tables, browser):
    web_shop(tables)
    with serving(dsn, "--edit") as address:
        yield opened(browser, address)


def previewed(page, name):
    return followed(visit(page, f"/changes?context=job:{name}"), "text=Undo…")


def test_a_transaction_is_undone_after_a_preview_unless_that_has_gone_stale(page, tables):
    state = "SELECT format('%s %s', total, (SELECT count(*) FROM lines)) FROM orders WHERE id = 1"
    assert sorted(texts(previewed(page, "tidy"), ".reverted li")) == ["lines › 1 · 2", "orders › 1", "orders › 39"]
    assert (value(tables, state), texts(page, "del")) == ("1200 2", ["999.50"])

    tables.execute("UPDATE orders SET total = 7 WHERE id = 1")
    assert "changed since the preview" in followed(page, ".post button").inner_text("[role=alert]")
    assert value(tables, state) == "7 2"

    assert texts(previewed(page, "tidy"), ".left li") == ["orders › 1"] and "total" in page.inner_text(".note")
    followed(page, ".post button")
    assert sorted(texts(page, ".transaction li > p:first-child")) == ["Inserted lines › 1 · 2", "Inserted orders › 39"]
    assert value(tables, state) == "7 3"


def test_the_preview_asks_for_what_the_history_lacks(page, tables):
    tables.execute("UPDATE customers SET password = 'p'; ALTER TABLE customers ALTER password SET NOT NULL")
    job(tables, '{"job": "drop"}', "DELETE FROM customers WHERE id = 3")
    assert "password" in previewed(page, "drop").inner_text("[role=alert]")
    page.fill("[name=fill]", '{"customers": {"password": "!"}}')
    followed(followed(page, "button"), ".post button")
    assert value(tables, "SELECT password FROM customers WHERE id = 3") == "!"


def test_a_long_transaction_can_be_skipped(page, tables):
    tables.execute("INSERT INTO lines SELECT 3, n FROM generate_series(1, 500) n")
    followed(visit(page, "/changes"), "text=Skip to before this transaction")
    assert texts(page, ".transaction li > p:first-child")[0] == "Changed customers › 3"


def test_without_edit_nothing_can_be_undone(dsn, store, tables):
    web_shop(tables)
    [change] = store.table_changes(context_containing={"actor": 42}, column_name="city")
    with serving(dsn) as address:
        web, path = client(address), f"/changes/undo?transaction={change.transaction_id}"
        answers = [web.get(path), web.post(path, headers={"Origin": address.partition("/?")[0]})]
    assert [answer.status_code for answer in answers] == [403, 403]


def test_a_redaction_names_its_columns_and_an_erased_row_its_end(page, store, tables):
    tables.execute("DELETE FROM customers WHERE id = 3")
    row_id = store.row_entity("customers", 3)
    store.redact(row_id, {"city": "erased"})
    story = visit(page, f"/entities/{row_id}").inner_text(".history")
    assert "columns: city" in story and "masked or redacted: city, password" in story and "@home" not in story

    store.delete_entity(row_id)
    assert page.goto(f"/entities/{row_id}").status in (404, 410)
    assert texts(visit(page, "/changes"), ".transaction li > p:first-child")[0] == "Erased a row of customers"
