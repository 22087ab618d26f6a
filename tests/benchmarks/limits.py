"""How quickly input past a limit is refused, and how large input below the limits scales."""

import itertools
import statistics
from contextlib import suppress

import orjson
import psycopg

from everwas.client.batch import type_content
from tests.benchmarks import workload
from tests.benchmarks.measure import load, new_store, seconds


def chain(count, first=None):
    versions = [workload.version(n, "chain", "business", {"name": "n"}, workload.DEVICES) for n in range(count)]
    versions[0] = first or versions[0]
    links = itertools.pairwise(versions)
    return [
        versions[0],
        *(v | {"entityId": versions[0]["entityId"], "previousVersionId": p["versionId"]} for p, v in links),
    ]


def left_out_chain(count):
    deleted = workload.id_of(1, "main")
    return chain(count, workload.version(0, "chain", "input_set", {"members": [deleted]}))


def input_set(count):
    return [workload.version(0, "set", "input_set", {"members": [workload.id_of(n + 2, "main") for n in range(count)]})]


def wide_type(count, nested=False):
    leaf = workload.field("integer")
    definition, content = (workload.field("object", fields={"n": leaf}), {"n": 1}) if nested else (leaf, 1)
    schema = workload.version(
        0, "wide", "entity_schema", type_content("wide", {f"f{n}": definition for n in range(count)})
    )
    return [schema, workload.version(1, "wide", "business", {f"f{n}": content for n in range(count)}, schema)]


def many_types(count):
    schemas = [
        workload.version(n, "type", "entity_schema", type_content(f"t{n}", {"to": workload.field("reference")}))
        for n in range(count)
    ]
    return schemas + [workload.version(n, "of", "business", {"to": s["versionId"]}, s) for n, s in enumerate(schemas)]


def run(cluster):
    store = new_store(cluster)
    load(store, 0, 52_000)
    store.execute("SELECT everwas.delete_entity(%s)", [workload.id_of(1, "main entity")])

    def attempt(text):
        with store.transaction(force_rollback=True):
            return seconds(store.execute, "SELECT everwas.submit(%s, true, true) IS NULL", [text])

    for name, make, count in [
        ("one chain", chain, 3000),
        ("one chain, all left out", left_out_chain, 3000),
        ("repeats of one left out", lambda count: left_out_chain(1) * count, 3000),
        ("members of an input set", input_set, 5000),
        ("fields of a type", wide_type, 5000),
        ("nested fields of a type", lambda count: wide_type(count, nested=True), 2000),
        ("types, each with an entity", many_types, 1000),
    ]:
        texts = [orjson.dumps(make(n)).decode() for n in (count, 10 * count)]
        small, large = (statistics.median(attempt(text) for _ in range(3)) for text in texts)
        print(
            f"{name:28} {count:6,}: {small:.3f} s   {10 * count:6,}: {large:.3f} s   ratio {large / small:.1f}",
            flush=True,
        )

    def refused(text):
        with suppress(psycopg.DatabaseError):
            attempt(text)
            raise AssertionError("it was accepted")

    for name, text in [
        ("1e131071, a million times", f"[{'1e131071,' * 10**6}1]"),
        ("11 MiB of versions", orjson.dumps(workload.versions(0, 36_000)).decode()),
        ("10,000 levels", f'[{{"content": {"[" * 10_000}{"]" * 10_000}}}]'),
    ]:
        print(f"refusing {name}: {seconds(refused, text):.2f} s")
