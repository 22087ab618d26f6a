"""What a model's write returns, and every later read, equals what was given; or the write is refused by name."""

import enum
from collections import deque
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from psycopg_pool import ConnectionPool
from pydantic import AfterValidator, BaseModel, Field, JsonValue, create_model

import everwas
from tests.support.cluster import connect


class Kind(enum.Enum):
    CAT = "cat"
    DOG = "dog"


class Cat(BaseModel):
    kind: Literal[Kind.CAT] = Kind.CAT
    weight: float = 0.1


class Dog(BaseModel):
    kind: Literal[Kind.DOG] = Kind.DOG
    price: Decimal = Decimal("1.10")


class Puppy(Dog):
    age: int = 1


class Tree(BaseModel):
    below: list["Tree"] = []


class Point(NamedTuple):
    x: float
    y: str


Hashed = Annotated[str, AfterValidator(lambda text: f"hash:{text}")]
Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
KEPT = [
    (dict[str, Any], {"a": 0.1, "b": [0.5, 1e-7, 2.0, {"c": None}]}, "json"),
    (Any, 0.1, "json"),
    (Annotated[str, pydantic.PlainValidator(lambda text: f"hash:{text}")], "x", "json"),
    (JsonValue, {"a": [0.1, True]}, "json"),
    (Literal[Kind.CAT], Kind.CAT, "string"),
    (Literal[0.1, "a"], 0.1, "json"),
    (float, 1e23, "number"),
    (Decimal, "0.1", "number"),
    (Decimal, "0.12345678901234567890", "number"),
    (time, "09:30:00.5+02:00", "string"),
    (timedelta, timedelta(days=400, microseconds=1), "string"),
    (datetime, "2026-01-01T09:00:00+05:30", "string"),
    (pydantic.UUID4, "0b5f2f1c-6c0f-4f0e-9d55-6f1f3a2b7c11", "string"),
    (pydantic.HttpUrl | None, "https://example.com/a?b", "string"),
    (pydantic.EmailStr, "ann@example.com", "string"),
    (pydantic.Base64Str, "dGVh", "string"),
    (Path, "/a/b", "string"),
    (IPv4Address, "192.0.2.1", "string"),
    (bytes, b"tea", "string"),
    (dict[str, int], {"a": 1}, "json"),
    (dict[int, Decimal], {1: "2.50", 2: "0.1"}, "json"),
    (dict[Kind, date], {"cat": "2026-01-01"}, "json"),
    (dict[str, Tree], {"a": {"below": [{}]}}, "json"),
    (Pet, Cat(), "json"),
    (list[Pet], [Dog(), Cat()], "array"),
    (int | str | None, "1", "json"),
    (tuple[int, time], (1, "09:00"), "array"),
    (Point, (0.1, "a"), "array"),
    (frozenset[timedelta], [1], "array"),
    (deque[int], [1, 2], "array"),
    (pydantic.RootModel[list[Hashed]], ["x"], "array"),
    (create_model("Plain", __config__={"use_enum_values": True}, kind=Kind), {"kind": "cat"}, "object"),
    (Hashed, "x", "string"),
    (Annotated[str, pydantic.BeforeValidator(lambda text: text + uuid4().hex)], "x", "string"),
    (
        Annotated[str, pydantic.BeforeValidator(lambda s: s[::-1]), pydantic.PlainSerializer(lambda s: s[::-1])],
        "ab",
        "string",
    ),
]


@pytest.mark.parametrize("beside", [str, Hashed], ids=["alone", "beside a validator"])
def test_values_come_back_as_they_were_given(store, beside):
    # The last one needs its validator, which a value that is read without validators cannot have.
    for n, (annotation, value, stored_as) in enumerate(KEPT if beside is str else KEPT[:-1]):
        model = create_model("Holder", name=str, other=beside, value=annotation)
        holders, instance = store.model(f"holders{n}", model, unique=["name"]), model(name="a", other="b", value=value)
        saved = holders.create(instance)
        again = holders.put(saved.content)
        read = [saved, again, holders.get(saved.entity_id), holders.find(name="a"), *holders.page().rows]
        assert [(each.content, repr(each.content)) for each in read] == [(instance, repr(instance))] * 5
        assert again.outcome == "unchanged"
        assert store.get_version(holders.schema_version_id).content["fields"]["value"]["type"] == stored_as


@pytest.mark.parametrize(
    "annotation, value, path",
    [
        (dict[str, Any], {"at": date(2026, 1, 1)}, "/value/at"),
        (dict[str, Any], {"price": Decimal("0.1")}, "/value/price"),
        (Any, [(1, 2)], "/value/0"),
        (Any, {1: 2}, "/value/1"),
        (Any, Tree(), "/value"),
        (Any, object(), "/value"),
        (Any, 1e23, "/value"),
        (date | str, date(2026, 1, 1), "/value"),
        (list[Dog], [Dog(), Puppy()], "/value/1/age"),
        (Annotated[str, Field(default="", exclude=True)], "x", "/value"),
        (pydantic.SecretStr, "x", "/value"),
        (float, float("nan"), "/value"),
        (bytes, b"\xff", "/value"),
        (datetime, datetime(2026, 1, 1), "/value"),
    ],
)
def test_what_would_not_come_back_is_refused_by_name(store, annotation, value, path):
    model = create_model("Holder", name=str, value=annotation)
    holders = store.model("holders", model, unique=["name"])
    for write in (holders.create, holders.put):
        with pytest.raises(everwas.Invalid, match=f"^{path} cannot be saved") as refused:
            write(model(name="a", value=value))
        assert refused.value.path == f"/content{path}"
    assert holders.page().rows == []


def test_any_json_comes_back_or_is_refused(store):
    model = create_model("Holder", value=JsonValue)
    holders = store.model("holders", model)
    scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text()

    @settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4))
    def check(value):
        try:
            saved = holders.create(model(value=value))
        except everwas.Invalid as error:
            assert error.path.startswith("/content/value")
        else:
            assert saved.content.value == holders.get(saved.entity_id).content.value == value

    check()


@dataclass
class Person:
    name: Annotated[str, Field(max_length=3)]
    born: Annotated[date, Field(ge=date(1900, 1, 1))] = date(2000, 1, 1)


@pytest.mark.parametrize("opened", [connect, lambda dsn: connect(dsn, autocommit=False), ConnectionPool])
def test_a_refused_write_saves_nothing_and_the_databases_problem_comes_first(dsn, store, opened):
    people, old = store.model("people", Person, unique=["name"]), Person("Bo", date(1899, 1, 1))
    with opened(dsn, **({"open": True} if opened is ConnectionPool else {})) as connection:
        own = people.using(connection)
        saved = own.create(Person("Ann"))
        for write, index in [(lambda: own.update(saved, old), None), (lambda: own.put([Person("Cy"), old]), 1)]:
            with pytest.raises(everwas.Invalid, match=r"/born .* 1900-01-01") as refused:
                write()
            assert refused.value.index == index
        with pytest.raises(everwas.Invalid, match="FIELD-1"):
            own.create(Person("Dorothy"))
    assert list(people.list()) == [saved]


def test_a_subclass_may_add_no_field_and_a_dataclass_is_coerced(store):
    dogs, people = store.model("dogs", Dog), store.model("people", Person)
    with pytest.raises(everwas.Invalid, match="/age"):
        dogs.create(Puppy())
    assert dogs.create(create_model("Hound", __base__=Dog)()).content == Dog()
    assert people.create(Person("Ann", "2000-01-01")).content == people.create({"name": "Ann"}).content == Person("Ann")


def test_a_record_that_a_model_cannot_read_is_named(store):
    people = store.model("people", Person)
    saved = store.create_entity("people", {"name": "Ann", "born": "1800-01-01"})
    with pytest.raises(everwas.Conflict, match=f"/born of the entity {saved.entity_id}: .* Correct the entity"):
        people.page()


def test_what_another_caller_spelt_differently_is_read(store):
    model = create_model("Holder", free=JsonValue, due=pydantic.FutureDate, secret=Hashed)
    holders = store.model("holders", model)
    store.create_entity("holders", {"free": [Decimal("0.10")], "due": "2001-01-01", "secret": "x"})
    assert dict(holders.page().rows[0].content) == {"free": [0.1], "due": date(2001, 1, 1), "secret": "x"}


@pytest.mark.parametrize("fold", [0, 1])
def test_a_time_in_a_repeated_hour_is_saved(store, fold):
    model, at = create_model("Holder", at=datetime), datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Paris"))
    saved = store.model("holders", model).create(model(at=at.replace(fold=fold)))
    assert saved.content.at == datetime(2026, 10, 25, fold, 30, tzinfo=UTC)


def test_a_dataclass_is_not_initialised_twice(store):
    @dataclass(frozen=True)
    class Login:
        password: str

        def __post_init__(self):
            object.__setattr__(self, "password", f"hash:{self.password}")

    assert store.model("logins", Login).create(Login("x")).content.password == "hash:x"


def _lowered(text):
    return text.lower()


_lowered.__module__ = "pydantic_helpers"


def _with_old_validator():
    with pytest.warns(DeprecationWarning):
        return {"__validators__": {"lower": pydantic.validator("cls")(lambda cls, text: text.lower())}}


@pytest.mark.parametrize(
    "annotation, options",
    [
        (Annotated[str, AfterValidator(_lowered)], dict),
        (Annotated[str, pydantic.PlainValidator(_lowered, json_schema_input_type=str)], dict),
        (Annotated[str, pydantic.StringConstraints(to_lower=True)], dict),
        (str, lambda: {"__config__": {"str_to_lower": True}}),
        (str, _with_old_validator),
    ],
)
def test_no_validator_changes_what_is_stored_whatever_its_form(store, annotation, options):
    people = store.model("people", create_model("Person", cls=annotation, **options()))
    assert people.get(store.create_entity("people", {"cls": "Ann@X.org"}).entity_id).content.cls == "Ann@X.org"


def test_validators_still_read_an_earlier_shape_and_set_private_attributes(store):
    class Renamed(BaseModel):
        title: str = ""
        token: UUID = Field(default_factory=uuid4)
        _length: int = 0

        @pydantic.model_validator(mode="before")
        @classmethod
        def from_name(cls, data):
            return {"title": data["name"], "token": UUID(int=1)} if "name" in data else data

        @pydantic.model_validator(mode="after")
        def measure(self):
            self._length = len(self.title)
            return self

    store.model("people", Person).create(Person("Ann"))
    with pytest.warns(UserWarning, match="/born"):
        renamed = store.model("people", Renamed)
    renamed.create(new := Renamed(title="Dr"))
    assert [record.content for record in renamed.list()] == [Renamed(title="Ann", token=UUID(int=1)), new]


@pytest.mark.parametrize("kind, factory", [(UUID, uuid4), (date, date.today), (datetime, lambda: datetime.now(UTC))])
def test_a_new_field_is_never_made_up(store, kind, factory):
    def with_field(kind, factory):
        newer = make_dataclass("Newer", [("added", kind, field(default_factory=factory))], bases=(Person,))
        return store.model("people", newer), newer

    saved = store.model("people", Person).create(Person("Ann"))
    assert with_field(list[str], list)[0].get(saved.entity_id).content.added == []
    with pytest.warns(UserWarning, match="/added"):
        people, newer = with_field(kind, factory)
    with pytest.raises(everwas.Conflict, match=f"/added of the entity {saved.entity_id}: .*default_factory"):
        people.get(saved.entity_id)
    people.update(saved, mended := newer("Ann"))
    assert people.get(saved.entity_id).content == mended


def test_values_that_are_stored_as_text_serve_as_keys_and_bounds(store):
    model = create_model("Slot", at=time)
    slots = store.model("slots", model, unique=["at"])
    early, late = slots.put([model(at=time(9)), model(at=time(17))])
    assert (slots.find(at=time(9)), slots.page(order_by="at", at_least=time(12)).rows) == (early, [late])


def test_a_reference_is_never_hidden_inside_json(store):
    link = create_model("Link", to=Annotated[UUID, everwas.Reference("sites")])
    for annotation in (dict[str, link], link | Dog, tuple[link, int]):
        with pytest.raises(everwas.Invalid, match="/properties/value"):
            store.model("holders", create_model("Holder", value=annotation))
