"""What is removed is gone from every table, cursor and export, and after a scrub from every file."""

from itertools import chain
from types import SimpleNamespace

import pytest

import everwas
from everwas.embedded.scrub import scrub
from everwas.embedded.server import Server
from tests.support.canaries import Canaries, cursors, export, files, tables, text_columns
from tests.support.cluster import connect
from tests.support.removals import REMOVALS
from tests.support.table_removals import TABLE_REMOVALS

HOLDS_NO_USER_TEXT = {
    "everwas.calls.saved_by": "a role's name",
    "everwas.entities.category": "one of four words",
    "everwas.last_jobs.job": "is empty once a transaction has committed",
    "everwas.staged_records.record": "is empty once a restore has returned",
    "everwas.summary_sources.resource_name": "the names of activity's own types",
    "everwas.summary_totals.dimension": "one of four words",
    "everwas.table_histories.pruned": "numbers",
    "everwas.table_histories.resource_name": "a table's name",
    "everwas.table_histories.retiring": "columns' names",
    "everwas.table_histories.shape": "a table's definition",
    "everwas.table_histories.unmoved": "is empty once an upgrade has ended",
    "everwas.table_log.saved_by": "a role's name",
    "everwas.table_notes.mark": "a hash of a table's definition",
    "everwas.table_notes.shape": "a table's definition",
    "everwas.time_zones.name": "the server's zones",
    "everwas.versions.category": "one of four words",
}


@pytest.fixture(scope="module", params=["serial", "parallel"])
def found(request, tmp_path_factory):
    """Where the canaries are before and after all removals, which share one store so that their features meet."""
    folder, canaries = tmp_path_factory.mktemp("canaries") / "store", Canaries()
    try:
        with everwas.connect(folder) as store, connect(dsn := Server(folder).start()) as db:
            runs = [means(store, name.replace("_", "-"), canaries.of(name)) for name, means in REMOVALS.items()]
            table_runs = [means(db, name, canaries.of(name)) for name, means in TABLE_REMOVALS.items()]
            store.set_writers(request.param)
            for run in runs + table_runs:
                next(run)
            store.refresh_activity()
            db.execute("ANALYZE")
            db.execute("CHECKPOINT")
            found = SimpleNamespace(planted=set(canaries.places.values()), columns=text_columns(dsn))
            found.before = canaries.search(chain(tables(dsn), cursors(dsn), export(dsn)))
            found.in_files_before = canaries.search(files(folder))
            assert list(chain(*runs, *table_runs)) == []
            # The planner's samples of the user's own tables last until then.
            db.execute(f"ANALYZE {', '.join(table.tracked for table in store.list_tables() if table.tracked)}".encode())
            found.after = canaries.search(chain(tables(dsn), cursors(dsn), export(dsn)))
            found.faults = store.verify()
        scrub(folder)
        found.in_files_after = canaries.search(files(folder))
    finally:
        Server(folder).stop()
    found.kept = {(owner, place) for owner, place in canaries.places.values() if place.startswith("kept ")}
    found.excluded = {(owner, place) for owner, place in found.planted if place.startswith("excluded ")}
    return found


def test_the_search_finds_canaries_wherever_text_can_be(found):
    for places in (found.before, found.in_files_before):
        assert set(places) | found.excluded == found.planted
    sources = set().union(*found.before.values())
    assert sources >= {"cursor", "export"}
    assert found.columns - sources == set(HOLDS_NO_USER_TEXT), "plant a canary there, in tests/support/removals.py"


@pytest.mark.parametrize("where", ["after", "in_files_after"])
@pytest.mark.parametrize("means", REMOVALS | TABLE_REMOVALS)
def test_only_what_must_stay_is_left(found, means, where):
    left = {place: sources for place, sources in getattr(found, where).items() if place[0] == means}
    assert {place: sources for place, sources in left.items() if place not in found.kept} == {}
    assert set(left) == {place for place in found.kept if place[0] == means}


def test_an_excluded_column_never_reaches_the_store(found):
    sources = set().union(*(found.before.get(place, ()) for place in found.excluded))
    assert sources
    assert [name for name in sources if name.startswith(("everwas", "export", "cursor"))] == []


def test_the_store_is_sound_afterwards(found):
    assert found.faults == []
