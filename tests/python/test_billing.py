"""Ordinary steps of someone who bills hours, which must not change the answer unnoticed."""

import csv
import json
import re

import pytest
from psycopg.errors import InsufficientPrivilege

import everwas
from tests.support.activitywatch import bucket, classes_of, event, export, seconds, tabs
from tests.support.data import ALWAYS, at, everwas_command, json_lines

TABS = "aw-watcher-web-firefox"


def browsing(host, minute):
    return export(bucket([event(minute, 3600, app="firefox")], host=host), tabs((minute, 60, "https://acme.example/")))


@pytest.mark.parametrize("desk_minute", [0, 300])
def test_no_advice_gives_one_devices_tabs_to_another(dsn, store, load, desk_minute):
    load(browsing("lap", 300))
    load(browsing("lap", 300), host="lap")
    load(browsing("desk", desk_minute - 1), host="desk")
    assert "devices rename" not in everwas_command(dsn, "report", "2026-03").stderr


def test_a_bucket_that_joined_its_namesake_can_leave_again(store, load):
    load(browsing("lap", 300))
    load(browsing("desk", 0), host="desk")
    store.add_category("Acme", "acme")
    store.rename_device("unknown", "desk", TABS)
    assert seconds(store, "category") == {"Acme": 3600, None: 3600}
    assert store.rename_device("desk", "unknown", TABS, host="unknown") == 1
    assert seconds(store, "category") == {"Acme": 7200}


@pytest.mark.parametrize("is_summarized", [True, False])
def test_a_clients_timesheet_says_when_and_with_whom_it_shares_time(dsn, store, load, is_summarized):
    load(export(bucket([event(0, 3600, app="mail")])))
    store.add_entry(at(0), at(60), "Call", category="Clients/Acme")
    store.add_entry(at(30), at(90), "Review", category="Clients/Globex")
    if is_summarized:
        store.refresh_activity()
    for category in ("Clients/Acme", "Clients/Globex", "Clients"):
        said = everwas_command(dsn, "report", "2026-03", "--category", category, "--round", "15m", "--csv").stderr
        [line] = [line for line in said.splitlines() if "both" in line]
        assert re.search("0:30 hours count for both Clients/Acme and Clients/Globex, .*12:30.*13:00", line)
    assert store.activity_overlaps(*ALWAYS, device="laptop") == store.activity_overlaps(at(0), at(30)) == []


def test_a_stopwatch_that_was_relabelled_between_files_counts_once(store, load):
    def exported(label, name="aw-stopwatch"):
        return export(bucket([event(0, 3600, label=label, running=False)], name, "general.stopwatch", "unknown"))

    for label, shown in zip("ABACBA", "ABBCCC", strict=True):
        load(exported(label))
        assert seconds(store, "title") == {shown: 3600}
    # Sheets that were made by hand can have several entries with one start.
    for label in "XY":
        load(exported(label, "sheet"))
    assert set(seconds(store, "title")) == set("CXY")


def test_a_category_is_spelt_as_it_is_known(dsn, store, load):
    load(export(bucket([event(0, 3600, app="x")])))
    store.add_category("Clients/Acme", "acme")
    assert everwas_command(dsn, "assign", "2026-03-01 12:00", "12:10", "clients / ACME").stderr == ""
    said = everwas_command(dsn, "assign", "2026-03-01 12:10", "12:30", "clients/Globex").stderr
    assert "is a new category. The others are: Clients/Acme" in said
    store.add_category("CLIENTS/globex", "x")
    store.add_entry(at(60), at(70), "Call", category="clients/acme")
    assert seconds(store, "category") == {"Clients/Acme": 1200, "Clients/Globex": 3000}


def test_an_entrys_own_category_moves_nothing_else_and_outlasts_its_label(store, load):
    load(export(bucket([event(0, 3600, app="x")])))
    assert store.add_entry(at(0), at(30), "clinic", "laptop", "Acme") == "added"
    store.assign_category(at(0), at(60), "Day")
    assert seconds(store, "category") == {"Acme": 1800, "Day": 3600}
    assert store.add_entry(at(0), at(30), "clinic", "laptop", "Globex") == "moved"
    assert store.add_entry(at(0), at(40), "clinic", "laptop") == "grown"
    assert load("\n".join(store.export_events())).total.added == 0
    store.add_privacy_rule("clinic")
    assert store.add_entry(at(0), at(20), "clinic", "laptop") == "hidden"
    assert seconds(store, "category") == {"Globex": 1200, "Day": 3600}
    assert [(entry.label, entry.category) for entry in store.activity_entries()] == [(None, "Globex"), (None, "Day")]


def test_a_timesheet_has_each_rows_notes_and_an_export_says_what_it_leaves(dsn, store, load):
    load(export(bucket([event(0, 3600, app="x")])))
    store.assign_category(at(0), at(30), "Acme", note="=planning")
    store.assign_category(at(300), at(330), "Acme", note="nothing counts here")
    store.add_entry(at(690), at(750), "Release", category="Acme")
    sheet = ["report", "2026-03", "--by", "category", "--bucket", "day", "--round", "15m"]
    rows = csv.DictReader(everwas_command(dsn, *sheet, "--csv").stdout.splitlines())
    assert [(row["category"], row["notes"]) for row in rows] == [
        *[("Acme", "'=planning; Release"), ("", ""), ("Acme", "Release")]
    ]
    assert json_lines(dsn, *sheet)[0]["notes"] == ["=planning", "Release"]
    assert "leaves 2 behind" in everwas_command(dsn, "export", "--format", "activitywatch").stderr


def test_an_export_has_one_rule_for_each_name_which_matches_what_all_did(dsn, store):
    store.add_category("Work", "acme")
    store.add_category("Work", "IBM", False, priority=30)
    assert "differ in priority" in everwas_command(dsn, "category", "export").stderr
    exported = store.export_categories()
    [rule] = [each["rule"] for each in exported["categories"]]
    assert [bool(re.search(rule["regex"], text)) for text in ("ACME", "IBM", "ibm")] == [True, True, False]
    assert (rule["ignore_case"], rule["priority"]) == (False, 30)
    rule["regex"] = "edited"
    store.set_categories(exported)
    assert [each.content["pattern"] for each in store.list_entities(resource_name="activity-categories")] == ["edited"]


@pytest.mark.parametrize(
    "rule, data, matches",
    [
        ({"regex": "slack"}, {"package": "com.slack"}, True),
        ({"regex": "Huddle", "select_keys": ["classname"]}, {"classname": "a.Huddle"}, True),
        ({"regex": "slack", "select_keys": ["app"]}, {"package": "com.slack"}, False),
        ({"regex": "^ba{,2}$"}, {"title": "baa"}, True),
        ({"regex": "^ba{,2}$"}, {"title": "baaa"}, False),
        ({"regex": r"^a\{,2}[{,2}]$"}, {"title": "a{,2}0"}, False),
        ({"regex": r"^a\{,2}[{,2}]$"}, {"title": "a{,2},"}, True),
    ],
)
def test_an_imported_rule_matches_as_in_activitywatch(store, load, rule, data, matches):
    load(export(bucket([event(0, 60, app="x", **data)])))
    store.set_categories({"categories": classes_of({"Chat": rule})})
    assert seconds(store, "category") == {"Chat" if matches else None: 60}


def test_an_earlier_type_of_rules_learns_the_new_fields(store):
    store.add_category("A", "a")
    [fields] = [each.content["fields"] for each in store.list_entities("entity_schema")]
    del fields["fields"]["items"]["enum"][5:]
    store.define_type("activity-categories", fields)
    assert store.get_entity(store.add_category("B", "b", fields=["package"])).content["fields"] == ["package"]


def test_the_start_of_the_day_is_not_dropped_unsaid(dsn, file):
    settings = file(json.dumps({"classes": [], "startOfDay": "04:00"}))
    assert "--day-start 04:00" in everwas_command(dsn, "category", "import", settings).stderr


def test_a_writer_who_may_not_delete_cannot_do_so_through_activity(db, store):
    store.add_privacy_rule("clinic")
    db.execute("SET ROLE everwas_writer")
    writer = everwas.Store(db)
    writer.add_category("A", "a")
    writer.add_presence_rule("a")
    removals = [
        lambda: writer.set_categories([{"name": "A", "pattern": "b"}]),
        lambda: writer.remove_category("A"),
        lambda: writer.remove_presence_rule("a"),
        lambda: writer.remove_entry(entry_id),
    ]
    entry_id = writer.assign_category(at(0), at(1), "A")
    with pytest.raises(InsufficientPrivilege):
        writer.remove_privacy_rule("clinic")
    # An upgrade keeps what an earlier release has granted.
    db.execute("""
        RESET ROLE; GRANT EXECUTE ON FUNCTION everwas.remove_privacy_rule TO everwas_writer;
        REVOKE EXECUTE ON FUNCTION everwas.delete_entity FROM everwas_writer; SET ROLE everwas_writer""")
    for remove in [*removals, lambda: writer.remove_privacy_rule("clinic")]:
        with pytest.raises(InsufficientPrivilege):
            remove()
    writer.set_categories([{"name": "New", "pattern": "n"}])
    db.execute("RESET ROLE; GRANT EXECUTE ON FUNCTION everwas.delete_entity TO everwas_writer; SET ROLE everwas_writer")
    assert all(remove() for remove in removals)


def test_an_entry_can_be_added_again_whatever_was_deleted(store):
    assert store.add_entry(at(0), at(30), "Call") == "added"
    store.remove_entry(store.activity_entries()[0].short_id)
    assert store.add_entry(at(0), at(30), "Call") == "added"
    store.delete_entity(store.activity_observers()[0].observer_id)
    assert store.add_entry(at(0), at(40), "Call") == "added"
    assert seconds(store, "title") == {"Call": 2400}
