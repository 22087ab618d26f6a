"""summarize and view_sql. as_of, the filters and trace are held against the model."""

import itertools
from collections import defaultdict
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import everwas
from tests.support.cluster import value
from tests.support.data import ALWAYS, SOAK, THING_FIELDS, at, field, observed_things, thing

QUARTER = timedelta(minutes=15)
# Each is the day before the clocks change in that zone, if they do.
OCCASIONS = [
    ("UTC", "2026-02-28"),
    ("Europe/Oslo", "2026-03-28"),
    ("Europe/Oslo", "2026-10-24"),
    ("America/Havana", "2025-11-01"),
    ("America/Havana", "2026-03-07"),
    ("Australia/Lord_Howe", "2026-04-03"),
    ("Australia/Lord_Howe", "2026-10-02"),
    ("Asia/Kathmandu", "2026-05-30"),
    ("Pacific/Chatham", "2026-09-25"),
    ("Pacific/Apia", "2011-12-29"),
    ("CET", "2026-10-24"),
]


def bucket_start(moment, bucket, zone, day_start):
    """Steps back by quarter hours, or by days, to the start of the bucket."""
    if bucket == "hour":
        while True:
            local, before = moment.astimezone(zone), (moment - QUARTER).astimezone(zone)
            if local.minute == 0 or local.hour != before.hour:
                return moment
            moment -= QUARTER
    for back in itertools.count(-1):
        day = moment.astimezone(zone).date() - timedelta(days=back)
        start = datetime.combine(day, day_start, zone).astimezone(UTC)
        if start <= moment and {"day": True, "week": day.weekday() == 0, "month": day.day == 1}[bucket]:
            return start
    raise AssertionError


periods = st.tuples(
    st.integers(0, 250), st.sampled_from([0, 0, 1, 2, 5, 9, 40, 130]), st.sampled_from(["a", "b", None])
)


@pytest.mark.soaked
def test_summarize_equals_counting_quarter_hours(db):
    store = everwas.Store(db)
    observer = thing(store).version_id
    types = {name: store.define_type(name, THING_FIELDS) for name in ("seen", "presence")}

    @settings(max_examples=3000 if SOAK else 300)
    @given(
        st.sampled_from(OCCASIONS),
        st.lists(periods, min_size=1, max_size=10),
        st.none() | st.lists(periods, max_size=8),
        st.integers(0, 120),
        st.integers(1, 300),
        st.sampled_from([None, "hour", "hour", "day", "day", "week", "month"]),
        st.sampled_from([time(0), time(0, 30), time(2, 30), time(4)]),
    )
    def check(occasion, seen, presence, first, length, bucket, day_start):
        zone, origin = ZoneInfo(occasion[0]), datetime.fromisoformat(occasion[1]).replace(tzinfo=UTC)
        kept = set(range(first, first + length))
        if presence is not None:
            kept &= {n for start, size, name in presence if name != "b" for n in range(start, start + size)}
        members, covered = defaultdict(set), defaultdict(set)
        for number, (start, size, name) in enumerate(seen):
            for n in kept.intersection(range(start, start + max(size, 1))):
                key = (
                    bucket_start(origin + n * QUARTER, bucket, zone, day_start) if bucket else origin + first * QUARTER,
                    name,
                )
                members[key].add(number)
                covered[key] |= {n} if size else set()

        with db.transaction(force_rollback=True):
            batch = store.batch()
            for type_name, listed in [("seen", seen), ("presence", presence or [])]:
                for start, size, name in listed:
                    content = batch.create_entity(
                        types[type_name], {"any": name != "b"} | ({"name": name} if name else {})
                    )
                    batch.observe(
                        observer, content.version_id, origin + start * QUARTER, origin + (start + size) * QUARTER
                    )
            batch.submit()
            during = {} if presence is None else {"during": "presence", "during_containing": {"any": True}}
            rows = store.summarize(
                origin + first * QUARTER,
                origin + (first + length) * QUARTER,
                "seen",
                group_by="/name",
                bucket=bucket,
                time_zone=zone.key,
                day_start=day_start,
                **during,
            )
        assert len(rows) == len(members)
        assert {(r.bucket_start, r.key): (r.observations, r.covered) for r in rows} == {
            key: (len(members[key]), len(covered[key]) * QUARTER) for key in members
        }

    check()


def test_keys_and_filters(store, db):
    app = thing(store, name="old")
    renamed = store.update_entity(app.version_id, {"name": "new"})
    other = thing(store)
    for observer, link, minute in [(app, app, 0), (other, renamed, 3000)]:
        seen = thing(store, link=link.version_id, any={"a/b": [7, {"c": 1}], "-1": str(link.version_id)})
        store.observe(observer.version_id, seen.version_id, at(minute), at(minute + 1500))

    def keys(pointer, **more):
        return {row.key: row.observations for row in store.summarize(*ALWAYS, "things", group_by=pointer, **more)}

    assert keys("/link") == {str(app.entity_id): 2}
    assert keys("/any/-1") == {str(app.version_id): 1, str(renamed.version_id): 1}
    assert keys("/any/a~1b/0") == {"7": 2}
    assert keys("/any/a~1b/-1") == keys("/any/a~1b/01") == keys("/nothing") == keys(None) == {None: 2}
    assert keys(None, observer_id=other.entity_id) == keys(None, containing={"link": app.version_id}) == {None: 1}
    assert keys(None, during="things", during_observer_id=other.entity_id) == {None: 1}
    assert keys(None, referring_to=other.entity_id) == keys(None, matching="exists($.name)") == {}
    assert value(db, "SELECT covered::text FROM everwas.summarize('-infinity', 'infinity', 'things')") == "50:00:00"


def test_view_sql_has_a_typed_column_for_each_field_whatever_its_name(store, db):
    long = "é" * 40
    awkward = [
        "",
        "a'; DROP TABLE x; --",
        'b"c',
        "%s\\",
        "version_id",
        "version_id_2",
        "xmin",
        long + "1",
        long + "2",
        "é" * 31,
    ]
    store.define_type("odd", {"gone": field("boolean"), "n": field("integer"), "changed": field("string")})
    old = store.create_entity("odd", {"gone": True, "n": 1, "changed": "text"})
    store.define_type(
        "odd",
        dict.fromkeys(awkward, field("string"))
        | {"n": field("number"), "to": field("reference"), "changed": field("integer")},
    )
    store.create_entity("odd", {name: name for name in awkward} | {"n": 1.5, "to": old.version_id, "changed": 2})

    db.execute(f"CREATE TABLE odd AS {store.view_sql('odd')}".encode())
    found = db.execute("SELECT * FROM odd ORDER BY id")
    first, second = (
        dict(zip([column.name for column in found.description], row, strict=True)) for row in found.fetchall()
    )
    assert (first["id"], first["version_id"], first["gone"], first["changed"]) == (
        old.entity_id,
        old.version_id,
        True,
        "text",
    )
    assert (second["n"], second["to"], second["changed"], second["gone"]) == (1.5, old.version_id, 2, None)
    assert sorted(text for text in second.values() if isinstance(text, str)) == sorted(awkward)
    assert all(second[name] == name for name in ("version_id_2", 'b"c', "%s\\", "é" * 31))

    store.define_type("wide", {f"f{n}": field("string") for n in range(1598)})
    with pytest.raises(everwas.Invalid, match="more than a view can hold"):
        store.view_sql("wide")


def test_steps_are_what_one_call_for_each_gives(store):
    observed_things(store, 30)
    step = at(7) - at(0)
    assert store.summarize(at(1.5), at(25), "things", group_by="/name", step=step) == [
        row
        for start in (1.5, 8.5, 15.5, 22.5)
        for row in store.summarize(at(start), min(at(start + 7), at(25)), "things", group_by="/name")
    ]
    for bounds, options in [(ALWAYS, {"step": step}), ((at(0), at(1)), {"step": -step})]:
        with pytest.raises(everwas.Invalid):
            store.summarize(*bounds, "things", **options)
    with pytest.raises(everwas.Invalid, match="takes the place of bucket"):
        store.summarize(at(0), at(1), "things", step=step, bucket="hour")
