"""Retiring a field: record it, rewrite the versions, and then the definitions. Others may write in between."""

from tests.support.model.content import can_hold, names_of, undeclared, without
from tests.support.model.outcomes import Rejected
from tests.support.model.registry import routine

RETIRABLE = ["/held", "/title", "/link", "/page", "/page/title", "/tabs/*/to~1~0", "/any/*/title", "/tabs/*"]


def some_field(writer):
    paths = ["/title"] if writer.topic == "activity" else RETIRABLE
    return {
        "resource_name": writer.type_name(),
        "path": writer.random.choice(paths),
    } | writer.pace()


@routine(some_field, records=1, types=0.3, activity=0.2)
def retire_field(model, resource_name, path, batch_size=None, dry_run=False):
    if dry_run:
        type_id = _require_retirable(model, resource_name, path)
        return {"versions_changed": len(_rewritten(model, type_id, names_of(path)))}
    type_id, changed = None, None
    while True:
        earlier, type_id = type_id, _require_retirable(model, resource_name, path)
        if type_id != earlier:
            _record(model, type_id, path)
            changed = None
        elif changed is None:
            changed = _rewritten(model, type_id, names_of(path))
            model.versions |= changed
        else:
            _finish(model, type_id, path)
            return {"versions_changed": len(changed)}
        model = yield


def _require_retirable(model, resource_name, path):
    type_id = model.require_type(resource_name)
    schemas = (model.stripped(schema)["content"] for schema in model.chain(type_id))
    if path in model.retired.get(type_id, {}) or any(can_hold(schema, names_of(path)) for schema in schemas):
        return type_id
    raise Rejected(400)


def _record(model, type_id, path):
    if path in model.retired.get(type_id, {}):
        return
    model.retired[type_id] = model.retired.get(type_id, {}) | {path: names_of(path)}
    for paths in [paths for owner, paths in model.indexes if owner == type_id]:
        if any(f"{indexed}/".startswith(f"{path}/") for indexed in paths):
            del model.indexes[type_id, paths]
        elif model.has_duplicates(type_id, paths):
            model.indexes[type_id, paths] = False


def _rewritten(model, type_id, names):
    return {
        own: version | {"content": content}
        for own, version in model.versions.items()
        if version["schemaVersionId"] in model.chains[type_id]
        and (content := without(version["content"], names)) != version["content"]
    }


def _finish(model, type_id, path):
    for schema in model.chain(type_id):
        model.versions[schema["versionId"]] = schema | {"content": undeclared(schema["content"], names_of(path))}
    if path not in model.finished.get(type_id, ()):
        model.finished[type_id] = model.finished.get(type_id, frozenset()) | {path}
        model.announce("retired", type_id, path)
