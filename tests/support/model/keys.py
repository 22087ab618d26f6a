"""Indexes, and saving by a unique key."""

from tests.support.model.newer_fields import with_newer_fields
from tests.support.model.outcomes import Rejected
from tests.support.model.registry import routine
from tests.support.model.saving import new_version, save, successor
from tests.support.model.shortcuts import as_row, require_schema

KEYS = [("/title",), ("/title",), ("/count",), ("/title", "/link"), ("/any",)]


def some_paths(writer):
    return {"resource_name": writer.type_name(), "paths": writer.pick(KEYS)}


@routine(
    lambda writer: some_paths(writer) | {"is_unique": writer.chance(0.8)},
    may_idle=True,
    records=1.5,
    endings=0.5,
    types=0.5,
)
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
    older = writer.older_writer(name)
    arguments = {"resource_name": name, "key": key, "contents": [writer.known_to(older, c) for c in contents]} | older
    return arguments | ({"update_outdated": writer.chance(0.5)} if writer.topic == "types" else {})


@routine(some_put, records=8, endings=4, types=6)
def put_entities(model, resource_name, key, contents, schema_version_id=None, keep_newer=False, update_outdated=False):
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
        try:
            rows.append(_put(model, version, model.holder_of(type_id, key, value), keep_newer, update_outdated))
        except Rejected as rejection:
            raise rejection.at(index) from None
    return rows


def _put(model, version, holder, keep_newer, update_outdated):
    if not holder:
        return as_row(save(model, version)) | {"outcome": "created"}
    version = successor(holder, version["content"]) | {"schemaVersionId": version["schemaVersionId"]}
    if keep_newer:
        version = with_newer_fields(model, version)
    is_outdated = update_outdated and holder["schemaVersionId"] != version["schemaVersionId"]
    if model.stripped(holder)["content"] == version["content"] and not is_outdated:
        return as_row(holder) | {"outcome": "unchanged"}
    return as_row(save(model, version)) | {"outcome": "updated"}
