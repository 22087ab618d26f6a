"""Pulling from the real ActivityWatch server, and from servers that are something else."""

import json
import socket
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

import everwas
from everwas import Counts
from everwas.activity import add_entry, pull
from tests.support.activitywatch import bucket, event, export, free_port
from tests.support.cluster import EVERWAS, wait_until
from tests.support.concurrency import in_background
from tests.support.data import ALWAYS, at, everwas_command, json_lines


def test_a_pull_gives_what_the_export_gives_and_then_only_what_is_new(store, load, activitywatch):
    events = [event(n, 30.125, app="Editor", title=f"é {n}") for n in range(250)]
    activitywatch.feed(bucket(events), bucket([event(-3000, 200_000, status="not-afk")], "a b", "afkstatus"))
    assert pull(store, activitywatch.url).total == Counts(added=251)
    assert pull(store, activitywatch.url).total == Counts(already_there=2)

    activitywatch.feed(bucket([]) | {"heartbeats": [events[-1] | {"duration": 50}]})
    activitywatch.feed(bucket([event(n, 1, app="Later") for n in range(300, 450)]))
    assert pull(store, activitywatch.url).total == Counts(added=150, grown=1, already_there=1)
    activitywatch.feed(bucket([event(-9, 1, app="Behind")]))
    assert pull(store, activitywatch.url).total.added == 1
    assert pull(store, activitywatch.url, everything=True).total == Counts(already_there=402)
    assert load(json.dumps(activitywatch.ask("export"))).total == Counts(already_there=402)


def test_the_first_pull_also_reads_what_is_older_than_an_imported_file(store, load, activitywatch):
    events = [event(n, app=f"app {n}") for n in range(3)]
    activitywatch.feed(bucket(events))
    load(export(bucket(events[-1:])))
    store.note_pull(activitywatch.url, True, {"another computer's": ["2026-01-01T00:00:00Z", 7]})
    assert pull(store, activitywatch.url).total == Counts(added=2, already_there=1)
    assert pull(store, activitywatch.url).total == Counts(already_there=1)
    pull(store, activitywatch.url, looks_behind=True)
    assert "another computer's" in store.pull_start(activitywatch.url)["marks"]


def add(server, *events):
    server.ask("buckets/windows/events", list(events))


def test_an_event_that_was_dated_ahead_is_no_cursor_even_once_its_time_has_come(store, db, activitywatch):
    activitywatch.feed(bucket([event(0, app="past")]))
    [(soon,)] = db.execute("SELECT date_trunc('milliseconds', now()) + interval '2 seconds'")
    ahead = [{"timestamp": t.isoformat(), "duration": 0, "data": {}} for t in (soon, soon + timedelta(days=999))]
    add(activitywatch, *ahead)
    assert pull(store, activitywatch.url).total == Counts(added=3)
    add(activitywatch, event(1, app="next"))
    assert pull(store, activitywatch.url).total.added == 1

    [saved] = store.list_observations(soon, soon + timedelta(seconds=1))
    wait_until(lambda: datetime.now(UTC) > soon)
    add(activitywatch, event(2, app="later"))
    # On a machine too busy to save it in time, it was not ahead.
    assert pull(store, activitywatch.url).total.added == (saved.recorded_at < soon)


def test_a_follower_reads_a_bucket_again_only_when_it_has_gained_older_events(store, activitywatch):
    def follow():
        return pull(store, activitywatch.url).total

    store.add_privacy_rule("skipped", "skip")
    activitywatch.feed(bucket([event(n, app="kept" if n % 2 else "skipped") for n in range(100, 250)]))
    add(activitywatch, event(10**8, app="ahead"))
    assert follow() == Counts(added=76, left_out=75)
    assert follow() == Counts(already_there=2)
    add(activitywatch, event(300, app="new"))
    assert follow() == Counts(added=1, already_there=2)

    add(activitywatch, event(5, app="synced"), event(301, app="new"))
    assert pull(store, activitywatch.url, looks_behind=False).total.added == 1
    assert follow().added == 1
    activitywatch.ask(
        f"buckets/windows/events/{activitywatch.ask('buckets/windows/events')[-1]['id']}", method="DELETE"
    )
    assert follow() == Counts(already_there=2)
    add(activitywatch, event(6, app="synced"))
    assert follow().added == 1
    assert len(list(store.search_activity("synced"))) == 2


def test_a_stopwatch_follows_its_edits_and_a_correction_stands_until_the_next(store, activitywatch):
    def edit(minutes, label):
        [old] = activitywatch.ask("buckets/aw-stopwatch/events")
        activitywatch.ask("buckets/aw-stopwatch/events", old | event(0, 60 * minutes, label=label, running=False))
        return pulled()

    def pulled():
        assert pull(store, activitywatch.url).total.refused == 0
        return [(p.title, (p.end_at - p.start_at).seconds // 60) for p in store.activity_periods(*ALWAYS)]

    activitywatch.feed(bucket([event(0, 3600, label="Acme", running=False)], "aw-stopwatch", "general.stopwatch"))
    assert pulled() == [("Acme", 60)]
    for minutes, label in [(30, "Acme"), (30, "Brill"), (60, "Acme"), (90, "Acme"), (60, "Brill")]:
        assert edit(minutes, label) == [(label, minutes)]

    assert add_entry(store, at(0), at(45), "Brill") == "shrunk"
    assert pulled() == [("Brill", 45)]
    assert edit(50, "Brill") == [("Brill", 50)]

    store.add_privacy_rule("brill")
    store.remove_privacy_rule("brill")
    assert pulled() == [(None, 50)] and edit(40, "Brill") == [(None, 40)]
    assert edit(40, "Cole") == [("Cole", 40)]
    store.forget(*ALWAYS)
    assert pulled() == [] and store.verify() == []


def test_a_stopwatch_follows_its_edits_after_its_host_was_named(store, activitywatch):
    def pulled(**options):
        assert pull(store, activitywatch.url, **options).total.refused == 0
        return sorted((e.start_at, e.label, e.end_at) for e in store.activity_entries(*ALWAYS))

    watches = [event(100 * n, 3600, label=label, running=False) for n, label in enumerate(["Acme", "Acme", "Brill"])]
    activitywatch.feed(bucket(watches, "aw-stopwatch", "general.stopwatch", "unknown"))
    pulled()
    store.add_privacy_rule("brill")
    store.remove_privacy_rule("brill")
    _, second, first = activitywatch.ask("buckets/aw-stopwatch/events")
    activitywatch.ask("buckets/aw-stopwatch/events", second | {"duration": 1800})
    for label in ["Cole", "Acme"]:
        activitywatch.ask("buckets/aw-stopwatch/events", first | event(0, 3600, label=label, running=False))
        assert pulled(host="laptop") == [(at(0), label, at(60)), (at(100), "Acme", at(130)), (at(200), None, at(260))]


def test_status_tells_of_silent_devices_and_of_the_last_pull(dsn, store, load, activitywatch):
    assert "no events yet" in everwas_command(dsn, "status").stdout
    now = datetime.now(UTC).replace(microsecond=0)
    recent = {"timestamp": (now - timedelta(days=2)).isoformat(), "duration": 60, "data": {}}
    load(export(bucket([recent], host="desk"), bucket([event(0, 60), event(10**8)], host="old")))
    add_entry(store, now - timedelta(hours=2), now - timedelta(hours=1), "by hand", "old")
    add_entry(store, at(0), at(1), "by hand")
    [status] = json_lines(f"{dsn} password=secret", "status")
    assert [(d["device"], datetime.fromisoformat(d["newestAt"]), d["isSilent"]) for d in status["devices"]] == [
        ("desk", now - timedelta(days=2, minutes=-1), False),
        ("old", now - timedelta(hours=1), True),
        ("unknown", at(1), False),
    ]
    assert status["lastPull"] is None and status["bytes"] > 0 and "secret" not in status["place"]

    pull(store, activitywatch.url)
    shown = everwas_command(dsn, "status")
    assert "worked." in shown.stdout and shown.stderr.startswith("everwas: old has been silent")
    closed = f"http://127.0.0.1:{free_port()}"
    everwas_command(dsn, "import", closed, status=1)
    assert f"Last success: never. To see why, run everwas import {closed}" in everwas_command(dsn, "status").stdout


def test_following_outlives_a_restart_of_either_server(own_cluster, activitywatch):
    dsn = own_cluster.installed()

    def has(count):
        with everwas.connect(dsn) as store:
            return len(list(store.list_observations(*ALWAYS))) == count

    command = [*EVERWAS, "--db", dsn, "import", activitywatch.url, "--follow", "--every", "0.1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as follower:
        try:
            activitywatch.feed(bucket([event(0, app="a")]))
            wait_until(lambda: has(1))
            activitywatch.stop()
            assert "Trying again" in follower.stderr.readline()
            own_cluster.server.stop()
            own_cluster.server.start()
            activitywatch.start()
            activitywatch.feed(bucket([event(1, app="b")]))
            wait_until(lambda: has(2))
            activitywatch.feed(bucket([event(-5, app="behind")]))
            wait_until(lambda: has(3))
        finally:
            follower.terminate()
    assert follower.returncode == 0


@pytest.mark.parametrize(
    "answer, said",
    [
        (b"HTTP/1.0 200 OK\r\n\r\n<html>", "does not answer as ActivityWatch"),
        (b"HTTP/1.0 200 OK\r\n\r\n[1]", "does not answer as ActivityWatch"),
        (b"HTTP/1.0 200 OK\r\n\r\n", "does not answer as ActivityWatch"),
        (b"SSH-2.0\r\n", "does not answer as ActivityWatch"),
        (b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n", "redirect"),
        (b"HTTP/1.0 401 No\r\n\r\n", "--api-key"),
        (None, "within 0.5 seconds"),
    ],
)
def test_another_server_gets_one_sentence(dsn, answer, said):
    def serve():
        with listener.accept()[0] as client, suppress(OSError):
            request = client.recv(9999)
            client.sendall(answer or b"HTTP/1.0 200 OK\r\n\r\n")
            while answer is None:
                client.sendall(b" ")
                time.sleep(0.1)
        return request

    with socket.create_server(("127.0.0.1", 0)) as listener:
        served, url = in_background(serve), f"http://127.0.0.1:{listener.getsockname()[1]}"
        [line] = everwas_command(dsn, "import", url, "--timeout", 0.5, "--api-key", "k", status=1).stderr.splitlines()
    assert said in line and b"Authorization: Bearer k" in served.result()


def test_a_server_that_is_down_gets_one_sentence(dsn):
    assert "cannot be reached" in everwas_command(dsn, "import", f"http://127.0.0.1:{free_port()}", status=1).stderr
    assert "write http://127" in everwas_command(dsn, "import", f"127.0.0.1:{free_port()}", status=1).stderr
