"""One record and the list of changes, in a real browser: names, differences, times and referrers."""

import json
import re
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

import everwas
from everwas.web.differences import edits
from tests.support.browser import chromium, downloaded, followed, opened, serving, texts, visit
from tests.support.data import field, observed_things
from tests.support.shop import NOTE, shop

REASON = "The customer rang to say " + "that the order had changed, " * 6 + "twice."
CONTEXT = dict.fromkeys("abcdefg", "x") | {"reason": REASON, "actor": "u17"}


@pytest.fixture(scope="module")
def filled(cluster, template):
    """One store for all these tests, since they only read."""
    dsn = cluster.database(f"TEMPLATE {template}")
    with everwas.connect(dsn) as store:
        schema_version_id, readings = store.define_type("readings", {"value": field("integer")}), store.batch()
        for n in range(110):
            readings.create_entity(schema_version_id, {"value": n})
        readings.submit()
        observed_things(store, 1, name="Lamp")
        made = shop(store)
        lines = [{"sku": "new"}, *made.first["lines"]]
        lines[6] = lines[6] | {"quantity": 60}
        changed = {"note": NOTE.replace("1234", "9876"), "lines": lines, "customer": made.globex.version_id}
        with store.context(**CONTEXT):
            store.update_entity(made.orders[0].version_id, made.first | changed)
        made.gone = store.create_entity("customers", {"code": "C3"})
        store.create_entity("orders", {"order_reference": "X-4", "customer": made.gone.version_id})
        store.delete_entity(made.gone.entity_id)
    made.dsn = dsn
    yield made
    cluster.drop(dsn)


@pytest.fixture(scope="module")
def page(filled):
    with serving(filled.dsn, "--time-zone", "Asia/Kolkata") as address, chromium() as browser:
        yield opened(browser, address)


def show_at(page, typed):
    page.fill("[name=at]", typed)
    return followed(page, "button")


@pytest.mark.parametrize("view", ["/changes", "/entities/{}"])
def test_a_change_shows_the_part_that_differs_and_who_and_why(page, filled, view):
    change = visit(page, view.format(filled.orders[0].entity_id)).locator(".entries > li:has-text('u17')")
    assert texts(change, "dt") == ["customer", "lines › 1", "lines › 7 › quantity", "note"]
    assert texts(change, "del") == ["C1 · Acme", "6", "1234"]
    assert texts(change, "ins") == ["C2 · Globex", "sku: new", "60", "9876"]
    assert "The door code is" in texts(change, "dd")[-1] and len(texts(change, "dd")[-1]) < 100
    assert texts(change, ".tag") == ["actor: u17", f"reason: {REASON}", *(f"{letter}: x" for letter in "abcdefg")]


def test_changes_name_their_records_and_lead_forth_and_back(page):
    headings = texts(visit(page, "/changes"), ".changes li > p:first-child")
    assert headings[:3] == ["Deleted a record, for good", "Added orders › X-4", "Changed orders › A-1"]
    assert {"Changed customers › C1 · Acme Tools", "Added type › orders", "Added readings › value: 109"} <= set(
        headings
    )
    assert "Added observation › Lamp 0, from 2026-03-01T12:00:00Z" in headings
    assert not re.search("[0-9a-f]{4}-[0-9a-f]{4}|…[0-9a-f]{8}", page.inner_text(".changes"))
    seen = [headings]
    for direction in ("next", "next", "prev", "prev"):
        seen.append(texts(visit(page, page.get_attribute(f"[rel={direction}]", "href")), ".changes li > p:first-child"))
    assert seen == seen[::-1] and seen[0] != seen[1] != seen[2]
    assert set(texts(visit(page, "/changes?type=orders"), ".changes li > p:first-child > span")) == {"orders ›"}


def test_content_is_laid_out(page, filled):
    visit(page, f"/entities/{filled.orders[0].version_id}")
    shown = dict(zip(texts(page, ".content > dl > dt"), texts(page, ".content > dl > dd"), strict=True))
    assert page.inner_text("h1").split() == ["orders", "A-1"]
    assert (shown["note"], shown["total"], shown["tags"]) == (NOTE, "129.90", "loan\nrush")
    assert shown["lines"].split()[:4] == ["sku", "quantity", "part-1", "1"]
    assert (shown["customer"], shown["token"]) == ("C1 · Acme now C1 · Acme Tools", filled.first["token"])
    assert texts(page, ".content dd a") == ["C1 · Acme", "C1 · Acme Tools"]
    whole = page.request.get(page.get_attribute("a:text-is('JSON')", "href")).text()
    assert json.loads(whole)["lines"] == filled.first["lines"] and "129.90" in whole


def test_a_time_from_history_finds_its_version(page, filled):
    for entity_id, versions in [(filled.acme.entity_id, 2), (filled.globex.entity_id, 1)]:
        saved = texts(visit(page, f"/entities/{entity_id}"), ".history time")[::-1]
        assert len(saved) == versions and all(each.endswith(" +05:30") for each in saved)
        for ordinal, each in enumerate(saved, 1):
            for typed in (each, each.removesuffix(" +05:30")):
                assert show_at(page, typed).inner_text(".content h2").startswith(f"Version {ordinal}")
                assert texts(page, "[role=alert]") == []
    assert "first saved later" in show_at(page, "2001-01-01").inner_text("[role=alert]")
    assert "is not a time" in show_at(page, "soon").inner_text("[role=alert]")


def test_referrers_are_those_of_the_time_that_their_heading_names(page, filled):
    visit(page, f"/entities/{filled.acme.entity_id}")
    assert (page.inner_text(".referrers h2"), texts(page, ".referrers bdi")) == ("Referred to now by", ["A-2", "G-3"])
    show_at(page, filled.orders[0].recorded_at.isoformat())
    assert (page.inner_text(".referrers h2"), texts(page, ".referrers bdi")) == ("Referred to at that time by", ["A-1"])
    visit(page, page.get_attribute(".referrers p a", "href"))
    assert (texts(page, ".entities td:first-child"), texts(page, ".conditions bdi")) == (["A-2"], ["C1 · Acme Tools"])


def test_an_earlier_version_lists_the_referrers_of_its_time(page, filled):
    visit(page, f"/entities/{filled.old_acme.version_id}")
    assert (page.inner_text(".referrers h2"), texts(page, ".referrers bdi")) == ("Referred to at that time by", [])


def test_changes_are_filtered_by_actor_context_and_time_and_download(page, filled):
    headings = ".changes li > p:first-child"
    visit(page, "/changes").fill("[name=actor]", "u17")
    assert texts(followed(page, "button"), headings) == ["Changed orders › A-1"]
    lines = downloaded(page)
    assert [(line["field"], line["actor"]) for line in lines] == [(f, "u17") for f in ("/customer", "/lines", "/note")]
    assert texts(followed(visit(page, "/changes"), "a.tag:has-text('reason')"), headings) == ["Changed orders › A-1"]
    moment = filled.acme.recorded_at.isoformat()
    visit(page, f"/changes?{urlencode({'from': moment, 'to': moment})}")
    assert texts(page, headings) == ["Changed customers › C1 · Acme Tools"]


def test_a_deleted_record_shows_what_still_refers_to_it(page, filled):
    visit(page, f"/entities/{filled.gone.version_id}")
    assert texts(page, ".referrers li") == ["X-4\n\norders, in customer"]
    visit(page, page.get_attribute(".referrers a", "href"))
    assert page.inner_text(".references a").startswith("a record deleted on 20")


WORDS = st.lists(st.sampled_from(["a ", "bc ", "\n", "déf"]), max_size=15).map("".join)


@given(WORDS, WORDS)
def test_the_pieces_of_a_text_add_up_to_both_sides(before, after):
    start = "x" * 41
    found, _ = edits([{"path": "/note", "before": start + before, "after": start + after}], 5)
    assert len(found) == (before != after)
    for pieces in (edit.pieces() for edit in found):
        for text, hidden in [(before, "added"), (after, "removed")]:
            shown = "".join(piece for kind, piece in pieces if kind != hidden)
            assert re.fullmatch(re.escape(shown).replace(re.escape(" … "), ".+"), start + text, re.DOTALL)
        assert {"added", "removed"} & {kind for kind, _ in pieces}
