"""Declaring types."""

from tests.support.model.registry import routine
from tests.support.model.saving import new_version, save, successor


def equal_schema(model, given, any_version):
    """The newest Schema version that these members would not change."""
    if type_id := model.type_named(given["resourceName"]):
        for schema in reversed(model.chain(type_id)[0 if any_version else -1 :]):
            if model.stripped(schema | {"content": schema["content"] | given}) == model.stripped(schema):
                return schema["versionId"]
    return None


def some_type(writer):
    name = writer.type_name()
    texts = writer.random.choice([{}] * 6 + [{"display_name": "A"}, {"description": "B"}, {"display_name": " "}])
    return {"resource_name": name, "fields": writer.fields(name), "revert": writer.chance(0.7)} | texts


@routine(some_type, may_idle=True, records=3, types=5)
def define_type(model, resource_name, fields, display_name=None, description=None, revert=True):
    given = {"displayName": display_name, "description": description, "resourceName": resource_name, "fields": fields}
    given = {name: value for name, value in given.items() if value is not None}
    if equal := equal_schema(model, given, any_version=not revert):
        return equal
    if type_id := model.type_named(resource_name):
        head = model.head(type_id)
        return save(model, model.stripped(successor(head, head["content"] | given)))["versionId"]
    content = {"displayName": resource_name, "description": resource_name} | given
    return save(model, new_version("entity_schema", content))["versionId"]
