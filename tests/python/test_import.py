"""Importing made-up files."""

import csv
import gzip
import io
import json
import random
import threading
from datetime import timedelta
from decimal import Decimal

import pytest

import everwas
from everwas import Counts
from tests.support.activitywatch import bucket, event, export
from tests.support.cluster import connect
from tests.support.concurrency import in_background, waiting
from tests.support.data import ALWAYS, SOAK, THING_FIELDS, at, everwas_command, json_lines, rows


def seen(store, name=None):
    return [
        (o.fact_range.lower, o.fact_range.upper - o.fact_range.lower, o.observed)
        for o in store.list_observations(*ALWAYS, name)
    ]


def names(store):
    return sorted(schema.content["resourceName"] for schema in store.list_entities("entity_schema"))


def test_each_kind_has_a_type_and_each_bucket_and_host_an_observer(store, load):
    same = [event(0, app="a")]
    load(
        export(
            bucket(same),
            bucket(same, host="desk"),
            bucket([event(0, status="afk")], "afk", "afkstatus"),
            bucket(same, "x", "My.New_Kind"),
            bucket([], "y", "empty"),
        )
    )
    assert names(store) == ["activity-observers", "afk-status", "app-windows", "aw-my-new-kind"]
    assert sorted(
        (o.content["bucket"], o.content["host"]) for o in store.list_entities(None, "activity-observers")
    ) == [
        ("afk", "laptop"),
        ("windows", "desk"),
        ("windows", "laptop"),
        ("x", "laptop"),
    ]
    assert len(list(store.list_entities(None, "app-windows"))) == 2
    assert seen(store, "aw-my-new-kind") == [(at(0), timedelta(seconds=1), {"extra": {"app": "a"}})]


def test_ids_never_change(store, load):
    """Stores hold these ids. If they moved, every import would add its events again."""
    load(export(bucket([event(0, 1.5, app="é", n=[1.50, 100, None, True, {"b": 0, "a": "\0"}])])))
    assert [str(change.version_id) for change in store.changes()] == [
        "00000000-0000-72a2-9ec6-365eda4c5c40",
        "00000000-0000-72a3-a131-a486209a35c7",
        "00000000-0000-7b2b-aca6-98bc68cc768f",
        "019ca945-0a00-75aa-a69c-b916a5fe68a8",
        "019ca945-0a00-783c-b6db-88a5146822ea",
    ]


def test_data_is_free_form(store, load):
    datas = [{}, {"app": None}, {"app": 7, "id": 1, "extra": [2]}, {"title": "t", "new": {"deep": 10**30}}]
    assert load(export(bucket([event(n, **data) for n, data in enumerate(datas)]))).total == Counts(added=4)
    assert [content for _, _, content in seen(store)] == [
        {},
        {"app": None},
        {"extra": datas[2]},
        {"title": "t", "extra": {"new": {"deep": 10**30}}},
    ]


def test_times_are_exact(store, load):
    text = export(bucket([{"timestamp": "2026-03-01T13:00:00.123456789+01:00", "duration": "D", "data": {}}]))
    load(text.replace('"D"', "8000000000.000001"))
    assert seen(store) == [
        (at(0) + timedelta(microseconds=123456), timedelta(seconds=8_000_000_000, microseconds=1), {})
    ]


def test_an_event_grows_and_never_shrinks(store, db, load):
    assert load(
        export(bucket([event(0, 5, a=1, b=2), event(0, 9, b=2, a=1.0), event(0, 7, a=1, b=2), event(0, 1, a=2)]))
    ).total == Counts(added=2, already_there=2)
    assert load(export(bucket([event(0, 20, a=1, b=2), event(1)]))).total == Counts(added=1, grown=1)
    before = rows(db)
    assert load(export(bucket([event(0, 9, a=1, b=2), event(1)]))).total == Counts(already_there=2)
    assert rows(db) == before
    [grown] = store.list_observations(*ALWAYS, containing={"extra": {"a": 1}})
    assert [v.content["endAt"] for v in store.list_versions(grown.entity_id)] == [
        "2026-03-01T12:00:09Z",
        "2026-03-01T12:00:20Z",
    ]


def test_a_users_correction_stands(store, load):
    load(export(bucket([event(0, 600)])))
    [observation] = store.list_observations(*ALWAYS)
    store.update_entity(observation.version_id, observation.content | {"endAt": at(1), "timeZone": "UTC"})
    assert load(export(bucket([event(0, 600)]))).total == Counts(already_there=1)
    assert load(export(bucket([event(0, 660)]))).total == Counts(grown=1)
    assert store.get_entity(observation.entity_id).content == observation.content | {
        "endAt": "2026-03-01T12:11:00Z",
        "timeZone": "UTC",
    }


def test_what_was_deleted_stays_deleted(store, db, load):
    load(export(bucket([event(n) for n in range(4)])))
    first, second, *_ = store.list_observations(*ALWAYS)
    store.delete_entity(first.entity_id)
    store.delete_entity(store.get_version(second.content["contentVersionId"]).entity_id)
    store.forget(at(2), at(3))
    before = rows(db)
    assert load(export(bucket([event(0), event(1, 50), event(2, 50), event(2), event(3)]))).total == Counts(
        already_there=1, left_out=4
    )
    assert rows(db) == before


def test_deleting_an_observer_or_a_type_blocks_no_new_event(store, load):
    load(export(bucket([event(0)])))
    store.delete_entity(next(store.list_entities(None, "activity-observers")).entity_id)
    assert load(export(bucket([event(0)]))).total == Counts(already_there=1)
    assert list(store.list_entities(None, "activity-observers")) == []
    assert load(export(bucket([event(0, 9), event(1)]))).total == Counts(added=1, left_out=1)
    for category in ("observation", "business", "entity_schema"):
        for entity in list(store.list_entities(category)):
            store.delete_entity(entity.entity_id)
    assert load(export(bucket([event(0), event(1), event(2)]))).total == Counts(added=1, left_out=2)
    assert len(seen(store, "app-windows")) == 1


def test_a_retired_title_does_not_come_back(store, db, load):
    load(export(bucket([event(0, title="secret")])))
    store.retire_field("app-windows", "/title")
    assert load(export(bucket([event(0, title="secret"), event(1, title="secret", app="a")]))).total == Counts(
        added=1, already_there=1
    )
    assert "secret" not in str(rows(db))


def test_a_type_of_the_users_own_is_not_taken_over(store, load):
    store.define_type("app-windows", {})
    with pytest.raises(everwas.Conflict, match="app-windows, which a type of your own has") as refused:
        load(export(bucket([event(0)])))
    assert refused.value.rule == "ACTIVITY-1"


def test_unstorable_characters_are_replaced_and_counted(dsn, store, file):
    text = export(
        bucket([event(0, title="a\0b\ud83d 😀", **{"k\0": 1, "k\ud800": 2}), event(0, title="a\0b\ud83e 😀")])
    )
    assert "U+FFFD: 6." in everwas_command(dsn, "import", file(text)).stdout
    assert sorted((content for _, _, content in seen(store)), key=len) == [
        {"title": "a\ufffdb\ufffd 😀"},
        {"title": "a\ufffdb\ufffd 😀", "extra": {"k\ufffd": 1, "k\ufffd\ufffd": 2}},
    ]


def test_unusable_events_are_named_and_the_rest_go_in(dsn, store, file):
    bad = {
        "negative": event(1, -1),
        "no offset": event(2) | {"timestamp": "2026-03-01T12:00:00"},
        "not a time": {},
        "not a number": event(3, True),
        "outside the years": event(4, 1e300),
        "data is not": event(5) | {"data": []},
        "event is not": 5,
        "levels deep": event(6, deep=json.loads("[" * 70 + "]" * 70)),
        "over 10 MiB": event(7, title="x" * 11_000_000),
    }
    path = file(export(bucket([event(0), *bad.values(), event(9)])))
    errors = everwas_command(dsn, "import", path, status=1).stderr.splitlines()
    for number, cause in enumerate(bad, start=2):
        assert any(f"{path}, event {number} of windows: " in line and cause in line for line in errors), cause
    assert (len(errors), [start for start, _, _ in seen(store)]) == (len(bad), [at(0), at(9)])
    assert len(list(store.list_entities(None, "app-windows"))) == 2


def test_every_layout_of_an_export_is_the_same(store, load):
    one = bucket([event(0, app="a"), event(1, app="b")])
    assert load(export(one)).total == Counts(added=2)
    for text in [
        json.dumps(one),
        json.dumps({"windows": one}),
        json.dumps({"buckets": {"windows": one}}, sort_keys=True, indent=2),
        "\ufeff" + export(one) + "\r\n",
    ]:
        assert load(text).total == Counts(already_there=2)
    assert load(gzip.compress(export(one).encode()), "export.JSON.GZ").total == Counts(already_there=2)


def test_a_cut_file_says_how_much_was_saved_and_can_be_completed(dsn, load, file):
    text = export(bucket([event(n) for n in range(1500)]))
    cut = text[: text.index(at(1200).isoformat())]
    message = everwas_command(dsn, "import", "-", input=cut, status=1).stderr
    assert "standard input: The file is cut short" in message and "1200 of its items are saved" in message
    assert load(text).total == Counts(added=300, already_there=1200)


@pytest.mark.parametrize(
    "content, name, cause",
    [
        (b"", "f", "empty"),
        (b"hello\n", "f", "none of the formats"),
        (b'{"a": {"b": 1}}', "f", "none of the formats"),
        (b"[1, 2]", "f", "none of the formats"),
        (b"\x89PNG\r\n", "f", "not UTF-8"),
        ("timestamp,duration".encode("utf-16"), "f", "not UTF-8"),
        (b'{"buckets": {"\xff": 1}}', "f", "not UTF-8"),
        (b'{"buckets": {}} {', "f", "not valid JSON"),
        (b'{"events": []}', "f", "no bucket id"),
        (b"plain", "f.gz", "gzip"),
        (gzip.compress(b"timestamp,duration\n", mtime=0)[:-9], "f.gz", "cut short"),
        (b'{"record": "header", "everwasExport": 1}', "f", "everwas restore"),
        (b"timestamp,duration,app,App\n", "f", "twice"),
        (b'timestamp,duration,app\n2026-03-01T12:00:00Z,1,"cut', "f", "cut short"),
    ],
)
def test_files_that_cannot_be_read(load, content, name, cause):
    with pytest.raises(everwas.Invalid, match=f"{cause}.* 0 of its items"):
        load(content, name)


def test_a_missing_file_stops_no_other(dsn, file, tmp_path):
    done = everwas_command(
        dsn, "import", tmp_path / "missing", tmp_path, file(export(bucket([event(0)]))), "--json", status=1
    )
    assert "No such file" in done.stderr and "Is a directory" in done.stderr
    assert json.loads(done.stdout)["added"] == 1


TABS = [
    ["timestamp", "duration", "url", "title", "audible", "tabCount"],
    ["2026-03-01T12:00:00.5Z", "1234.5", "https://a.example/", 'He said "a; b, c"\nand left', "false", "8"],
    ["2026-03-01T12:01:00Z", "0.25", "https://b.example/", "", "true", ""],
]


def as_csv(table, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(table)
    return text.getvalue()


def with_durations(*durations):
    return [TABS[0], *([row[0], duration, *row[2:]] for row, duration in zip(TABS[1:], durations, strict=True))]


def test_csv_as_spreadsheets_save_it(store, load):
    assert load(as_csv(TABS, lineterminator="\n")).total == Counts(added=2)
    assert seen(store, "browser-tabs") == [
        (
            at(0.5 / 60),
            timedelta(seconds=1234.5),
            {"url": TABS[1][2], "title": TABS[1][3], "audible": False, "tabCount": 8},
        ),
        (at(1), timedelta(seconds=0.25), {"url": TABS[2][2], "title": "", "audible": True}),
    ]
    for text in [
        "\ufeff" + as_csv(TABS),
        as_csv([["id", *TABS[0]], ["1", *TABS[1]], ["2", *TABS[2]]], quoting=csv.QUOTE_ALL),
        "sep=;\r\n" + as_csv(with_durations("1234,5", "0,25"), delimiter=";"),
        as_csv(with_durations("1.234,50", "2,5E-01"), delimiter=";"),
        as_csv(with_durations("1,234.50", "0,250"), delimiter="\t"),
        as_csv([["My tabs", "", ""], [], TABS[0], [""] * 6, TABS[1], [], TABS[0], TABS[2], []]),
        as_csv([[f" {name.upper()} " for name in TABS[0]], [*TABS[1][:4], "FALSE", "8.0"], TABS[2]]),
        as_csv([["", *row[::-1], ""] for row in TABS]),
    ]:
        assert load(text).total == Counts(already_there=2), text


def test_doubtful_csv_rows_are_refused_by_line(load):
    report = load(
        as_csv([*with_durations("1,234", "1"), TABS[2][:3], [*TABS[2], "stray"], [TABS[2][0], "", *TABS[2][2:]]])
    )
    assert report.total == Counts(added=1, refused=4)
    for refusal, (line, cause) in zip(
        report.refusals,
        [(2, "decimal or a thousands"), (5, "cut short"), (6, "no column"), (7, "not a number")],
        strict=True,
    ):
        assert refusal.where == f"line {line}" and cause in refusal.cause


def test_spaces_after_commas_and_an_id_in_the_data(store, load):
    row = "7, 2026-03-01T12:00:00Z, 1, afk, "
    assert load(f"id, timestamp, duration, status, id\n{row}A\n{row}B\n").total == Counts(added=2)
    contents = sorted((content for _, _, content in seen(store)), key=str)
    assert contents == [{"status": "afk", "extra": {"id": name}} for name in "AB"]


def test_a_dot_is_ambiguous_beside_decimal_commas(load):
    assert load(as_csv(with_durations("0,5", "1.234"), delimiter=";")).total == Counts(added=1, refused=1)


def test_options_name_the_bucket_of_a_csv_file(dsn, store, load, file):
    load(export(bucket([event(0, 1.5, app="a")])))
    path = file("timestamp,duration,app\n2026-03-01T12:00:00Z,1.5,a\n")
    assert json_lines(dsn, "import", path, "--bucket", "windows", "--host", "laptop")[0]["alreadyThere"] == 1
    assert json_lines(dsn, "import", path, "--type", "other")[0]["added"] == 1
    assert len(seen(store, "aw-other")) == 1


def test_a_wrong_type_does_not_block_the_right_one(store, load):
    text = "timestamp,duration,app\n2026-03-01T12:00:00Z,1.5,a\n"
    for slip in ("app-window", "CurrentWindow", "afk_status"):
        with pytest.raises(everwas.Invalid, match="did you mean"):
            load(text, bucket_type=slip)
    assert list(load(text, bucket_type="windows").sources) == ["csv:aw-windows:app on unknown"]
    store.forget(*ALWAYS, "aw-windows")
    assert load(text, bucket_type="app-windows").total == Counts(added=1)
    assert load(text).total == Counts(already_there=1)


@pytest.fixture
def versions(store):
    batch = store.batch()
    schema = batch.create_type("things", THING_FIELDS)
    first = batch.create_entity(schema.version_id, {"any": "N"})
    batch.update_entity(first, {"link": first.version_id})
    return [
        json.dumps(version, default=str).replace('"N"', "[1e400, 0.10000000000000000001]") for version in batch.versions
    ]


def test_versions_as_lines_or_as_an_array(store, load, versions):
    assert load("\ufeff" + "\r\n\r\n".join(versions)).total == Counts(added=3)
    assert load("[\n" + ",\n".join(versions) + "]").total == Counts(already_there=3)
    [entity] = store.list_entities("business")
    assert store.get_version(entity.previous_version_id).content == {
        "any": [10**400, Decimal("0.10000000000000000001")]
    }
    store.delete_entity(entity.entity_id)
    assert load("\n".join(versions)).total == Counts(already_there=1, left_out=2)


def test_bad_lines_are_named_and_the_rest_go_in(load, versions):
    lines = [
        versions[0],
        "1, 2",
        versions[2],
        "{}",
        versions[0].replace("things", "\\u0000"),
        *versions[1:],
        versions[1][:30],
    ]
    report = load("\n".join(lines))
    assert report.total == Counts(added=3, refused=5)
    causes = {refusal.where: refusal.cause for refusal in report.refusals}
    assert "VERSION-4" in causes["line 3"] and "missing" in causes["line 4"] and "cut short" in causes["line 8"]
    assert sorted(causes) == ["line 2", "line 3", "line 4", "line 5", "line 8"]


def test_two_imports_at_once(dsn, db, store, load, file):
    load(export(bucket([event(0, 1)])))
    with everwas.connect(dsn) as other:
        with db.transaction():
            db.execute("SELECT FROM everwas.writer_turn FOR UPDATE")
            runs = []
            for client, duration in [(store, 2), (other, 3)]:
                runs.append(
                    in_background(
                        everwas.import_file, client, file(export(bucket([event(0, duration)])), str(duration))
                    )
                )
                waiting(dsn, len(runs))
        assert [run.result().total for run in runs] == [Counts(grown=1)] * 2
    assert seen(store) == [(at(0), timedelta(seconds=3), {})]


def test_an_import_uses_the_store_from_its_callers_thread_alone(dsn, file):
    """The reading thread outlives a failed import, by when its connection may be closed or in other use."""
    users = set()

    class Watched(everwas.Store):
        def _run(self, call):
            users.add(threading.current_thread())
            return super()._run(call)

    path = file(export(bucket([event(0, 1)]), bucket([event(0, 1, status="afk")], "afk", "afkstatus")))
    with connect(dsn) as lent:
        assert everwas.import_file(Watched(lent), path).total == Counts(added=2)
    assert users == {threading.current_thread()}


def test_an_import_needs_autocommit(dsn, file):
    with connect(dsn, autocommit=False) as lent, pytest.raises(everwas.Invalid, match="autocommit"):
        everwas.import_file(everwas.Store(lent), file("timestamp,duration\n"))


@pytest.mark.soaked
def test_mangled_files_end_in_a_report_or_a_message(store, load, versions):
    samples = [
        export(bucket([event(0, 1.5, app="a", n=[1, {"b": None}]), event(1)])),
        as_csv(TABS),
        "\n".join(versions),
        f"[{','.join(versions)}]",
    ]
    samples.append(json.dumps(json.loads(samples[0]), sort_keys=True))
    pieces = [
        *(bytes([byte]) for byte in b'{}[]",:;\\\n\r\0\xff-.e9'),
        b"",
        b"null",
        b"NaN",
        b"1e999999999999999999999",
        b"9" * 5000,
        b"\\ud800",
        b"\xed\xa0\x80",
        b"[" * 2000,
        b'"events":[],',
    ]
    chance, outcomes = random.Random(3), set()
    for _ in range(8000 if SOAK else 300):
        data = bytearray(chance.choice(samples).encode())
        for _ in range(chance.randint(1, 3)):
            place = chance.randrange(len(data))
            data[place : place + chance.choice([0, 1, 1, 8])] = chance.choice(pieces)
        try:
            outcomes.add("refusals" if load(bytes(data)).refusals else "whole")
        except everwas.Invalid:
            outcomes.add("unreadable")
    assert (outcomes, store.verify()) == ({"refusals", "whole", "unreadable"}, [])
