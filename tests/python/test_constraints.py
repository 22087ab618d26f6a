"""Constraints, against the jsonschema package, and types made from JSON Schema."""

import re
from decimal import Decimal, localcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator, validators

import everwas
from tests.support.data import ALWAYS, SOAK, array_of, at, field, thing

numbers = (
    st.integers(-6, 6) | st.decimals(-3, 3, places=2) | st.sampled_from([10**30, Decimal("2.0"), Decimal("1e-30")])
)
texts = st.text("ab1 _-.\né😀", max_size=5)
counts = st.integers(0, 4)
atoms = st.sampled_from(
    ["a", "b", ".", r"\w", r"\d", r"\W", r"\s", r"\S", r"\.", "[^a]", r"[\d_-]", r"\x61", "é", "(a|1)"]
)
pieces = st.tuples(atoms, st.sampled_from(["", "", "*", "+", "?", "{2}", "{1,2}?"])).map("".join) | st.just(r"\b")
patterns = st.tuples(st.sampled_from(["", "^"]), st.lists(pieces, max_size=3).map("".join), st.sampled_from(["", "$"]))
bounds = dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], numbers)
bounds["multipleOf"] = st.sampled_from([2, Decimal("0.01"), Decimal("0.25")])


def definition(type_name, **optional):
    """With one or two of these keys, so that the first does not hide the rest."""
    chosen = st.lists(st.sampled_from(list(optional)), min_size=1, max_size=2)
    return chosen.flatmap(
        lambda keys: st.fixed_dictionaries({"type": st.just(type_name)} | {k: optional[k] for k in keys})
    )


CASES = st.one_of(
    st.tuples(
        definition("string", minLength=counts, maxLength=counts, enum=st.lists(texts, min_size=1, max_size=9)),
        st.lists(texts, max_size=6),
    ),
    st.tuples(definition("string", pattern=patterns.map("".join)), st.lists(texts, min_size=4, max_size=8)),
    st.tuples(definition("number", **bounds), st.lists(numbers, min_size=4, max_size=8)),
    st.tuples(definition("number", enum=st.lists(numbers, min_size=1)), st.lists(numbers, max_size=6)),
    st.tuples(
        definition("array", minItems=counts, maxItems=counts, uniqueItems=st.booleans()),
        st.lists(st.lists(st.sampled_from([1, Decimal("1.0"), "1", {"a": 1}, [], None]), max_size=4), max_size=6),
    ),
)


def _pattern(validator, pattern, instance, schema):
    # The package reads patterns as Python does, where \w is not ASCII and $ also matches before a last newline.
    plain = Draft202012Validator.VALIDATORS["pattern"]
    return plain(validator, "(?a)" + re.sub(r"\$$", r"\\Z", pattern), instance, schema)


Validator = validators.extend(Draft202012Validator, {"pattern": _pattern})


def outcome(store, content):
    try:
        store.create_entity("things", content)
    except everwas.Invalid as error:
        return error.rule, error.constraint, error.path


@pytest.mark.soaked
def test_constraints_mean_what_they_do_in_json_schema(store):
    seen = set()

    @settings(max_examples=3000 if SOAK else 400)
    @given(CASES)
    def check(case):
        schema, values = case
        store.define_type("things", store.fields_of({"type": "object", "properties": {"x": schema}}))
        for value in values:
            with localcontext(prec=100):
                broken = {("FIELD-1", e.validator, "/content/x") for e in Validator(schema).iter_errors(value)}
            found = outcome(store, {"x": value})
            assert found in (broken or {None})
            seen.add(found and found[1])

    check()
    assert len(seen) == 13 and store.verify() == []


@pytest.mark.parametrize(
    "name, good, bad",
    [
        ("date", ["2024-02-29", "0001-01-01"], ["2023-02-29", "2024-2-9", "2024-02-29T00:00:00Z", "", "2024-02-29\n"]),
        ("date-time", ["2024-02-29 10:00:00.1234567+01"], ["2024-02-29", "2024-02-29T10:00:00", "now"]),
        ("uuid", ["0190ABCD-0000-4000-8000-000000000001"], ["0190abcd000040008000000000000001"]),
    ],
)
def test_formats_keep_the_value_as_given(store, name, good, bad):
    store.define_type("things", {"x": array_of("string", format=name)})
    assert store.create_entity("things", {"x": [*good, None]}).content == {"x": [*good, None]}
    assert {outcome(store, {"x": [None, value]}) for value in bad} == {("FIELD-1", "format", "/content/x/1")}


def test_patterns_are_ascii_in_any_locale_and_bounded(store):
    store.define_type("things", {"x": field("string", pattern=r"^\w*$")})
    assert [bool(outcome(store, {"x": text})) for text in ("a" * 10_000, "a" * 10_001, "é", "a\n")] == [
        False,
        True,
        True,
        True,
    ]


@pytest.mark.parametrize(
    "type_name, constraint",
    [
        ("string", {"pattern": pattern})
        for pattern in [r"(a)\1", "(?=a)", "(?<!a)b", "(?i)a", "(", "a{999}", r"\pL", "a" * 1001, "***=a", "[]a]", 5]
    ]
    + [
        ("string", {"minimum": 1}),
        ("json", {"enum": [1]}),
        ("string", {"enum": []}),
        ("integer", {"enum": [1.5]}),
        ("string", {"enum": ["a", None]}),
        ("string", {"maxLength": -1}),
        ("string", {"minLength": "1"}),
        ("string", {"format": "email"}),
        ("number", {"multipleOf": 0}),
        ("reference", {"to": "Sites"}),
        ("reference", {"onDelete": "cascade"}),
    ],
)
def test_an_unusable_constraint_is_refused_with_its_path(store, type_name, constraint):
    batch = store.batch()
    schema = batch.create_type("things", {"x": field(type_name, **constraint)})
    batch.create_entity(schema.version_id, {"x": "a" if type_name == "string" else 1})
    with pytest.raises(everwas.Invalid) as refused:
        batch.submit()
    assert (refused.value.rule, refused.value.path) == ("SCHEMA-12", f"/content/fields/x/{next(iter(constraint))}")


def test_a_restricting_reference_holds_only_while_it_is_current(store):
    store.define_type("holders", {"of": array_of("reference", onDelete="restrict")})
    target = thing(store)
    store.update_entity(target.version_id, {})
    holder = store.create_entity("holders", {"of": [target.version_id]})
    with pytest.raises(everwas.Conflict) as refused:
        store.delete_entity(target.entity_id)
    assert (refused.value.rule, refused.value.version_id) == ("REFERENCE-2", holder.version_id)
    store.update_entity(holder.version_id, {"of": [holder.version_id]})
    store.delete_entity(target.entity_id)
    assert store.verify() == []
    store.delete_entity(holder.entity_id)


def test_forget_leaves_what_is_restricted_and_says_so(store):
    store.define_type("holders", {"of": field("reference", onDelete="restrict")})
    observer, contents = thing(store), [thing(store) for _ in range(3)]
    seen = [store.observe(observer.version_id, content.version_id, at(0)) for content in contents]
    for held in (seen[0], contents[1]):
        store.create_entity("holders", {"of": held.version_id})
    warnings = []
    assert store.forget(*ALWAYS, batch_size=1, on_warning=warnings.append) == everwas.Forgotten(2, 1, 2)
    assert warnings == ["1 of the observations stay, because a field with onDelete restrict refers to them."]
    store.retire_field("holders", "/of")
    assert (store.forget(*ALWAYS), store.verify()) == (everwas.Forgotten(1, 1, 0), [])


def test_retiring_what_made_elements_differ(store):
    store.define_type("things", {"x": array_of("object", fields={"a": field("integer")}) | {"uniqueItems": True}})
    store.create_entity("things", {"x": [{"a": 1}, {"a": 2}]})
    assert (store.retire_field("things", "/x/*/a"), store.verify()) == (1, [])


def test_an_old_process_does_not_undo_a_newer_type(store):
    old = store.define_type("things", {"a": field("string")})
    new = store.define_type("things", {"b": field("string")}, "Things")
    assert store.define_type("things", {"a": field("string")}, revert=False) == old
    assert store.define_type("things", {"b": field("string")}) == new
    saved = store.create_entity("things", {"a": ""}, schema_version_id=old)
    assert store.update_entity(saved.version_id, {"a": "b"}, schema_version_id=old).schema_version_id == old
    with pytest.raises(everwas.Invalid, match="not a Schema version of things"):
        store.create_entity("things", {}, schema_version_id=store.define_type("others", {}))
    assert store.define_type("things", {"a": field("string")}) not in (old, new)


def test_fields_of(store):
    def plain(type_name, nullable=False, **more):
        return {"type": type_name, "nullable": nullable, "required": False, **more}

    properties = {
        "kind": {"$ref": "#/$defs/Kind", "default": "a", "description": "ignored"},
        "one": {"const": 1, "x-ignored": True},
        "maybe": {"anyOf": [{"$ref": "#/$defs/Place"}, {"type": "null"}]},
        "either": {"type": ["integer", "null"], "minimum": 0},
        "listed": {"enum": ["a", None]},
        "free": {},
        "map": {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {}},
        "list": {"type": "array", "maxItems": 2},
    }
    definitions = {
        "Kind": {"type": "string", "enum": ["a", "b"], "title": "Kind", "description": "other"},
        "Place": {"type": "object", "properties": {"zip": {"type": "string"}}, "additionalProperties": False},
    }
    assert store.fields_of({"type": "object", "properties": properties, "required": ["one"], "$defs": definitions}) == {
        "kind": plain("string", enum=["a", "b"]),
        "one": plain("number", enum=[1], required=True),
        "maybe": plain("object", True, fields={"zip": plain("string")}),
        "either": plain("integer", True, minimum=0),
        "listed": plain("string", True, enum=["a"]),
        "free": plain("json", True),
        "map": plain("json"),
        "list": plain("array", maxItems=2, items={"type": "json", "nullable": True}),
    }


@pytest.mark.parametrize(
    "schema, name",
    [
        ({"not": {}}, "not"),
        ({"anyOf": [{"type": "string"}, {"type": "number"}]}, "anyOf"),
        ({"type": ["string", "number"]}, "type"),
        ({"type": "string", "format": "email"}, "format"),
        ({"type": "object", "additionalProperties": {"type": "string"}}, "additionalProperties"),
        ({"type": "object", "required": ["a"]}, "required"),
        ({"type": "array", "prefixItems": [{}]}, "prefixItems"),
        ({"minLength": 1}, "minLength"),
        ({"$ref": "#"}, r"\$ref"),
        ({"$ref": "#/properties/x"}, r"\$ref"),
        ({"$ref": "https://example.org/x"}, r"\$ref"),
        ({"allOf": [{"type": "string", "maxLength": 1}], "maxLength": 2}, "allOf"),
    ],
)
def test_an_assertion_that_cannot_be_kept_is_refused_by_name(store, schema, name):
    with pytest.raises(everwas.Invalid, match=f"{name}.* at #/properties/x"):
        store.fields_of({"type": "object", "properties": {"x": schema}})
