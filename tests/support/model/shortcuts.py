"""Saving one version, whose ids the store may make up."""

from tests.support.model.newer_fields import with_newer_fields
from tests.support.model.outcomes import Rejected
from tests.support.model.registry import routine
from tests.support.model.saving import new_version, save

_COLUMNS = ["entity_id", "version_id", "previous_version_id", "category", "schema_version_id", "content"]


def as_row(version):
    return dict(zip(_COLUMNS, version.values(), strict=True))


def require_schema(model, type_id, schema):
    if schema and schema not in model.chains.get(type_id, []):
        raise Rejected(400, "SCHEMA-3")
    return schema or (type_id and model.chains[type_id][-1])


def _save_one(model, category, content, type_id=None, schema=None, entity=None, own=None, previous=None, keep=False):
    if first := model.versions.get(own):
        entity = entity or first["entityId"]
        if first["schemaVersionId"] in model.chains.get(type_id, []):
            schema = schema or first["schemaVersionId"]
    version = new_version(category, content, require_schema(model, type_id, schema), entity, own, previous)
    return [as_row(save(model, with_newer_fields(model, version) if keep else version))]


def some_creation(writer):
    name = writer.type_name()
    return {"resource_name": name, "content": writer.record(name)} | writer.own_ids() | writer.own_schema(name)


@routine(some_creation, records=4, endings=3, types=3)
def create_entity(model, resource_name, content, version_id=None, entity_id=None, schema_version_id=None):
    type_id = model.require_type(resource_name)
    return _save_one(model, "business", content, type_id, schema_version_id, entity_id, version_id)


def some_update(writer):
    previous, content = writer.correction()
    older = {} if writer.topic == "activity" else writer.older_writer(writer.type_name())
    return (
        {"previous_version_id": previous, "content": writer.known_to(older, content)}
        | older
        | writer.own_ids(["version_id"])
    )


@routine(some_update, records=5, activity=3, endings=6, types=6)
def update_entity(model, previous_version_id, content, version_id=None, schema_version_id=None, keep_newer=False):
    previous = model.require_version(previous_version_id)
    type_id = model.type_of(previous) if previous["category"] == "business" else None
    ids = schema_version_id, previous["entityId"], version_id, previous_version_id
    return _save_one(model, previous["category"], content, type_id, *ids, keep=keep_newer)


def some_observation(writer):
    names = ["observer_version_id", "content_version_id", "input_set_version_id", "start_at", "end_at", "time_zone"]
    return dict(zip(names, writer.observation().values(), strict=True)) | writer.own_ids()


@routine(some_observation, records=2, activity=0.5)
def observe(
    model,
    observer_version_id,
    content_version_id,
    start_at,
    end_at=None,
    time_zone=None,
    input_set_version_id=None,
    version_id=None,
    entity_id=None,
):
    content = observation(observer_version_id, content_version_id, start_at, end_at, time_zone, input_set_version_id)
    return _save_one(model, "observation", content, entity=entity_id, own=version_id)


def observation(observer, content, start, end, zone=None, inputs=None):
    targets = {"observerVersionId": observer, "contentVersionId": content, "inputSetVersionId": inputs}
    return targets | {"startAt": start, "endAt": end, "timeZone": zone}
