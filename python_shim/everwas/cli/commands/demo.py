"""`everwas demo`: a made-up day, and a tour of the store. Its types begin with demo-, and each run replaces them."""

import tempfile
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import psycopg
import typer

from everwas import Gone, Invalid, Store, Version, connect
from everwas.activity.made_up import record_days
from everwas.cli.commands.report import asker, print_report
from everwas.cli.commands.summary import print_summary
from everwas.cli.commands.timeline import print_timeline
from everwas.cli.confirming import connected
from everwas.cli.describing import described_change, heading_of
from everwas.cli.output import json_text, print_table
from everwas.client.errors import translated
from everwas.embedded import install
from everwas.embedded.server import Server
from everwas.ui.clock import Clock
from everwas.ui.periods import Period

_DAY = date(2026, 10, 6)
_WINDOWS = [
    ("08:30", "09:00", "Mail", "Inbox"),
    ("09:00", "11:15", "Editor", "chapter-3.md"),
    ("11:15", "11:40", "Fierfox", "Tide tables"),
    ("11:40", "12:00", "Fierfox", "A surprise present"),
    ("13:00", "13:30", "Mail", "Re: Friday"),
    ("13:30", "16:00", "Editor", "chapter-4.md"),
    ("16:00", "17:30", "Fierfox", "Lighthouses of the north"),
]


def _at(clock_time: str) -> datetime:
    return datetime.combine(_DAY, time.fromisoformat(clock_time), UTC)


def _required(**types: str) -> dict[str, Any]:
    return {name: {"type": type_name, "nullable": False, "required": True} for name, type_name in types.items()}


def _heading(text: str) -> None:
    print(f"\n== {text}")


def _save_day(store: Store) -> dict[str, Version]:
    """Save the day, and return its applications by name."""
    store.define_type("demo-devices", _required(name="string"))
    store.define_type("demo-apps", _required(name="string"))
    windows = store.define_type("demo-windows", _required(app="reference", title="string"))
    for device in list(store.list_entities(resource_name="demo-devices")):
        for observation in list(store.list_observations("-infinity", "infinity", observer_id=device.entity_id)):
            store.delete_entity(observation.entity_id)
    for resource_name in ("demo-windows", "demo-apps", "demo-devices"):
        for entity in list(store.list_entities(resource_name=resource_name)):
            store.delete_entity(entity.entity_id)

    laptop = store.create_entity("demo-devices", {"name": "Laptop"})
    apps = {name: store.create_entity("demo-apps", {"name": name}) for name in ("Mail", "Editor", "Fierfox")}
    batch = store.batch()
    for start, end, app, title in _WINDOWS:
        window = batch.create_entity(windows, {"app": apps[app].version_id, "title": title})
        batch.observe(laptop.version_id, window.version_id, _at(start), _at(end))
    batch.submit()
    return apps


def _show_week(dsn: str) -> None:
    """In a transaction that is rolled back, so that it never mixes with anyone's own activity."""
    clock, week = Clock("UTC"), Period.around(_DAY, "week")
    start, end = clock.start_of(week.first), clock.start_of(week.end)
    _heading("A made-up week at a computer, as everwas report shows yours")
    with translated(), psycopg.connect(dsn) as connection, connection.transaction(force_rollback=True):
        store = Store(connection)
        record_days(store, [week.first + timedelta(days) for days in range(7)], "demo-laptop")
        print_report(clock, clock.show_days(start, end), start, end, asker(store, clock, start, end, "demo-laptop"))


def _show_demo(store: Store) -> None:
    clock = Clock("UTC")
    browser = _save_day(store)["Fierfox"]
    print(f"Saved a made-up day, {_DAY}: 3 applications, and {len(_WINDOWS)} windows that a laptop observed.")

    _heading("A correction is a new version, and the old one stays")
    store.update_entity(browser.version_id, {"name": "Firefox"})
    print_table(
        ["VERSION", "CONTENT"], ((v.version_id, json_text(v.content)) for v in store.list_versions(browser.entity_id))
    )

    _heading("What was on screen between 11:00 and 13:15 UTC?")
    print_table(
        ["FROM", "TO", "TITLE"],
        (
            (o.content["startAt"][11:16], o.content["endAt"][11:16], o.observed and o.observed["title"])
            for o in store.list_observations(_at("11:00"), _at("13:15"), "demo-windows")
        ),
    )

    _heading("What refers to Firefox, under either spelling?")
    referrers = list(store.list_referrers(browser.entity_id))
    print_table(["WINDOW", "AT", "TITLE"], ((r.entity_id, r.refs[0].path, r.content["title"]) for r in referrers))

    _heading("The database refuses a write that breaks its type")
    try:
        store.create_entity("demo-windows", {"app": browser.version_id, "title": 42})
    except Invalid as error:
        print(f"{error.status} {error.rule}\n{error.detail}")

    _heading('Deleting is for good: the window "A surprise present"')
    secret = next(referrer for referrer in referrers if "present" in referrer.content["title"])
    store.delete_entity(secret.entity_id)
    try:
        store.get_entity(secret.entity_id)
    except Gone as error:
        print(error)

    _heading("Where did the time go?")
    day = (_at("00:00"), _at("00:00") + timedelta(days=1))
    print_summary(store, clock, "demo-windows", *day, store.summarize(*day, "demo-windows", group_by="/app"))

    _heading("And when?")
    print_timeline(store, clock, *day, ["demo-windows"], "/app")


def _show_table(folder: str) -> None:
    with connected(folder) as connection:
        store, clock = Store(connection, decimals=True), Clock("UTC")

        def print_prices(rows: Iterable[Sequence[object]]) -> None:
            print_table(["ID", "TEA", "PRICE"], sorted(map(tuple, rows)))

        _heading("An ordinary table gets a past with one call: track_table('prices')")
        connection.execute("""
            CREATE TABLE prices (id integer PRIMARY KEY, tea text, price numeric);
            INSERT INTO prices VALUES (1, 'Sencha', 7.50), (2, 'Assam', 4.20)""")
        store.track_table("prices")
        [(before,)] = connection.execute("SELECT clock_timestamp()")
        print_prices(connection.execute("TABLE prices"))

        _heading("A job goes wrong. What did it change?")
        with connection.transaction():
            connection.execute("""SET LOCAL everwas.context = '{"job": "rise"}'""")
            connection.execute("UPDATE prices SET price = price * 100 WHERE id = 1; DELETE FROM prices WHERE id = 2")
        changes = list(store.table_changes(context_containing={"job": "rise"}))
        print(heading_of("One transaction", changes[0], clock), *map(described_change, changes), sep="\n")

        _heading("The table as it was before")
        print_prices(list(row.values()) for row in store.table_as_of("prices", before))

        _heading("Undo takes the job back")
        store.undo({"job": "rise"})
        print_prices(connection.execute("TABLE prices"))


def demo(context: typer.Context) -> None:
    """Show what the store is for, on made-up activity. Without --db, it uses a temporary store."""

    def show(target: str | Path) -> None:
        with connect(target) as store:
            _show_demo(store)
        with install.environment_for(target):
            _show_week(install.ready_dsn(target))

    if context.obj is not None:
        show(context.obj)
        return
    with tempfile.TemporaryDirectory(prefix="everwas-demo-") as folder:
        try:
            show(Path(folder))
            # Only here, since it makes a table.
            _show_table(folder)
        finally:
            Server(Path(folder)).stop()
