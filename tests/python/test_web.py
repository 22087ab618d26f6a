"""The web page, in a real browser, on data that is full of markup."""

import re
from datetime import date, timedelta

import httpx2
import pytest

from everwas.activity.made_up import record_days
from tests.support.activitywatch import bucket, event, export
from tests.support.browser import client, opened, serving, settled, visit
from tests.support.cluster import connect
from tests.support.concurrency import waiting
from tests.support.data import field, keyed_store, thing

MARKUP = "</title></svg><img src=x onerror=alert(1)><script>alert(2)</script> \"'&{{7*7}}"


@pytest.fixture
def address(dsn):
    with serving(dsn) as printed:
        yield printed


@pytest.fixture
def week(store, load):
    record_days(store, [date(2026, 2, 21) + timedelta(days) for days in range(7)], "laptop")
    load(export(bucket([event(0, 9000, app=MARKUP, title=MARKUP, url="javascript:alert(3)")], host=MARKUP)))


def test_markup_stays_text_on_every_view_and_nothing_leaves_the_machine(store, week, browser, address):
    store.add_category(MARKUP, "onerror")
    store.define_type("odd", {MARKUP: field("string", enum=[MARKUP, "x"])}, description=MARKUP)
    with store.context(why=MARKUP):
        odd = store.update_entity(store.create_entity("odd", {MARKUP: "x"}).version_id, {MARKUP: MARKUP})
    page, troubles = opened(browser, address, viewport={"width": 375, "height": 700}), []
    page.on("console", lambda message: troubles.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith(address.partition("?")[0]) or troubles.append(request.url)
    )
    periods = [f"/activity?period={name}" for name in ("2026-03-01", "2026-W09", "2026-03", "2026")]
    for path in [*periods, "/search?q=onerror", "/types", "/types/odd", "/changes", f"/entities/{odd.entity_id}"]:
        assert "<img src=x onerror" in visit(page, path).inner_text("main"), path
        assert page.locator("main :is(img, script, [href^=javascript], [role=alert])").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
    assert troubles == []


def test_records(store, browser, address):
    page = opened(browser, address)
    assert " import http" in page.inner_text("main") and " track TABLE" in page.inner_text("main")
    site, tools = keyed_store(store)
    gone = thing(store, name="x")
    store.delete_entity(gone.entity_id)

    assert "tools\t3\t\t4" in " ".join(visit(page, "/").inner_text("table").split("\n"))
    assert all(
        text in visit(page, "/types/tools").inner_text("main")
        for text in ['onDelete: "restrict"', "Unique index: /serial"]
    )

    shown = visit(page, f"/entities/{tools[0].entity_id}").inner_text("main")
    assert "actor: u17" in shown and page.inner_text(".history li:first-child ins").startswith("2026-03-01")
    assert "earlier version" in visit(page, f"/entities/{tools[0].version_id}").inner_text("main")
    assert "tools, in site" in visit(page, f"/entities/{site.entity_id}").inner_text("section:has-text('Referred')")
    store.update_entity(site.version_id, {"code": "B"})
    assert visit(page, f"/entities/{site.entity_id}?at={site.recorded_at:%Y-%m-%dT%H:%M:%S.%f}").inner_text("dd") == "A"
    assert "was deleted" in visit(page, f"/entities/{gone.version_id}").inner_text("h1")


def test_only_the_keys_holder_is_answered_and_only_at_its_own_host(address):
    base, known = address.partition("/?")[0], client(address)
    assert base.startswith("http://127.0.0.1:")
    for path in ("/types", "/types?key=wrong", "/types?key=é", "/static/page.css"):
        assert httpx2.get(base + path, trust_env=False).status_code == 403
    assert known.get("/types", headers={"Host": "other.example"}).status_code == 421
    assert known.post("/types", headers={"Origin": base}).status_code == 405
    assert "default-src 'none'" in known.get("/types").headers["content-security-policy"]
    let_in = known.get(address.replace("/?", "//other.example/?"))
    assert (let_in.headers["location"], "HttpOnly" in let_in.headers["set-cookie"]) == ("/other.example/", True)


def test_a_bad_address_gets_a_plain_page(store, week, address):
    known, entity = client(address), thing(store).entity_id
    for path in [
        *(f"/activity{panel}?period={name}" for panel in ("", "/chart") for name in ("soon", "0001", "2026-13")),
        *(
            "/nowhere",
            "/entities/x",
            f"/entities/{store.new_id()}",
            f"/entities/{entity}?at=x",
            f"/entities/{entity}?skip=x",
        ),
        *(
            "/types/none",
            "/types/%00",
            "/types/things?sort=x",
            "/types/things?page=x",
            "/types/things?page=" + "9" * 30,
            "/types/things?show=x",
            "/types/things?value=%00",
            "/types/things/csv?sort=x",
            "/types/things/count?test=x&value=x",
            "/changes?type=none",
            "/types/things?field=none&value=x",
        ),
        *("/changes?after=x", "/search?q=%00", "/activity/x", "/activity/top?by=x", "/activity.csv?bucket=x"),
    ]:
        answer = known.get(path)
        assert answer.status_code in (400, 404, 422) and 'role="alert"' in answer.text, path


def test_no_view_of_large_content_is_large(store, load, address):
    version = thing(store, name="<" * 10**6, any={f"{n}": '"' * 500 for n in range(2000)})
    load(export(bucket([event(n / 10, 5, app="<" * 99, title=f"{n}" + '"' * 999) for n in range(3000)])))
    known = client(address)
    for path in [
        f"/entities/{version.entity_id}",
        "/types/things",
        "/changes",
        "/search?q=1",
        "/activity/timeline?period=2026-03-01",
    ]:
        answer = known.get(path)
        assert answer.status_code == 200 and len(answer.content) < 10**6, path


def test_a_slow_panel_holds_up_no_other_and_is_given_up(dsn, store, browser):
    thing(store)
    with serving(dsn, "--timeout", "2") as address, connect(dsn) as other, other.transaction():
        page = opened(browser, address)
        other.execute("LOCK everwas.version_tombstones")
        page.goto("/types")
        waiting(dsn)
        assert "things" in page.inner_text(".entries")
        assert "took too long" in settled(page).inner_text("[data-panel]")


def test_a_stopped_database_gets_a_plain_page_until_it_is_back(own_cluster):
    dsn = own_cluster.installed()
    with serving(dsn) as address:
        known = client(address)
        assert known.get("/types").status_code == 200
        own_cluster.server.stop()
        assert re.search("does not answer.*everwas --db .* server start", known.get("/types").text)
        own_cluster.server.start()
        assert known.get("/types").status_code == 200


def test_a_view_cannot_write(dsn, store, db, address):
    db.execute("""
        CREATE TABLE public.written ();
        CREATE OR REPLACE FUNCTION everwas.stats() RETURNS jsonb LANGUAGE sql
        AS 'INSERT INTO public.written DEFAULT VALUES RETURNING NULL::jsonb'""")
    assert 'role="alert"' in client(address).get("/sizes").text
    assert db.execute("SELECT FROM written").rowcount == 0


def test_archived_and_redacted_entities_have_their_pages(store, address):
    person = thing(store, name="secret")
    holder = thing(store, link=person.version_id)
    ended = store.archive_entity(person.entity_id)
    with store.context(reason=MARKUP):
        store.redact(person.entity_id, {"name": MARKUP})
    said = {
        f"/entities/{person.entity_id}": "This version archived the entity",
        f"/entities/{person.entity_id}?at=2999": "were redacted",
        f"/entities/{person.version_id}": "This is an earlier version",
        f"/entities/{holder.entity_id}": "archived",
        "/changes": "Redacted",
        "/types": "things",
        "/types/things": str(holder.entity_id),
    }
    web = client(address)
    for path, words in said.items():
        page = web.get(path)
        assert (page.status_code, words in page.text) == (200, True), path
        assert ("secret" in page.text, "<img src=x" in page.text) == (False, False), path
    store.update_entity(ended.version_id, {"name": "back"})
    assert "Brought back" in web.get(f"/entities/{person.entity_id}").text
