"""Keeping the fields that an old writer does not know."""

from tests.support.model.outcomes import Rejected


def with_newer_fields(model, version):
    previous = model.stripped(model.versions[version["previousVersionId"]])
    if not model.is_earlier(version["schemaVersionId"], previous["schemaVersionId"]):
        return version
    version, known = model.stripped(version), model.fields_of(version)
    if faults := model.faults(version):
        raise Rejected(400, *faults)
    newer = {name: value for name, value in previous["content"].items() if name not in known}
    merged = version | {"schemaVersionId": previous["schemaVersionId"], "content": newer | version["content"]}
    overwritten = {name: value for name, value in previous["content"].items() if name in known}
    if model.faults(merged) or _has_unknown({"type": "object", "fields": known}, overwritten):
        raise Rejected(409, "SCHEMA-15")
    return merged


def _has_unknown(definition, value):
    if definition["type"] == "array" and isinstance(value, list):
        return any(_has_unknown(definition["items"], element) for element in value)
    if definition["type"] == "object" and isinstance(value, dict):
        fields = definition["fields"]
        return any(name not in fields or _has_unknown(fields[name], member) for name, member in value.items())
    return False
