"""Every link among the records' pages leads somewhere, whatever the store holds."""

import html
import re
from decimal import Decimal

import httpx

from tests.support.browser import serving
from tests.support.data import array_of, field, varied_store

NAMES = ["", "a/b~c", "items", "%s {}", '"\\', "0"]
TABLE = """
    CREATE TABLE "Odd" (id uuid, at timestamptz, amounts numeric[], doc jsonb, secret text, PRIMARY KEY (id, at));
    INSERT INTO "Odd" VALUES (gen_random_uuid(), now(), '{1.50,NaN}', '{"a": [null]}'),
                             (gen_random_uuid(), 'infinity', NULL, 'null');
    SELECT everwas.track_table('"Odd"', 'odd-table', excluded => '{secret}');
    ALTER TABLE "Odd" DROP doc;
    UPDATE "Odd" SET amounts = '{2}';
    SELECT everwas.untrack_table('"Odd"')"""


def odd_store(store, db):
    varied_store(store)
    store.define_type("empty", {})
    empty = store.create_entity("empty", {})
    inner = field("object", fields={name: field("string") for name in NAMES})
    fields = {name: field("json") for name in NAMES} | {"inner": inner, "links": array_of("reference")}
    store.define_type("odd", fields | {"owner": field("reference"), "was": field("integer")})
    store.define_index("odd", ["/owner", "/inner/a~1b~0c"], is_unique=True)
    values = [Decimal("1e5000"), [[], {}, [None]], [{"a": 1}, {"b": {}}], "", True, Decimal("1e-9")]
    content = dict(zip(NAMES, values, strict=True)) | {"owner": empty.version_id, "links": [empty.version_id, None]}
    odd = store.create_entity("odd", content | {"inner": dict.fromkeys(NAMES, " "), "was": 1})
    store.define_type("odd", fields | {"owner": field("reference"), "was": field("string", format="date-time")})
    store.update_entity(odd.version_id, dict(zip(NAMES, values[::-1], strict=True)) | {"owner": odd.version_id})
    store.set_writers("parallel")
    db.execute(TABLE)


def test_every_link_leads_somewhere(dsn, store, db):
    odd_store(store, db)
    with serving(dsn) as address, httpx.Client(base_url=address.partition("/?")[0], trust_env=False, timeout=30) as web:
        web.get(address)
        waiting, seen = ["/types", "/changes", "/types/odd?field=&test=contains&value=1"], set()
        for name in ("odd", "odd-table"):
            pointers = set(re.findall(r'<option value="(/.*?)"', web.get(f"/types/{name}").text))
            waiting += [str(httpx.URL(f"/types/{name}/commonest", params={"by": html.unescape(p)})) for p in pointers]
        while waiting:
            if (path := waiting.pop()) in seen:
                continue
            seen.add(path)
            answer = web.get(path)
            assert answer.status_code == 200, (path, answer.text[-400:])
            # A value that was counted must find its records.
            assert not ("by=" in path and "Nothing found" in answer.text), path
            # The links of a table that is sorted or filtered would never end.
            if "?" not in path or "/commonest" in path:
                waiting += map(html.unescape, re.findall(r'href="(/(?:types|entities|changes).*?)"', answer.text))
    assert len(seen) > 100
