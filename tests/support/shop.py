"""A made-up shop, whose records have keys, references, nested lines and long notes."""

from decimal import Decimal
from types import SimpleNamespace

from tests.support.data import array_of, field

NOTE = "Leave the parcel with the neighbour if nobody answers.\n" * 8 + "The door code is 1234."
LINE = {"sku": field("string"), "quantity": field("integer")}
ORDER_FIELDS = {
    "order_reference": field("string", required=True),
    "customer": field("reference", to="customers"),
    "payer": field("reference"),
    "total": field("number"),
    "paid": field("boolean"),
    "due": field("string", format="date"),
    "placed": field("string", format="date-time"),
    "tags": array_of("string"),
    "lines": array_of("object", fields=LINE),
    "note": field("string"),
    "city": field("string"),
    "token": field("string"),
    "extra": field("json"),
}


def shop(store):
    """Acme was renamed between its two orders, so they name different versions of it."""
    store.define_type("customers", {"code": field("string"), "name": field("string"), "email": field("string")})
    store.define_index("customers", ["/code"], is_unique=True)
    store.define_type("orders", ORDER_FIELDS)
    store.define_index("orders", ["/order_reference"], is_unique=True)
    old_acme = store.create_entity("customers", {"code": "C1", "name": "Acme"})
    globex = store.create_entity("customers", {"code": "C2", "name": "Globex", "email": "post@globex.example"})
    first = {
        "order_reference": "A-1",
        "customer": old_acme.version_id,
        "total": Decimal("129.90"),
        "paid": True,
        "due": "2026-03-31",
        "placed": "2026-03-01T00:30:00+02:00",
        "tags": ["loan", "rush"],
        "lines": [{"sku": f"part-{n}", "quantity": n} for n in range(1, 9)],
        "note": NOTE,
        "city": "Ålesund  Nord",
        "token": str(store.new_id()),
    }
    orders = [store.create_entity("orders", first)]
    acme = store.update_entity(old_acme.version_id, {"code": "C1", "name": "Acme Tools"})
    second = {"order_reference": "A-2", "customer": acme.version_id, "total": 1990, "paid": False, "due": "2026-04-01"}
    third = {"order_reference": "G-3", "customer": globex.version_id, "payer": acme.version_id, "total": -5}
    second |= {"placed": "2026-03-01T00:30:00Z", "tags": ["loans"], "city": None, "extra": {"floor": [7, "loan"]}}
    orders += [store.create_entity("orders", each) for each in (second, third | {"city": "=1+1"})]
    return SimpleNamespace(old_acme=old_acme, acme=acme, globex=globex, orders=orders, first=first)
