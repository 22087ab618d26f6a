"""Whatever reaches a function ends in a result or a problem, never in a raw error."""

import json
import resource
import sys
from pathlib import Path

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import everwas
from everwas.embedded.places import run_as, server_user
from tests.support.data import ALWAYS, SOAK, array_of, field, varied_store

pytestmark = pytest.mark.soaked
thorough = settings(max_examples=3000 if SOAK else 400)

ID = "0190abcd-0000-7000-8000-000000000001"
WORDS = [
    "type",
    "nullable",
    "required",
    "fields",
    "items",
    "object",
    "array",
    "string",
    "reference",
    "json",
    "integer",
    "id",
    "name",
    "link",
    "*",
    "0",
    "-1",
    ID,
]
letters = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
times = st.from_regex(
    r"(000[01]|9999|2024|2100)-(0[0-2]|1[23])-(0[01]|2[89]|3[0-2])[Tt ](00|2[34]):(00|59|60):"
    r"(00|59|60)(\.[09]{0,9})?([Zz]|[+-](00|1[56])(:?(00|59|60))?)",
    fullmatch=True,
)
texts = letters | st.sampled_from(WORDS) | times
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=8,
)


@pytest.fixture
def attempt(db, store):
    """Runs statements, undoes them, and lets only problems pass."""
    varied_store(store)

    def run(statement, *arguments, is_write=False):
        with db.transaction(force_rollback=True):
            try:
                db.execute(statement, arguments, prepare=False)
            except psycopg.Error as error:
                assert error.sqlstate.startswith("PT4"), error
                assert json.loads(error.diag.message_detail)["detail"] == error.diag.message_primary
                return False
            assert not is_write or everwas.Store(db).verify() == []
            return True

    return run


def places(value):
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else []
    for key, member in members:
        yield value, key
        yield from places(member)


def test_versions_with_any_part_replaced(store, attempt):
    batch = store.batch()
    page = {
        "type": "object",
        "nullable": False,
        "fields": {"to": {"type": "reference", "nullable": False, "required": True}},
    }
    schema = batch.create_type("odd", {"pages": {"type": "array", "nullable": False, "required": True, "items": page}})
    first = batch.create_entity(schema.version_id, {"pages": [{"to": schema.version_id}]})
    second = batch.update_entity(first, {"pages": []})
    seen = batch.observe(
        first.version_id,
        second.version_id,
        "2026-01-01T00:00:00Z",
        None,
        "UTC",
        batch.create_input_set([first.version_id]).version_id,
    )
    batch.update_entity(seen, batch.versions[-1]["content"] | {"observerVersionId": second.version_id})
    notes = next(store.list_entities("entity_schema", containing={"resourceName": "notes"}))
    batch.update_entity(notes, notes.content)
    batch.create_entity(notes.version_id, {"secret": "x"})
    outcomes = set()

    @thorough
    @given(st.data(), st.booleans())
    def check(data, skip_deleted):
        versions = json.loads(json.dumps(batch.versions, default=str))
        for _ in range(data.draw(st.integers(1, 2))):
            spots = list(places(versions))
            container, key = data.draw(st.sampled_from(spots))
            container[key] = data.draw(values | st.sampled_from([json.dumps(c[k]) for c, k in spots]).map(json.loads))
        outcomes.add(
            attempt("SELECT everwas.submit(%s, skip_deleted => %s)", json.dumps(versions), skip_deleted, is_write=True)
        )

    check()
    assert outcomes == {True, False}


def test_any_field_name_and_value(db, attempt):
    store = everwas.Store(db)

    @settings(thorough, max_examples=thorough.max_examples // 3)
    @given(texts.filter(lambda name: name != "id"), values)
    def check(name, anything):
        pointer = "/" + name.replace("~", "~0").replace("/", "~1")
        assert attempt("SELECT everwas.submit(%s)", json.dumps(anything)) is False
        attempt("SELECT everwas.define_type('notes', %s)", json.dumps(anything), is_write=True)
        with db.transaction(force_rollback=True):
            schema = store.define_type("odd", {name: {"type": "reference", "nullable": False, "required": True}})
            saved = store.create_entity("odd", {name: schema})
            store.observe(saved.version_id, saved.version_id, saved.recorded_at)
            assert [step.path for step in store.trace(saved.version_id)] == ["/content" + pointer]
            assert db.execute(store.view_sql("odd").encode()).fetchone()[3] == schema
            assert [row.key for row in store.summarize(*ALWAYS, "odd", group_by=pointer)] == [
                str(store.get_version(schema).entity_id)
            ]
            assert store.retire_field("odd", pointer, dry_run=True) == 1

    check()


def test_any_argument_of_any_routine(db, store, attempt):
    ids = [str(id) for change in store.changes() for id in (change.entity_id, change.version_id) if id]
    cursors = st.tuples(st.sampled_from(["entities", "observations", "referrers"]), st.just(ID) | texts, times).flatmap(
        lambda parts: st.sampled_from(["_".join(parts), "_".join(parts[:2])])
    )
    pointers = st.lists(texts | st.sampled_from(["any", "~", "~1", "99999999999"]), max_size=3).map(
        lambda names: "".join(f"/{name}" for name in names)
    )
    moments = [
        "infinity",
        "-infinity",
        "4713-11-24 BC",
        "0001-01-01Z",
        "2026-03-01Z",
        "2026-03-02Z",
        "10000-01-01Z",
        "294276-12-31Z",
    ]
    by_type = {
        "uuid": st.sampled_from([*ids, ID, "00000000-0000-0000-0000-000000000000"]),
        "text": texts | cursors | pointers,
        "jsonb": values.map(json.dumps),
        "jsonpath": st.sampled_from(
            [
                "$.name",
                "strict $.a.b > 1 / 0",
                "$x",
                '$.name like_regex "^t"',
                "$.name.datetime() < $.any.double()",
                '"12:00".datetime() < "12:00+01".datetime()',
            ]
        ),
        "integer": st.sampled_from(["-2147483648", "0", "1", "1000", "2147483647"]),
        "bigint": st.sampled_from(["-9223372036854775808", "0", "9223372036854775807"]),
        "boolean": st.sampled_from(["true", "false"]),
        "timestamp with time zone": st.sampled_from(moments),
        "time without time zone": st.sampled_from(["00:00", "23:59:59.999999", "24:00"]),
        "interval": st.sampled_from(["0", "1 microsecond", "1 day -23 hours", "1 month", "2147483647 days", "-1 hour"]),
        "text[]": st.sampled_from(["{}", "{NULL}", "{/name}", "{/name,/link}", "{{/name},{/any}}", "[3:3]={/name}"]),
        "uuid[]": st.sampled_from(["{}", "{NULL}", f"{{{ids[0]}}}", f"{{{{{ID}}},{{{ID}}}}}"]),
        "regprocedure": st.sampled_from(["jsonb_pretty(jsonb)", "jsonb_array_elements(jsonb)", "lower(text)", "1"]),
        "regclass": st.sampled_from(["pg_class", "pg_class_oid_index", "1"]),
        "anyelement": st.none(),
    }
    likely = {
        "resource_name": ["things"],
        "during": ["things"],
        "bucket": ["hour", "day", "week", "month"],
        "time_zone": ["Pacific/Apia"],
        "from_at": moments[1:5],
        "to_at": moments[5:],
    }
    routines = db.execute("""
        SELECT proname, prokind = 'p', pronargs - pronargdefaults, proargnames[:pronargs],
        proargtypes::regtype[]::text[] FROM pg_proc
        WHERE pronamespace = 'everwas'::regnamespace AND pronargs > 0
          AND proname NOT IN ('rebuild', 'refresh_activity', 'catch_up')
        ORDER BY 1""").fetchall()
    succeeded = set()

    @settings(thorough, max_examples=3 * thorough.max_examples)
    @given(st.sampled_from(routines), st.data())
    def check(routine, data):
        name, is_procedure, required, names, types = routine
        chosen = {}
        for place, (argument, type_name) in enumerate(zip(names, types, strict=True)):
            if place < required or data.draw(st.integers(0, 3)) == 0:
                odd = data.draw(st.integers(0, 9))
                chosen[argument] = (
                    None
                    if odd == 9
                    else data.draw(
                        st.sampled_from(likely[argument]) if argument in likely and odd < 7 else by_type[type_name]
                    )
                )
        chosen |= {"dry_run": "true"} if is_procedure else {}
        casts = {"sample": data.draw(st.sampled_from(["::pg_class", "::integer", "::everwas.version"]))}
        slots = ", ".join(f'"{argument}" => %s{casts.get(argument, "")}' for argument in chosen)
        call = f"everwas.{name}({slots})"
        if attempt(f"CALL {call}" if is_procedure else f"SELECT count(*) FROM {call}", *chosen.values()):
            succeeded.add(name)

    check()
    assert len(succeeded) > 10


def test_a_long_name_above_many_small_values_is_not_multiplied(store):
    name, elements = "k" * 1990, [{}] * 600_000
    store.define_type("wide", {name: array_of("object", fields={})})
    assert store.create_entity("wide", {name: elements}).content == {name: elements}
    store.define_type("wide", {"a": array_of("object", fields={name * 50: field("string", required=True)})})
    with pytest.raises(everwas.Invalid, match="SCHEMA-11"):
        store.create_entity("wide", {"a": elements[:11_000]})


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
@pytest.mark.parametrize(
    "element, count, status",
    [
        ("1e131071", 500_000, "PT413"),
        ("0e-16383", 500_000, "PT413"),
        ('"' + "x" * 1000 + '"', 20_000, "PT413"),
        ("[" * 2000 + "1e131071," * 9999 + "1" + "]" * 2000, 1, "PT400"),
    ],
    ids=["huge numbers", "long zeros", "text", "huge numbers, deep down"],
)
def test_input_past_a_limit_is_refused_under_a_memory_cap(db, element, count, status):
    pid = db.info.backend_pid
    used = int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * resource.getpagesize()
    assert run_as(server_user(), ["prlimit", f"--pid={pid}", f"--as={used + 400 * 2**20}"]).returncode == 0
    with pytest.raises(psycopg.Error) as refused:
        db.execute("SELECT everwas.submit(%s)", ['[{"entityId": [' + ",".join([element] * count) + "]}]"])
    assert refused.value.sqlstate == status
