import json
import os
import signal
import subprocess
from datetime import UTC, datetime, time, timedelta
from importlib import metadata
from uuid import uuid4

import pytest
from rich.cells import cell_len

import everwas
from everwas.client.store_format import FORMAT_VERSION
from everwas.ui.clock import Clock
from tests.support.activitywatch import free_port
from tests.support.cluster import EVERWAS, wait_until
from tests.support.data import ALWAYS, at, everwas_command, json_lines, observed_things, on_a_terminal, thing

NASTY = "\x1b[31m[bold]red[/bold]\x9b\u202e\n"


def test_reading_commands(dsn, store):
    first = thing(store, name="a", any=10**30)
    second = store.update_entity(first.version_id, {"name": "b", "link": first.version_id})
    observation = store.observe(second.version_id, second.version_id, at(0), at(1.5))

    [shown] = json_lines(dsn, "get", first.version_id)
    assert datetime.fromisoformat(shown.pop("recordedAt")) == first.recorded_at
    assert shown == {
        "entityId": str(first.entity_id),
        "versionId": str(first.version_id),
        "previousVersionId": None,
        "category": "business",
        "schemaVersionId": str(first.schema_version_id),
        "content": {"name": "a", "any": 10**30},
    }
    assert '"name":"a"' in everwas_command(dsn, "get", first.entity_id, "--as-of", first.recorded_at.isoformat()).stdout
    assert [v["content"]["name"] for v in json_lines(dsn, "history", first.entity_id)] == ["a", "b"]
    assert [v["versionId"] for v in json_lines(dsn, "list", "--containing", '{"name": "b"}')] == [
        str(second.version_id)
    ]
    assert [change["kind"] for change in json_lines(dsn, "changes", "--limit", "2")] == ["saved", "saved"]
    listed = everwas_command(dsn, "observations", "2026-03-01", "--time-zone", "Asia/Tokyo").stdout
    assert "Asia/Tokyo" in listed and "2026-03-01 21:00:00  0:01:30.000" in listed
    assert everwas_command(dsn, "trace", observation.entity_id).stdout.splitlines() == [
        f"{observation.version_id}",
        f"├─ /content/contentVersionId  {second.version_id}",
        f"│  └─ /content/link  {first.version_id}",
        f"└─ /content/observerVersionId  {second.version_id} (shown elsewhere)",
    ]
    assert str(first.entity_id) in everwas_command(dsn, "delete", first.version_id, status=1).stderr
    everwas_command(dsn, "delete", first.entity_id)
    for deleted in (first.entity_id, first.version_id):
        assert str(observation.entity_id) in everwas_command(dsn, "referrers", deleted).stdout


def test_stored_text_is_shown_and_never_obeyed(dsn, store):
    for minute, name in enumerate([NASTY, "漢字" * 40]):
        seen = thing(store, name=name)
        store.observe(seen.version_id, seen.version_id, at(60 * minute), at(60 * minute + 45))
    pictures = [["summary", "things", "2026-03-01", "--by", "/name"], ["timeline", "2026-03-01", "--by", "/name"]]
    for command in [*pictures, ["list"], ["observations", "all"], ["changes"], ["list", "--json"]]:
        shown = everwas_command(dsn, *command).stdout
        assert "\\u001b[31m[bold]" in shown and not set(shown) & set("\x1b\x9b\u202e"), command
        assert command not in pictures or max(map(cell_len, shown.splitlines())) <= 80
    assert "\\u6f22" in everwas_command(dsn, "list", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout
    assert json_lines(dsn, "list", "--type", "things")[0]["content"] == {"name": NASTY}
    assert "\x1b" not in everwas_command(dsn, "list", "--type", NASTY, status=1).stderr


def test_a_timeline_has_every_hour_of_a_long_day(dsn, store):
    seen = thing(store)
    store.observe(
        seen.version_id,
        seen.version_id,
        datetime(2026, 10, 25, 0, tzinfo=UTC),
        datetime(2026, 10, 25, 2, 10, tzinfo=UTC),
    )
    assert everwas_command(dsn, "timeline", "2026-10-25", "--time-zone", "Europe/Oslo").stdout.splitlines() == [
        "Sunday 2026-10-25 (Europe/Oslo), 30 minutes a cell",
        "        00    02    05    08    11    14    17    20    23",
        f"things │    ████▒{' ' * 41}│  2:10",
    ]


def test_buckets_in_an_open_range(dsn, store):
    observed_things(store, 3)

    def by_hour(*bounds):
        return json_lines(dsn, "summary", "things", *bounds, "--bucket", "hour")

    assert by_hour("all") == by_hour("2026-03-01", "2026-03-03") == by_hour("all", "2026-03-03") != []
    assert by_hour(at(1.5).isoformat()) == by_hour(at(1.5).isoformat(), "2026-03-03") != by_hour("all")
    assert by_hour("2030-01-01 12:00") == []
    assert by_hour("all", "2020-01-01") == []
    store.define_type("unseen", {})
    assert everwas_command(dsn, "summary", "unseen", "all", "--bucket", "day").stdout.startswith("unseen, all time")
    for start in ("all", "2030-01-01 12:00"):
        refusal = everwas_command(dsn, "summary", "things", start, "--bucket", "fortnight", status=1)
        assert "hour, day, week or month" in refusal.stderr


@pytest.mark.parametrize(
    "command", ["report", "devices", "category list", "category remove A", "entries", "export", "verify", "serve"]
)
def test_a_mistyped_folder_does_not_become_a_store(tmp_path, command):
    assert "There is no store in" in everwas_command(tmp_path / "typo", *command.split(), status=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_a_service_without_its_users_environment_makes_no_second_store(tmp_path):
    environment = {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)}
    command = [*EVERWAS, "import", f"http://127.0.0.1:{free_port()}", "--follow"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "There is no store in" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])


def test_a_new_store_is_announced(tmp_path):
    try:
        said = [everwas_command(tmp_path / "typo", "active", "add", "zoom").stderr for _ in range(2)]
        assert ["Made a new store" in each for each in said] == [True, False]
    finally:
        everwas_command(tmp_path / "typo", "server", "stop")


def test_the_version_needs_no_store(tmp_path):
    version = f"everwas {metadata.version('everwas')} (format {FORMAT_VERSION})\n"
    assert everwas_command(tmp_path / "none", "--version").stdout == version
    assert not (tmp_path / "none").exists()


def test_times_as_people_type_them():
    clock = Clock("Europe/Oslo")
    for text in ["2026-07-01 14:00", " 2026-07-01t14:00:00 ", "2026-07-01T12:00z", "2026-07-01 08:00:00-04:00"]:
        assert clock.moment(text) == datetime(2026, 7, 1, 12, tzinfo=UTC)
    start, end = clock.range("2026-03-29", None)
    assert end.astimezone(UTC) - start.astimezone(UTC) == timedelta(hours=23)
    assert clock.range("Yesterday", None)[1] == clock.moment("today") <= clock.moment("now")
    assert clock.moment("yesterday 14:00").time() == time(14)
    for text, cause in [
        ("01/02/2026", "not a time"),
        ("2026-10-25 02:30", "add an offset"),
        ("2026-03-29 02:30", "add an offset"),
    ]:
        with pytest.raises(everwas.Invalid, match=cause):
            clock.moment(text)


@pytest.mark.parametrize("command", [["forget", "all"], ["retire-field", "things", "/name"]])
def test_removing_shows_what_would_go_and_asks(dsn, store, command):
    observed_things(store, 2)

    def is_there():
        return bool(list(store.list_observations(*ALWAYS, containing={"name": "thing 0"})))

    assert "--yes" in everwas_command(dsn, *command, input="y\n", status=1).stderr
    status, shown = on_a_terminal(dsn, *command, typed="n\n")
    assert (status, "This would" in shown, is_there()) == (1, True, True)
    assert (on_a_terminal(dsn, *command, typed="y\n")[0], is_there()) == (0, False)
    assert set(json_lines(dsn, *command, "--yes")[0].values()) == {0}


def test_an_import_shows_progress_on_a_terminal(dsn, tmp_path):
    (tmp_path / "[a].csv").write_text("timestamp,duration\n2026-03-01T12:00:00Z,1\n")
    status, shown = on_a_terminal(dsn, "import", tmp_path / "[a].csv")
    assert status == 0 and "[a].csv" in shown and "━" in shown and "ADDED" in shown


def test_each_failure_is_one_line(dsn, new_database, tmp_path):
    (tmp_path / "file").touch()
    for target, arguments, cause in [
        (f"postgresql:///db?host={tmp_path}", ["list"], "its server is running"),
        (f"postgresql:///db?host={tmp_path}", ["migrate"], "its server is running"),
        (f"{dsn} dbname=missing", ["list"], '"missing" does not exist'),
        ("mysql://me:hunter2@db/x", ["list"], "DSN is malformed"),
        (new_database(""), ["list"], "run everwas migrate"),
        (tmp_path / "file", ["migrate"], "Cannot keep a store"),
        (tmp_path / "file", ["list"], "There is no store"),
        (dsn, ["get", uuid4()], "No entity or version"),
        (dsn, ["server", "stop"], "must be a folder"),
        (dsn, ["timeline", "--time-zone", "../x"], "IANA name"),
        (dsn, ["timeline", "--day-start", "04:00Z"], "without an offset"),
        (dsn, ["timeline", "0001-01-01", "--time-zone", "Asia/Tokyo"], "year 0001"),
        (dsn, ["list", "--matching", "$.["], "jsonpath"),
        (dsn, ["export", tmp_path / "no/folder"], "no/folder: No such file"),
    ]:
        [line] = everwas_command(target, *arguments, status=1).stderr.splitlines()
        assert cause in line and "hunter2" not in line


@pytest.mark.parametrize(
    "arguments",
    [
        ["nothing"],
        ["get", "no-id"],
        ["list", "--containing", "{"],
        ["forget", "all", "--containing", "null", "--yes"],
        ["forget", "all", "--containing", '{"app": "a", "app": "b"}', "--yes"],
        ["list", "--limit", "9" * 20],
        ["forget", "all", "--matching", "$.a == 1", "--matching=$.b == 1", "--yes"],
        ["list", "--type", "a", "--type", "b"],
    ],
)
def test_wrong_usage_has_status_two(dsn, arguments):
    assert "Usage" in everwas_command(dsn, *arguments, status=2).stderr


def test_a_closed_pipe_is_no_fault(dsn, store):
    observed_things(store, 500)
    with subprocess.Popen(
        [*EVERWAS, "--db", dsn, "list", "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert "entityId" in json.loads(process.stdout.readline())
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(
    "text, first, end",
    [
        ("2023", "2023-01-01", "2024-01-01"),
        ("2024-02", "2024-02-01", "2024-03-01"),
        ("2023-W02", "2023-01-09", "2023-01-16"),
        (" 2020w53", "2020-12-28", "2021-01-04"),
        ("2023-W02-3", "2023-01-11", "2023-01-12"),
        ("20230109", "2023-01-09", "2023-01-10"),
    ],
)
def test_a_period_means_just_that_period(text, first, end):
    clock = Clock("Europe/Oslo")
    assert clock.range_to_delete(text, None) == (clock.moment(first), clock.moment(end))


def test_this_and_last_periods():
    clock = Clock("Europe/Oslo")
    for unit in ("week", "month"):
        start, end = clock.range(f"this-{unit}", None)
        assert clock.range(f"last-{unit}", None)[1] == start <= clock.moment("now") < end
    assert (clock.moment("last-week").weekday(), clock.moment("last-month").day) == (0, 1)


@pytest.mark.parametrize(
    "arguments",
    [
        ["2026-03-01 11"],
        ["2026-03-01T11"],
        ["2026-03-01 01:00-02:00"],
        ["2026-03-01-02"],
        ["2026-03-01/02"],
        ["2026-03-01+01:00"],
        ["2026-03-01", "2130"],
        ["9999-12-31"],
        ["2026-W02"],
    ],
)
def test_no_spelling_widens_a_deletion(dsn, store, arguments):
    observed_things(store, 1)
    everwas_command(dsn, "forget", *arguments, "--yes", status=0 if arguments == ["2026-W02"] else 1)
    assert len(list(store.list_observations(*ALWAYS))) == 1


def test_a_posix_zone_in_the_environment(monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    assert Clock(None).moment("2026-03-01 09:00") == datetime(2026, 3, 1, tzinfo=UTC)
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    with pytest.raises(everwas.Invalid, match="TZ=CET-1CEST"):
        Clock(None)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_waiting_deletion_names_who_is_in_its_way_and_ends_with_its_command(dsn, db, store, ending):
    saved = thing(store)
    with db.transaction():
        thing(everwas.Store(db))
        with subprocess.Popen(
            [*EVERWAS, "--db", dsn, "delete", str(saved.entity_id)], stderr=subprocess.PIPE
        ) as process:
            assert f"another writer: process {db.info.backend_pid} (".encode() in process.stderr.readline()
            holder, waiter = store.writers()
            assert (holder.pid, holder.is_waiting, holder.state) == (db.info.backend_pid, False, "idle in transaction")
            assert (waiter.is_waiting, waiter.blocked_by, waiter.since > holder.since) == (True, [holder.pid], True)
            process.send_signal(ending)
    wait_until(lambda: not store.writers())
    assert store.get_entity(saved.entity_id) == saved


def test_closed_standard_streams(dsn):
    for redirection, arguments, cause in [(">&-", ["export"], "output is closed"), ("<&-", ["import", "-"], "empty")]:
        command = ["sh", "-c", f'"$@" {redirection}', "sh", *EVERWAS, "--db", dsn, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, cause in done.stderr, done.stderr.count("\n")) == (1, True, 1)


def test_the_help_shows_a_flag_without_a_value(dsn):
    for arguments in (["--help"], ["forget", "--help"]):
        assert "bool" not in everwas_command(dsn, *arguments).stdout.lower()
