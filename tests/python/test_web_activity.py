"""The pages of activity and of search, in a real browser."""

import csv
import shlex
from datetime import date, timedelta

import pytest
from psycopg.conninfo import make_conninfo

from everwas.activity.made_up import record_days
from everwas.ui.clock import show_hours
from tests.support.activitywatch import bucket, event, export, tabs
from tests.support.browser import followed, opened, ranking, serving, settled, visit
from tests.support.data import everwas_command, json_lines

pytestmark = pytest.mark.slow

HOUR, MINUTES_A_DAY, PHONE = 3600, 24 * 60, {"width": 375, "height": 700}


@pytest.fixture
def address(dsn):
    with serving(dsn) as printed:
        yield printed


def window(minute, seconds, app, title="", **more):
    return event(minute, seconds, app=app, title=title, **more)


def test_the_figures_are_the_command_lines_and_bars_lead_into_their_day(dsn, store, browser, address):
    record_days(store, [date(2026, 2, 21) + timedelta(days) for days in range(7)], "laptop")
    page = opened(browser, address)
    assert page.url.endswith("/activity?period=2026-W09")
    assert f"{page.inner_text('.total strong')} hours" in everwas_command(dsn, "report", "2026-W09").stdout
    for heading, key in [("Categories", "category"), ("Applications", "app")]:
        rows = json_lines(dsn, "report", "2026-W09", "--by", key)[:8]
        shown = ranking(page, heading)
        for row in rows:
            name = (row["key"] or "Uncategorised").rpartition("/")[2]
            assert shown.get(f"{name} itself", shown[name]) == show_hours(timedelta(seconds=row["covered"]))
    with page.expect_download() as download:
        page.click("text=CSV by category")
    printed = everwas_command(dsn, "report", "2026-W09", "--by", "category", "--bucket", "day", "--csv").stdout
    assert download.value.path().read_text("utf-8-sig") == printed

    def colour(selector):
        return page.locator(selector).first.evaluate("mark => getComputedStyle(mark).fill")

    in_week = colour(".ranked:has(:text-is('Acme')) rect")
    page.focus(".chart a[aria-label='2026-02-24']")
    page.keyboard.press("Enter")
    page.wait_for_url("**/activity?period=2026-02-24")
    settled(page).locator(".lane rect:has-text('acme/billing')").first.hover(force=True)
    assert "acme" in page.inner_text(".readout").lower()
    assert colour(".lane rect:has-text('acme/billing')") == colour(".chart rect:has-text('Work/Acme')") == in_week
    assert colour(".legend li:has-text('Work/Acme') rect") == in_week
    visit(page, "/activity?period=2026&device=laptop").click(".calendar rect:has-text('2026-02-24')")
    page.wait_for_url("**/activity?period=2026-02-24&device=laptop")


def test_time_on_two_devices_counts_once_in_bars_and_in_the_tree(store, load, browser, address):
    laptop = [window(-7 * MINUTES_A_DAY, 6 * HOUR, "dev"), window(0, 5 * HOUR, "dev"), window(300, HOUR, "song")]
    load(export(bucket(laptop), bucket([window(0, 2 * HOUR, "call")], host="desk")))
    for name, pattern in [("Globex/Dev", "dev"), ("Globex/Meetings", "call"), ("Play", "song")]:
        store.add_category(name, pattern)
    page = opened(browser, address)
    assert page.inner_text(".total strong") == page.text_content(".chart .sum") == "6:00"
    top = page.locator(".chart rect:has-text('Play')").bounding_box()["y"]
    line = page.locator(".chart .before").bounding_box()
    assert top == pytest.approx(line["y"] + line["height"] / 2, abs=1)
    assert "2:00 more than the total" in page.inner_text(".tall")
    assert ranking(page, "Categories") == {"Globex": "5:00", "Dev": "5:00", "Meetings": "2:00", "Play": "1:00"}
    assert ranking(visit(page, f"{page.url}&device=desk"), "Categories") == {"Globex": "2:00", "Meetings": "2:00"}

    visit(page, "/activity?period=2026-W09")
    assert followed(page, ".tree a:text-is('Globex')").inner_text(".total strong") == "5:00"
    followed(page, ".chart a[aria-label='2026-03-01']")
    assert page.locator(".chart .sum").all_text_contents() == ["1:00"] * 5
    assert [text.split()[1] for text in page.locator(".lane rect").all_text_contents()] == ["call", "dev"]


def test_every_list_leads_to_its_rest(store, load, browser, address):
    load(export(bucket([window(n, 60, f"app{n:03}", f"title {n}", url=f"https://s{n}.org") for n in range(130)])))
    for n in range(24):
        store.add_category(f"Clients/No {n}" if n % 2 else f"Own {n}", f"^app{n:03}$")
    page = opened(browser, address)
    assert not page.is_visible(".tree a:text-is('No 23')")
    page.focus(".tree summary")
    page.keyboard.press("Enter")
    shown = ranking(page, "Categories")
    assert (len(shown), shown["Clients"], shown["No 23"], shown["Uncategorised"]) == (26, "0:12", "0:01", "1:46")

    week = page.url
    for link, heading, names in [
        ("text=All 130 sites", "Sites", {f"s{n}.org" for n in range(130)}),
        ("text=All 106 applications", "Applications", {f"app{n:03}" for n in range(24, 130)}),
        ("text=Its titles", "Titles", {f"title {n}" for n in range(24, 130)}),
    ]:
        first = ranking(followed(visit(page, week), link), heading)
        assert [len(first), {*first, *ranking(followed(page, "text=Next page"), heading)}] == [100, names]
    assert followed(visit(page, week), ".tree a:text('Uncategorised')").inner_text(".total strong") == "1:46"


def test_changing_the_period_leads_to_activity(load, browser, address):
    load(export(bucket([window(0, 60, "a")]), bucket([window(-200 * MINUTES_A_DAY, 60, "b")], host="desk")))
    page = opened(browser, address)
    followed(page, "a:text-is('desk')")
    assert followed(page, "text=The latest activity is on 2025-08-13").url.endswith("period=2025-W33&device=desk")
    for unit, name in [("Day", "2025-08-13"), ("Year", "2025"), ("Month", "2025-08"), ("Week", "2025-W33")]:
        assert followed(page, f".choice a:text-is('{unit}')").url.endswith(f"period={name}&device=desk")
    page.fill("[type=date]", "2024-02-29")
    assert followed(page, "button:text('Go')").url.endswith("period=2024-W09&device=desk")
    assert "The latest" not in visit(page, "/activity?period=2026-W09&category=Other").inner_text(".total")


def test_a_row_of_a_list_finds_only_itself_on_that_device_and_the_day_marks_the_hit(load, browser, address):
    sites = [
        window(200 * n, 600, "web", f"at {n}", url=f"https://{name}/")
        for n, name in enumerate(["netflix.com", "x.com"])
    ]
    load(export(bucket(sites), bucket([window(30, 60, "web", "elsewhere", url="https://x.com/")], host="desk")))
    page = visit(opened(browser, address, viewport=PHONE), "/activity?period=2026-W09&device=laptop")
    assert followed(page, ".ranked a:text-is('x.com')").locator(".entries bdi:has-text('at ')").count() == 1
    assert page.locator(".entries li").count() == 1
    assert followed(page, "text=Find it in any text").locator(".entries li").count() == 2

    followed(page, "text=2026-03-01 15:20:00")
    assert "15:20–15:30 web · at 1" in page.text_content(".lane .pointed")
    assert "15:20:00" in page.inner_text(".found") and 0 < page.locator(".hit").bounding_box()["x"] < PHONE["width"]
    assert "hit" not in page.get_attribute("[rel=next]", "href")
    assert page.is_visible(".sideways") and visit(page, "/activity?period=2026").is_visible(".sideways")
    page.set_viewport_size({"width": 1100, "height": 700})
    assert not page.is_visible(".sideways")


def test_search_forgives_typing_and_its_file_has_every_hit(load, browser, address):
    load(export(bucket([window(n, 30, "mail", f"{n} tide tables") for n in range(1215)])))
    page = visit(opened(browser, address), "/search")
    page.fill("[name=q]", "tide tables\xa0 ")
    page.fill("[name=period]", "January 2023")
    assert "like 2026, 2026-10" in followed(page, "button").inner_text("[role=alert]")
    assert page.input_value("[name=period]") == "January 2023"
    page.fill("[name=period]", "2026-03 ")
    assert followed(page, "button").locator(".entries li").count() == 50
    with followed(page, "text=Next page").expect_download() as download:
        page.click("h2 a")
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [row["title"] for row in rows] == [f"{n} tide tables" for n in reversed(range(1215))]


def test_an_empty_store_shows_a_command_for_itself_and_then_what_came_in(dsn, file, browser):
    with serving(make_conninfo(dsn, password="secret")) as address:
        page = opened(browser, address)
        _, _, target, command, _ = shlex.split(page.inner_text("pre:has-text(' import ')"))
        assert "secret" not in page.content()
        everwas_command(target, command, file(export(bucket([window(0, HOUR, "a")]))))
        page.reload()
        assert settled(page).inner_text(".total strong") == "1:00"


def test_each_file_has_the_figures_beside_it_and_is_named_for_them(store, load, browser, address):
    load(export(bucket([window(0, 6 * HOUR, "dev")]), bucket([window(240, 4 * HOUR, "call")], host="desk")))
    for name, pattern in [("Ærø/Dev", "dev"), ("Ærø/Calls", "call")]:
        store.add_category(name, pattern)
    page = visit(opened(browser, address), "/activity?period=2026&category=Ærø")

    def beside(heading, *columns):
        with page.expect_download() as download:
            page.click(f"h2:has-text('{heading}') a:text-is('CSV')")
        rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
        return download.value.suggested_filename, [" ".join(row[name] for name in (*columns, "hours")) for row in rows]

    assert page.text_content(".chart .sum") == "8:00"
    assert beside("Time for each") == ("total-by-month-2026-Ærø.csv", ["8.0"])
    assert beside("Calendar") == ("total-by-day-2026-Ærø.csv", ["8.0"])
    assert ranking(page, "Categories") == {"Ærø": "8:00", "Dev": "6:00", "Calls": "4:00"}
    tree = ["Ærø 1 8.0", "Ærø/Dev 2 6.0", "Ærø/Calls 2 4.0"]
    assert beside("Categories", "category", "level") == ("category-tree-2026-Ærø.csv", tree)
    assert beside("Applications", "app") == ("app-2026-Ærø.csv", ["dev 6.0", "call 4.0"])


def test_a_day_that_starts_within_an_hour_has_a_bar_for_each_part(dsn, load, browser):
    load(export(bucket([window(-450, 24 * HOUR, "a"), window(0, HOUR, "b")])))
    with serving(dsn, "--day-start", "04:30") as address:
        page = visit(opened(browser, address), "/activity?period=2026-03-01")
        assert page.locator(".chart .sum").all_text_contents() == ["0:30", *["1:00"] * 23, "0:30"]
        assert page.locator(".chart .label").all_text_contents() == [f"{hour % 24:02}" for hour in range(4, 29)]
        assert page.get_attribute(".axis text:text-is('11')", "x") == f"{100 * 6.5 / 24:.2f}%"


def test_a_row_finds_its_events_from_the_day_before_and_keeps_to_its_category(store, load, browser, address):
    laptop = [window(-780, 2 * HOUR, "code", "acme night"), window(0, HOUR, "code", "hobby")]
    load(export(bucket(laptop), bucket([window(-700, HOUR, "code", "other desk")], host="desk")))
    store.add_category("Acme", "acme")
    page = opened(browser, address)

    def found(selector):
        return followed(page, selector).locator(".entries p:last-child bdi").all_inner_texts()

    visit(page, "/activity?period=2026-03-01&category=Acme")
    assert found(".ranked a:text-is('code')") == found("button:text('Search')") == ["acme night"]
    assert found("text=Only Acme") == ["hobby", "other desk", "acme night"]


def test_search_reads_escaped_addresses_and_gives_a_device_only_its_own_tabs(load, browser, address):
    visits = tabs((0, 5, "https://de.example/K%C3%B6ln"), (60, 5, "https://köln.example/"))
    desk = bucket([window(0, 300, "code"), window(60, 300, "firefox")], host="desk")
    load(export(bucket([window(0, 300, "firefox")]), desk, visits))
    page = opened(browser, address)
    for device, times in [("", ["13:00", "12:00"]), ("laptop", ["12:00"]), ("desk", ["13:00"])]:
        hits = visit(page, f"/search?q=köln&device={device}").locator(".entries .quiet a:first-child")
        assert [text[11:16] for text in hits.all_inner_texts()] == times


def test_each_list_adds_up_with_the_time_that_has_no_such_text(load, browser, address):
    load(export(bucket([event(0, 2 * HOUR, app="code"), window(120, HOUR, "web", "News", url="https://a.org/")])))
    page = visit(opened(browser, address), "/activity?period=2026-03-01&category=")
    assert ranking(page, "Sites") == {"(no site)": "2:00", "a.org": "1:00"}
    assert ranking(page, "Titles") == {"(no title)": "2:00", "News": "1:00"}


def test_the_link_to_activity_remembers_the_period(load, browser, address):
    load(export(bucket([window(0, 60, "a")])))
    page = followed(visit(opened(browser, address), "/activity?period=2026-03&device=laptop"), "nav >> text=Changes")
    assert followed(page, "nav >> text=Activity").url.endswith("/activity?period=2026-03&device=laptop")
