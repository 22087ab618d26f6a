"""`everwas serve --edit`: the forms in a real browser, and who may send them."""

import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest

from tests.support.activitywatch import bucket, event, export
from tests.support.browser import client, followed, opened, ranking, serving, visit
from tests.support.cluster import value, wait_until
from tests.support.data import ALWAYS, at, json_lines, thing

pytestmark = pytest.mark.slow

HOUR = 3600
WRITES = [
    "/activity/rule?name=Work&pattern=a",
    "/activity/assignment?period=2026-03-01&from=12:00&to=13:00&name=Work",
    "/activity/rule/undo?added=x",
    "/activity/assignment/undo?id=x",
]


@pytest.fixture
def address(dsn):
    with serving(dsn, "--edit") as printed:
        yield printed


def hours(store):
    return {row.key: row.covered.total_seconds() / HOUR for row in store.activity_report(*ALWAYS, "category")}


def previewed(page, **fields):
    for name, text in fields.items():
        page.fill(f"[name={name}]", text)
    return followed(page, "text=Show what would move").locator(".moves li").all_inner_texts()


def categorising(page, name):
    return followed(page, f".suggestions li:has(a:text-is('{name}')) .sort")


def test_a_rule_from_a_row_moves_only_that_row_and_says_so_first(dsn, store, load, browser, address):
    sites = ["x.com", "netflix.com", "dropbox.com", "code.org", "news.org"]
    windows = [event(60 * n, HOUR, app="firefox.exe", title="", url=f"https://{s}/") for n, s in enumerate(sites)]
    load(export(bucket(windows)))
    store.add_category("Code", "code.org")
    store.add_category("News", "news.org", priority=-5)
    page = opened(browser, address)

    assert previewed(categorising(page, "x.com"), name="Social ") == ["1:00 from Uncategorised to Social"]
    assert hours(store) == {None: 3, "Code": 1, "News": 1}
    assert ranking(followed(page, "text=Save the rule"), "Categories")["Social"] == "1:00"

    categorising(page, "firefox.exe").check("[name=competes]")
    assert previewed(page, name="Work//Web") == [] and "no empty part" in page.inner_text("[role=alert]")
    assert previewed(page, name="Work/Web") == [
        f"{time} from {name} to Work/Web"
        for time, name in [("2:00", "Uncategorised"), ("1:00", "Code"), ("1:00", "News"), ("1:00", "Social")]
    ]
    page.uncheck("[name=competes]")
    assert not page.is_visible("text=Save the rule")
    assert previewed(page) == ["2:00 from Uncategorised to Work/Web"]
    followed(page, "text=Save the rule")
    assert hours(store) == {"Work/Web": 2, "Code": 1, "News": 1, "Social": 1}

    assert not followed(page, "button:text('Undo')").is_visible("[role=status]")
    assert [rule["name"] for rule in json_lines(dsn, "category", "list")] == ["Code", "News", "Social"]


def test_any_text_can_be_categorised(store, load, browser, address):
    titles = [
        "two  spaces ",
        "no\xa0break",
        "-a\r\nb\tc",
        "C++ (a|b) [$1] \\ {2}",
        "<img src=x>\"'&",
        "e\u0301 İ😀",
        "l" * 900,
    ]
    decoys = ["two spaces", "no break", "C"]
    load(
        export(bucket([event(60 * n, HOUR - 10 - n, app="a", title=title) for n, title in enumerate(titles + decoys)]))
    )
    page = opened(browser, address)
    for n in range(len(titles)):
        visit(page, "/activity/list?period=2026-W09&category=&by=title")
        assert previewed(followed(page, ".sort >> nth=0"), name=f"No {n}") == [f"1:00 from Uncategorised to No {n}"]
        with page.expect_navigation():
            page.click("text=Save the rule")
    found = [(row.title, row.category) for row in store.activity_periods(*ALWAYS)]
    assert found == [(title, f"No {n}") for n, title in enumerate(titles)] + [(title, None) for title in decoys]


def drag(page, device, first, last):
    """Between two shares of the day."""
    lane = page.locator(f".lane[data-device={device}]")
    lane.scroll_into_view_if_needed()
    box = lane.bounding_box()
    page.mouse.move(box["x"] + first * box["width"], box["y"] + 9)
    page.mouse.down()
    page.mouse.move(box["x"] + last * box["width"], box["y"] + 9)
    page.mouse.up()


def test_a_dragged_stretch_is_assigned_and_undone(dsn, store, load, browser, address):
    laptop = [event(0, HOUR, app="code", title=""), event(60, 3 * HOUR, app="call", title="")]
    load(export(bucket(laptop), bucket([event(0, 2 * HOUR, app="song", title="")], host="desk")))
    store.add_category("Code", "code")
    page = visit(opened(browser, address), "/activity?period=2026-03-01")
    drag(page, "laptop", 15 / 24, 12.5 / 24)
    moves = previewed(page, name="Acme", note="<b>agreed</b>")
    # The desk keeps one of those hours uncategorised.
    assert moves == ["1:00 from Uncategorised to Acme", "1:00 more for Acme", "0:30 from Code to Acme"]
    assert store.activity_entries() == []

    assert ranking(followed(page, "button:text-is('Assign')"), "Categories")["Acme"] == "2:30"
    [entry] = store.activity_entries()
    assert (entry.start_at, entry.end_at, entry.device) == (at(30), at(180), "laptop")
    assert page.inner_text(".assignments span") == "12:30–15:00 Acme laptop · <b>agreed</b>"
    assert page.get_attribute(".lane rect:has-text('(Acme)')", "class") != "none"

    for first, last in [("2pm", "15:00"), ("1900", "2030"), ("14:00", "2030")]:
        assert previewed(page, **{"from": first, "to": last}) == []
        assert "not a time; write one like 14:00" in page.inner_text("[role=alert]")
    followed(followed(page, "text=Cancel"), "button:text('Undo')")
    assert (store.activity_entries(), ranking(page, "Categories")["Code"]) == ([], "1:00")


def test_a_stretch_follows_the_start_of_the_day_and_a_change_of_the_clocks(dsn, store, load, browser):
    # Oslo's 24 October lasts 25 hours from 04:00, and has 02:00 to 03:00 twice near its end.
    night = datetime(2026, 10, 24, 22, tzinfo=UTC)
    load(export(bucket([{"timestamp": night.isoformat(), "duration": 5 * HOUR, "data": {"app": "a", "title": ""}}])))
    with serving(dsn, "--edit", "--time-zone", "Europe/Oslo", "--day-start", "04:00") as address:
        page = opened(browser, address)
        drag(visit(page, "/activity?period=2026-10-24"), "laptop", 23.5 / 25, 1)
        assert previewed(page, name="Late") == ["1:30 from Uncategorised to Late"]
        assert previewed(page, **{"from": "0:15", "to": "01:00"}) == ["0:45 from Uncategorised to Late"]
        assert previewed(page, **{"from": "23:00", "to": "03:00"}) == ["4:00 from Uncategorised to Late"]


def test_a_write_renews_the_summaries(db, load, address):
    load(export(bucket([event(0, HOUR, app="a", title="")])))
    assert client(address).post(WRITES[0], headers={"Origin": address.partition("/?")[0]}).status_code == 303
    wait_until(lambda: value(db, "SELECT bool_or(category = 'Work') FROM everwas.summary_totals"), "a summary")


def test_a_write_needs_a_post_the_key_and_our_own_origin(store, load, browser, address):
    load(export(bucket([event(0, HOUR, app="a", title="")])))
    base, other = address.partition("/?")[0], thing(store)
    with httpx2.Client(base_url=base, trust_env=False, timeout=30) as web:
        assert [web.post(path, headers={"Origin": base}).status_code for path in WRITES] == [403] * 4
        web.get(address)
        for headers in [{}, {"Origin": "null"}, {"Origin": "http://127.0.0.1"}, {"Origin": f"{base}.example"}]:
            assert [web.post(path, headers=headers).status_code for path in WRITES] == [403] * 4
        assert [web.get(path).status_code for path in WRITES] == [200, 200, 405, 405]
        for path in [f"/activity/rule/undo?added={other.entity_id}", f"/activity/assignment/undo?id={other.entity_id}"]:
            assert "Nothing was changed" in web.post(path, headers={"Origin": base}).text

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f'<!doctype html><form method="post" action="{base}{WRITES[0]}"><button>'.encode())

    with HTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        threading.Thread(target=neighbour.serve_forever, daemon=True).start()
        page = visit(opened(browser, address), f"http://127.0.0.1:{neighbour.server_port}/")
        assert "only from its own pages" in followed(page, "button").inner_text("body")
        page.context.close()
        neighbour.shutdown()
    assert (hours(store), store.get_entity(other.entity_id).version_id) == ({None: 1}, other.version_id)


def test_without_edit_the_page_only_reads(dsn, store, load, browser):
    load(export(bucket([event(0, HOUR, app="a", title="")])))
    store.assign_category(at(0), at(30), "Acme")
    with serving(dsn) as address:
        page = visit(opened(browser, address), "/activity?period=2026-03-01")
        assert "Acme" in page.inner_text(".assignments") and "--edit" in page.inner_text("main")
        assert page.locator(".sort, .post, .previewed").count() == 0
        for path in WRITES:
            answer = page.request.post(path, headers={"Origin": address.partition("/?")[0]})
            assert (answer.status, "only reads" in answer.text()) == (403, True)
    assert hours(store) == {None: 0.5, "Acme": 0.5}


def test_a_form_that_is_sent_twice_saves_once(store, load, browser, address):
    load(export(bucket([event(0, HOUR, app="a", title="")])))
    page = opened(browser, address)
    for name in ("Work", "Work", "Own", "Work"):
        followed(visit(page, f"{WRITES[1]}&name={name}"), "button:text-is('Assign')")
    assert (len(store.activity_entries()), hours(store)) == (3, {"Work": 1})


def test_a_rule_that_moves_nothing_says_why_and_can_take_any_rules_time(store, load, browser, address):
    load(export(bucket([event(0, HOUR, app="a", title="")])))
    store.add_category("Clients/Acme/Dev", "a")
    page = visit(opened(browser, address), "/activity/rule?period=2026-03-01")
    assert previewed(page, name="Work", pattern="b") == ["Nothing would move."]
    assert "matches nothing in this day" in page.inner_text(".reason")
    previewed(page, pattern="a")
    assert "counts as Clients/Acme/Dev already" in page.inner_text(".reason")
    page.check("[name=competes]")
    assert previewed(page) == ["1:00 from Clients/Acme/Dev to Work"]
    previewed(page, pattern="b")
    assert followed(page, "text=Save the rule").inner_text("[role=status] span") == "Saved the rule b for Work."


def test_the_rules_are_listed_and_one_is_removed_after_a_preview(store, load, browser, address):
    load(export(bucket([event(0, HOUR, app="a", title=""), event(60, HOUR, app="<b>", title="")])))
    store.add_category("Work", "a")
    store.add_category("Work", "<b>", priority=20, fields=["app"])
    page = followed(opened(browser, address), "a:text-is('Rules')")
    assert page.locator(".rules li > span").all_inner_texts() == [
        *["Work <b> app · priority 20", "Work a app, title, url, tab · priority 10"]
    ]
    assert followed(page, "text=Remove >> nth=0").inner_text(".moves") == "1:00 from Work to Uncategorised"
    assert hours(store) == {"Work": 2}
    assert followed(page, "text=Remove the rule").locator(".rules code").all_inner_texts() == ["a"]
    assert hours(store) == {"Work": 1, None: 1}
