"""When summaries are made and dropped, whom that holds up, and what text they keep."""

from datetime import date, timedelta

import psycopg
import pytest

import everwas
from everwas.activity import add_entry
from tests.support.activitywatch import bucket, event, export, made_up_buckets, seconds, tabs
from tests.support.canaries import Canaries, tables
from tests.support.changing_activity import FIRST, check_reports
from tests.support.cluster import buffers, connect, value
from tests.support.concurrency import ISOLATIONS, in_background, waiting
from tests.support.data import ALWAYS, at, everwas_command, field, thing

MORNING = FIRST + timedelta(days=1, hours=3)


def refreshed_days(store, **options):
    """How many days each batch had reached."""
    notices = []
    store.refresh_activity(on_notice=notices.append, **options)
    return [int(notice.split()[1]) for notice in notices]


def enter(store, label, minutes=0):
    start = MORNING + timedelta(minutes=minutes)
    add_entry(store, start, start + timedelta(minutes=5), label)


@pytest.fixture
def summarized(store, load):
    load(export(*made_up_buckets(FIRST.date(), 3, mean_seconds=900)))
    store.add_category("Work/Acme", "acme")
    enter(store, "first", -60)
    assert refreshed_days(store, batch_size=2) == [1, 3]


def test_a_refresh_makes_only_the_days_that_need_it(store, summarized):
    assert refreshed_days(store) == []
    enter(store, "call")
    assert refreshed_days(store) == [1]
    store.assign_category(MORNING, MORNING + timedelta(1), "Work")
    assert refreshed_days(store) == [2]
    other = thing(store)
    store.observe(other.version_id, other.version_id, MORNING, MORNING + timedelta(hours=1))
    store.delete_entity(other.entity_id)
    assert refreshed_days(store) == []
    store.add_category("Calls", "call")
    assert refreshed_days(store) == [3]


def test_a_new_version_of_a_type_can_change_a_report(store, load):
    load(export(bucket([event(0, 60, app="Firefox")]), tabs((0, 1, "https://acme.example/"))))
    assert seconds(store, "domain") == {"acme.example": 60}
    # Without the field extra, a window that has no title counts as hidden.
    store.define_type("app-windows", {"app": field("string"), "title": field("string")})
    assert seconds(store, "domain") == {None: 60}


def test_reports_are_right_while_a_new_rule_is_half_applied(db, store, summarized):
    store.add_category("Fun", ".")
    db.execute("SELECT everwas_internal.refresh_batch(2, NULL)")
    assert value(db, "SELECT count(DISTINCT fingerprint) FROM everwas.summaries") == 2
    assert "Fun" in {period.category for period in check_reports(store)}


def test_an_unusable_rule_is_one_warning_however_the_days_are_read(store, summarized):
    store.create_entity("activity-categories", {"name": "Broken", "pattern": "("})
    for step in (store.refresh_activity, lambda: enter(store, "call"), store.rebuild):
        step()
        warnings = []
        store.activity_report(*ALWAYS, "category", on_warning=warnings.append)
        assert ["Broken" in warning for warning in warnings] == [True]


def test_a_store_without_activity_has_no_summaries(db, store):
    thing(store)
    assert refreshed_days(store) == []
    assert value(db, "SELECT count(*) FROM everwas.summary_sources") == 0


def test_a_report_reads_by_its_days_and_not_by_their_events(db, load):
    load(export(*made_up_buckets(date(2026, 3, 2), 3, mean_seconds=30)))
    days = "'2026-03-02 01:00Z', '2026-03-04 12:00Z'"
    events = value(db, "SELECT count(*) FROM everwas.current_observations")
    for arguments in ["'category'", "'app', 'hour', 'Asia/Kolkata'", "'domain', category => '', device => 'laptop'"]:
        assert buffers(db, f"SELECT * FROM everwas.activity_report({days}, {arguments})") < events / 10
    assert buffers(db, f"SELECT * FROM everwas.activity_periods({days})") > events


# SERIALIZABLE may refuse one of any two writers, with or without summaries.
@pytest.mark.parametrize("isolation", ISOLATIONS[:2])
@pytest.mark.parametrize("first_ends", ["COMMIT", "ROLLBACK"])
def test_two_writers_of_one_day_do_not_wait_for_each_other(dsn, store, summarized, isolation, first_ends):
    store.set_writers("parallel")
    seen = next(iter(store.list_observations(MORNING, MORNING + timedelta(1), "app-windows")))
    with connect(dsn) as first, connect(dsn) as second:
        for each in (first, second):
            each.execute(f"SET lock_timeout = '20s'; BEGIN ISOLATION LEVEL {isolation}")
        enter(everwas.Store(first), "call")
        everwas.Store(second).delete_entity(seen.entity_id)
        second.execute("COMMIT")
        check_reports(store)
        check_reports(everwas.Store(first))
        first.execute(first_ends)
    check_reports(store)
    assert refreshed_days(store) == [1]


def test_a_refresh_waits_for_a_writer_only_if_it_has_work(dsn, db, store, summarized, mode):
    with db.transaction():
        enter(everwas.Store(db), "call")
        assert refreshed_days(store) == []
    with db.transaction():
        enter(everwas.Store(db), "later call", 30)
        refreshing = in_background(refreshed_days, store)
        waiting(dsn)
    assert refreshing.result() == [1]
    assert "later call" in {period.title for period in check_reports(store)}


def test_a_writer_whose_snapshot_misses_a_refresh_must_try_again(db, store, summarized, mode):
    enter(store, "call")
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    store.refresh_activity()
    with pytest.raises(psycopg.errors.SerializationFailure):
        enter(everwas.Store(db), "later call", 30)


def test_a_forced_policy_holds_for_reports_too(cluster, db, store, summarized):
    """A superuser obeys no policy, so the routine gets another owner."""
    db.execute("""
        GRANT USAGE ON SCHEMA everwas, everwas_internal TO pg_monitor;
        GRANT SELECT ON ALL TABLES IN SCHEMA everwas TO pg_monitor;
        GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA everwas_internal TO pg_monitor;
        ALTER FUNCTION everwas.activity_report OWNER TO pg_monitor""")
    assert store.activity_report(*ALWAYS) != []
    db.execute("ALTER TABLE everwas.current_observations ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    assert store.activity_report(*ALWAYS) == []


def test_rebuild_drops_a_damaged_summary(db, store, summarized):
    db.execute("SET everwas.writing = on; UPDATE everwas.summary_totals SET covered = '0'; RESET everwas.writing")
    with pytest.raises(AssertionError):
        check_reports(store)
    store.rebuild()
    check_reports(store)


def test_a_role_that_may_not_refresh_still_imports(db, file):
    db.execute("REVOKE ALL ON PROCEDURE everwas.refresh_activity FROM everwas_writer; SET ROLE everwas_writer")
    assert everwas.import_file(everwas.Store(db), file(export(bucket([event(0, app="Editor")])))).total.added == 1


def test_commands_leave_nothing_to_refresh(dsn, store, file):
    days = [
        file(export(*made_up_buckets(day, 1, mean_seconds=900)), f"{day}.json")
        for day in (date(2026, 3, 6), date(2026, 3, 7))
    ]
    for command in [
        ["import", *days],
        ["category", "add", "Work", "acme"],
        ["category", "import", file('[{"name": ["Fun"], "rule": {"type": "regex", "regex": "song"}}]', "rules.json")],
        ["category", "remove", "Work"],
        ["active", "add", "paused"],
        ["active", "remove", "paused"],
        ["assign", "2026-03-06 09:00", "10:00", "Work"],
        ["add", "2026-03-06 03:00", "04:00", "call"],
        ["devices", "rename", "laptop", "desk"],
        ["private", "add", "inbox|acme", "--yes"],
        ["forget", "2026-03-07", "2026-03-08", "--yes"],
    ]:
        everwas_command(dsn, *command)
        assert refreshed_days(store) == [], command
    everwas_command(dsn, "entries", "remove", store.activity_entries()[0].short_id)
    assert refreshed_days(store) == []


def _content_of(store, name):
    [seen] = store.list_observations(*ALWAYS, name)
    return store.get_version(seen.content["contentVersionId"])


def _redact(store, head, field):
    store.update_entity(head.version_id, head.content | {field: "erased"})
    store.refresh_activity()
    store.redact(head.entity_id, {field: "erased"})


def _only(store, name):
    [head] = store.list_entities(resource_name=name)
    return head


def _delete_observers(store):
    for observer in store.activity_observers():
        store.delete_entity(observer.observer_id)


def _correct_and_delete(store):
    [seen], old = store.list_observations(*ALWAYS, "app-windows"), _content_of(store, "app-windows")
    new = store.create_entity("app-windows", {"app": "Firefox"})
    store.update_entity(seen.version_id, seen.content | {"contentVersionId": new.version_id})
    store.delete_entity(old.entity_id)


def _replace_and_delete_the_rule(store):
    """The summaries are of no use after the first step, but they are still there."""
    old = _only(store, "activity-categories")
    store.add_category("Other", "other")
    store.delete_entity(old.entity_id)


# A means of removal, and the place that it clears.
REMOVALS = {
    "delete a content": ("title", lambda store: store.delete_entity(_content_of(store, "app-windows").entity_id)),
    "correct, then delete": ("title", _correct_and_delete),
    "forget": ("domain", lambda store: store.forget(*ALWAYS, resource_name="browser-tabs")),
    "retire": ("title", lambda store: store.retire_field("app-windows", "/title")),
    "redact a title": ("title", lambda store: _redact(store, _content_of(store, "app-windows"), "title")),
    "redact a category": ("category", lambda store: _redact(store, _only(store, "activity-categories"), "name")),
    "hide": ("title", lambda store: store.add_privacy_rule("secret")),
    "skip": ("domain", lambda store: store.add_privacy_rule(r"\.example", "skip")),
    "delete a rule": ("category", _replace_and_delete_the_rule),
    "remove an assignment": ("assigned", lambda store: store.remove_entry(store.activity_entries()[0].entry_id)),
    "delete the observers": ("device", _delete_observers),
}


@pytest.mark.parametrize("means", REMOVALS)
def test_no_summary_keeps_removed_text(dsn, store, load, mode, means):
    canaries, (place, remove) = Canaries(), REMOVALS[means]
    canary = canaries.of("activity")
    window = event(0, 600, app="Firefox", title=f"secret {canary('title')}")
    tab = event(0, 600, url=f"https://{canary('domain')}.example/")
    store.add_category(canary("category"), "firefox")
    store.assign_category(at(0), at(1), canary("assigned"))
    load(export(bucket([window], host=canary("device")), bucket([tab], "tabs", "web.tab.current", canary("device"))))

    def holders():
        return canaries.search(tables(dsn)).get(("activity", place), set())

    assert any(column.startswith("everwas.summary_totals") for column in holders())
    remove(store)
    assert holders() == set()
