"""A summary changes the speed of a report, and never its result."""

from collections import Counter
from contextlib import nullcontext, suppress
from datetime import date, timedelta
from random import Random

import pytest

import everwas
from everwas.activity.made_up import record_days
from tests.support.activitywatch import export, made_up_buckets
from tests.support.changing_activity import CHANGES, COMMITTING, FIRST, Changer, check_reports
from tests.support.cluster import connect, standby_of, value, wait_until
from tests.support.concurrency import ISOLATIONS
from tests.support.data import SOAK
from tests.support.releases import run_released

SUMMARIZED = """
    SELECT coalesce(range_agg(tstzrange(start_at, end_at)) = '{[-infinity,infinity)}', false) FROM everwas.summaries"""
# The texts in summaries that no stored version has.
LEFT_OVER = """
    SELECT DISTINCT text FROM everwas.summary_totals, unnest(ARRAY[key, category, nullif(device, 'unknown')]) text
    WHERE text IS NOT NULL AND NOT EXISTS (SELECT FROM everwas.versions WHERE strpos(content::text, text) > 0)"""


def furnished(store, seed, folder):
    changer = Changer(store, Random(seed), folder)
    for name in ["record"] * 12 + ["add_a_category", "assign", "fill_a_gap_at_midnight"] * 2:
        with suppress(everwas.NotFound):
            CHANGES[name](changer)
    return changer


def check(changer, store=None):
    return check_reports(store or changer.store, [changer.some_question() for _ in range(2)])


def try_change(changer, name):
    """Returns whether it was made."""
    with suppress(everwas.Conflict, everwas.NotFound, everwas.Invalid, everwas.Gone, IndexError):
        CHANGES[name](changer)
        return True
    return False


@pytest.mark.soaked
@pytest.mark.parametrize("seed", range(20 if SOAK else 1))
def test_after_any_change_each_report_is_that_of_the_periods(db, mode, seed, tmp_path):
    store = everwas.Store(db)
    changer = furnished(store, f"{mode} {seed}", tmp_path)
    random, made, moved, periods = changer.random, Counter(), 0, None
    # Retiring cannot be taken back, and would leave the other changes less to work on.
    names = sorted(random.sample([*CHANGES] * 2, 2 * len(CHANGES)), key=lambda name: name == "retire")
    for name in names:
        if random.random() < 0.85:
            store.refresh_activity(batch_size=random.choice([1, 2, None]))
            assert value(db, SUMMARIZED)
        is_inside = name not in COMMITTING and random.random() < 0.5
        with db.transaction(force_rollback=random.random() < 0.1) if is_inside else nullcontext():
            if is_inside:
                db.execute(f"SET TRANSACTION ISOLATION LEVEL {random.choice(ISOLATIONS)}")
                db.execute(f"SET CONSTRAINTS ALL {random.choice(['DEFERRED', 'DEFERRED', 'IMMEDIATE'])}")
            made[name] += any(try_change(changer, name) for _ in range(20))
            if is_inside:
                check(changer)
        moved += periods != (periods := check(changer))
        assert db.execute(LEFT_OVER).fetchall() == []
    assert [name for name in CHANGES if not made[name]] == []
    assert moved > len(names) / 3


def test_on_a_standby(own_cluster, tmp_path):
    dsn = own_cluster.installed()
    with standby_of(own_cluster, dsn) as copy, connect(dsn) as db, connect(copy) as standby:
        changer = furnished(everwas.Store(db), 0, tmp_path)
        for name in ["record", "delete_an_observation", "add_a_category", "move_an_observation"]:
            changer.store.refresh_activity()
            assert try_change(changer, name)
            written = value(db, "SELECT pg_current_wal_lsn()::text")
            wait_until(lambda lsn=written: value(standby, "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", lsn))
            assert check(changer, everwas.Store(standby)) == check(changer)
            assert value(standby, "SELECT count(*) FROM everwas.summaries") > 0


@pytest.mark.parametrize("means", ["export", "pg_dump"])
def test_after_a_restore(cluster, dsn, store, new_database, means, tmp_path):
    changer = furnished(store, 1, tmp_path)
    store.refresh_activity()
    periods, copy = check(changer), new_database() if means == "export" else new_database("")
    if means == "pg_dump":
        cluster.psql(copy, input=cluster.run("pg_dump", "-d", dsn).stdout)
    with everwas.connect(copy) as changer.store:
        if means == "export":
            changer.store.restore(store.export())
        assert check(changer) == periods
        for name in ["record", "delete_a_content"]:
            assert try_change(changer, name)
            check(changer)
            changer.store.refresh_activity()
            check(changer)


def test_after_upgrades(cluster, new_database, release_of, plain, file, tmp_path):
    dsn, days = new_database(""), file(export(*made_up_buckets(FIRST.date(), 2, mean_seconds=600)))
    cluster.install(dsn, release_of(2))
    for command in (["import", days], ["category", "add", "Work", "acme"]):
        run_released(release_of(2), "-m", "everwas", "--db", dsn, *command)
    cluster.install(dsn)
    with connect(dsn) as db:
        changer = Changer(everwas.Store(db), Random(0), tmp_path)
        assert {period.category for period in check(changer)} == {"Work", None}
        changer.store.refresh_activity()
        assert value(db, SUMMARIZED)
        check(changer)
        # The older package knows nothing of summaries.
        run_released(release_of(2), "-m", "everwas", "--db", dsn, "add", "2026-03-07 02:00", "03:00", "acme call")
        assert "acme call" in {period.title for period in check(changer)}
        # A later release may count differently.
        cluster.install(dsn, plain)
        assert value(db, "SELECT count(*) FROM everwas.summary_totals") == 0


def test_an_event_of_many_centuries_costs_one_summary(db, store):
    record_days(store, [date(2026, 3, 6)], "desk")
    everwas.activity.add_entry(store, FIRST.replace(year=1), FIRST.replace(year=9999), "always")
    store.refresh_activity()
    assert value(db, "SELECT count(*) FROM everwas.summaries") == 3
    check_reports(store)
    assert store.activity_report(FIRST.replace(year=500), FIRST.replace(year=501))[0].covered == timedelta(365)
