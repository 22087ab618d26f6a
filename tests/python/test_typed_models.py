"""Typed models, the real SQLAlchemy and Django, and the pytest plugin."""

import enum
import pickle
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, TypeAdapter

import everwas
from tests.support.data import thing


class Grade(enum.Enum):
    FINE = "fine"


@dataclass
class Site:
    code: str
    grade: Grade | None = None


class Instrument(BaseModel):
    serial: str = Field(max_length=20)
    price: Decimal = Field(ge=0, max_digits=8, decimal_places=2)
    due: date | None = None
    tags: set[str] = set()
    site: Annotated[UUID, everwas.Reference("sites", on_delete="restrict")]
    spare_of: Annotated[UUID | None, everwas.Reference("instruments")] = None


def test_a_model_from_end_to_end(store):
    sites = store.model("sites", Site, unique=["code"])
    instruments = store.model("instruments", Instrument, unique=["serial"], indexes=["due", ("site", "due")])
    site = sites.create(Site("A", Grade.FINE))
    new = [
        Instrument(serial=f"S{n}", price="12.50", due=date(2026, 1, 9 - n), tags={"a", "b"}, site=site.version_id)
        for n in range(3)
    ]
    saved = instruments.create(new[0])
    assert (site.content, saved.content, repr(saved.content.price)) == (
        Site("A", Grade.FINE),
        new[0],
        "Decimal('12.50')",
    )
    assert [record.outcome for record in instruments.put(new)] == ["unchanged", "created", "created"]
    assert instruments.put(new[0]) == instruments.find(serial="S0") == instruments.get(saved.entity_id) == saved
    assert instruments.find(serial="none") is None

    first = instruments.page(order_by="due", below=date(2026, 1, 9), page_size=1)
    second = instruments.page(order_by="due", below=date(2026, 1, 9), page_size=1, after=first.next)
    assert ([r.content for r in first.rows + second.rows], second.next) == ([new[2], new[1]], None)
    assert [record.content for record in instruments.list(order_by="serial")] == new

    instruments.update(saved, saved.content.model_copy(update={"price": Decimal("13.00")}))
    [change] = instruments.history(saved.entity_id)[1].changes
    assert change == {"path": "/price", "before": Decimal("12.50"), "after": Decimal("13.00")}
    for method in (sites.get, sites.delete, sites.history):
        with pytest.raises(everwas.NotFound):
            method(saved.entity_id)
    with pytest.raises(everwas.Conflict, match="REFERENCE-2"):
        sites.delete(site.entity_id)
    for _ in range(2):
        instruments.delete(saved.entity_id)


@pytest.mark.parametrize(
    "slip, broken",
    [
        ({"serial": "x" * 21}, "maxLength"),
        ({"price": Decimal("1.005")}, "multipleOf"),
        ({"price": -1}, "minimum"),
        ({"price": 10**6}, "exclusiveMaximum"),
        ({"due": "not a date"}, "format"),
        ({"tags": ["a", "a"]}, "uniqueItems"),
    ],
)
def test_what_a_model_declares_holds_for_every_caller(store, slip, broken):
    store.model("instruments", Instrument)
    site = store.model("sites", Site).create(Site("A"))
    with pytest.raises(everwas.Invalid) as refused:
        store.create_entity("instruments", {"serial": "S", "price": 1, "site": site.version_id} | slip)
    assert refused.value.constraint == broken


def test_a_batch_updates_a_record(store):
    sites, batch = store.model("sites", Site), store.batch()
    saved = sites.create(Site("A"))
    batch.update_entity(saved, Site("B", Grade.FINE))
    batch.submit()
    assert sites.get(saved.entity_id).content == Site("B", Grade.FINE)


def test_an_old_model_keeps_its_schema_version(store):
    @dataclass
    class Newer(Site):
        city: str = ""

    old, new, restarted = (store.model("sites", model) for model in (Site, Newer, Site))
    assert restarted.create(Site("A")).schema_version_id == old.schema_version_id != new.schema_version_id
    assert new.find(code="A").content == Newer("A")
    assert store.create_entity("sites", {"code": "B"}).schema_version_id == new.schema_version_id


def test_plain_content_and_decimals(dsn, store):
    class Inner(BaseModel):
        price: Decimal

    saved = thing(store, any=[date(2026, 1, 2), Grade.FINE, Site("A"), Inner(price="2.50")])
    assert saved.content["any"] == ["2026-01-02", "fine", {"code": "A", "grade": None}, {"price": 2.5}]
    with everwas.connect(dsn, decimals=True) as exact:
        assert repr(exact.get_entity(saved.entity_id).content["any"][3]["price"]) == "Decimal('2.50')"


def test_a_reference_is_still_the_released_result():
    target = UUID(int=1)
    assert everwas.Reference("/a", target) == everwas.Reference(path="/a", target_version_id=target)
    assert isinstance(everwas.Reference("/a", target), everwas.Reference)
    assert pickle.loads(pickle.dumps(everwas.Reference("/a", target))).target_version_id == target
    validated = TypeAdapter(everwas.Reference).validate_python({"path": "/a", "target_version_id": str(target)})
    assert validated == everwas.Reference("/a", target)
    assert (everwas.Reference(), everwas.Reference(to="sites")) == (everwas.ReferenceTo(), everwas.ReferenceTo("sites"))


def test_content_is_its_model_to_the_type_checker(tmp_path):
    (tmp_path / "use.py").write_text(
        "import dataclasses, everwas\n@dataclasses.dataclass\nclass Site:\n    code: str\n"
        "reveal_type(everwas.connect().model('sites', Site).create(Site('A')).content)\n"
    )
    checked = subprocess.run([sys.executable, "-m", "mypy", "use.py"], cwd=tmp_path, capture_output=True, text=True)
    assert ('Revealed type is "use.Site"' in checked.stdout, checked.returncode) == (True, 0)


def test_the_fixture_gives_each_test_an_empty_store(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import pytest\n@pytest.mark.parametrize('n', [1, 2])\ndef test_it(everwas_store, n):\n"
        "    assert list(everwas_store.changes()) == []\n    everwas_store.define_type('things', {})\n"
    )
    assert "2 passed" in subprocess.check_output([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, text=True)
