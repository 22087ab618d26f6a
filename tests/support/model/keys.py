"""Indexes, and saving by a unique key."""

from tests.support.model.registry import routine
from tests.support.model.saving import new_version, save, successor
from tests.support.model.shortcuts import as_row, require_schema
from tests.support.model.state import Rejected

KEYS = [("/title",), ("/title",), ("/count",), ("/title", "/link"), ("/any",)]


def some_paths(writer):
    return {"resource_name": writer.type_name(), "paths": writer.pick(KEYS)}


@routine(lambda writer: some_paths(writer) | {"is_unique": writer.chance(0.8)}, may_idle=True, records=1.5)
def define_index(model, resource_name, paths, is_unique=False):
    type_id = model.require_type(resource_name)
    declared = {name for schema in model.chain(type_id) for name in model.stripped(schema)["content"]["fields"]}
    if not {path[1:] for path in paths} <= declared:
        raise Rejected(400)
    if is_unique and model.has_duplicates(type_id, paths):
        raise Rejected(409, "UNIQUE-1")
    model.indexes[type_id, paths] = is_unique or model.indexes.get((type_id, paths), False)


@routine(some_paths, records=0.7)
def drop_index(model, resource_name, paths):
    model.indexes.pop((model.require_type(resource_name), paths), None)


def some_put(writer):
    name = writer.type_name()
    key = writer.pick(writer.model.unique_paths(writer.model.type_named(name)) or KEYS)
    contents = [writer.record(name, needs=[path[1:] for path in key]) for _ in range(writer.random.randint(1, 3))]
    return {"resource_name": name, "key": key, "contents": contents} | writer.own_schema(name)


@routine(some_put, records=8)
def put_entities(model, resource_name, key, contents, schema_version_id=None):
    type_id = model.require_type(resource_name)
    schema = require_schema(model, type_id, schema_version_id)
    if sorted(key) not in map(sorted, model.unique_paths(type_id)):
        raise Rejected(400)
    versions = [model.stripped(new_version("business", content, schema)) for content in contents]
    keys = [model.key_of(version, key) for version in versions]
    if None in keys:
        raise Rejected(400).at(keys.index(None))
    rows = []
    for index, (version, value) in enumerate(zip(versions, keys, strict=True)):
        holder = model.holder_of(type_id, key, value)
        if holder and model.stripped(holder)["content"] == version["content"]:
            rows.append(as_row(holder) | {"outcome": "unchanged"})
            continue
        if holder:
            version = successor(holder, version["content"]) | {"schemaVersionId": schema}
        try:
            rows.append(as_row(save(model, version)) | {"outcome": "updated" if holder else "created"})
        except Rejected as rejection:
            raise rejection.at(index) from None
    return rows
