"""The rules for one version, and submit."""

import re

from tests.support.model.content import is_v7, period
from tests.support.model.outcomes import Rejected
from tests.support.model.private_text import is_kept_out
from tests.support.model.registry import routine
from tests.support.model.state import TARGETS

ZONES = {None, "UTC", "Europe/Oslo"}


def new_version(category, content, schema=None, entity=None, own=None, previous=None):
    """Where `entity` or `own` is None, the store makes it up."""
    ids = {"entityId": entity, "versionId": own, "previousVersionId": previous}
    return ids | {"category": category, "schemaVersionId": schema, "content": content}


def successor(version, content, own=None):
    return version | {"versionId": own, "previousVersionId": version["versionId"], "content": content}


def some_submission(writer):
    skip_deleted = writer.chance(0.5)
    return {"versions": writer.batch(skip_deleted), "atomic": writer.chance(0.3), "skip_deleted": skip_deleted}


@routine(some_submission, records=5, endings=1, types=1)
def submit(model, versions, atomic=False, skip_deleted=False):
    receipts, left_out = [], set()
    for index, version in enumerate(versions):
        is_new, is_skipped = version["versionId"] not in model.versions, False
        try:
            save(model, version, left_out)
        except Rejected as rejection:
            is_new, is_skipped = False, skip_deleted and rejection.for_deleted
            if is_skipped:
                left_out.add(version["versionId"])
            elif atomic:
                raise rejection.at(index) from None
            else:
                return {"versions": receipts, "problem": rejection.at(index)}
        receipts.append({"versionId": version["versionId"], "created": is_new, "skipped": is_skipped})
    return {"versions": receipts, "problem": None}


def save_unless_deleted(model, version):
    try:
        return save(model, version)
    except Rejected as rejection:
        if not rejection.for_deleted:
            raise
    return None


def save(model, version, left_out=(), is_checked_later=False):
    """Returns the version as it is stored. With `is_checked_later`, the caller calls `check_among_others`."""

    def is_gone(version_id):
        return version_id in model.tombstones or (version_id in left_out and version_id not in model.versions)

    entity, own, previous, category, schema, _ = version.values()
    if model.is_deleted(entity):
        raise Rejected(409, "HISTORY-7", for_deleted=True)
    if own in model.tombstones:
        raise Rejected(409, "VERSION-9")
    if own in model.versions:
        if _comparable(model, version) != _comparable(model, model.versions[own]):
            raise Rejected(409, "VERSION-7")
        return model.versions[own]
    if entity and not is_v7(entity):
        raise Rejected(400, "ENTITY-2")
    if not all(is_v7(value) for value in (own, previous, schema) if value):
        raise Rejected(400, "VERSION-12")
    if (category == "business") != bool(schema):
        raise Rejected(400, "VERSION-3")
    if category == "business":
        if model.versions.get(schema, {}).get("category") != "entity_schema":
            raise Rejected(400, "SCHEMA-3", for_deleted=is_gone(schema))
        if schema in model.closed:
            raise Rejected(409, "SCHEMA-16")
        version = model.stripped(version)
    targets = _check_content(model, version)

    chain = model.chains.get(entity, [])
    head = model.head(entity) if chain else None
    if head and (previous is None or previous in chain[:-1]):
        raise Rejected(409, "VERSION-6")
    if previous != (head and head["versionId"]):
        raise Rejected(400, "VERSION-4", for_deleted=is_gone(previous))
    if head and (head["category"], model.type_of(head)) != (category, model.type_of(version)):
        raise Rejected(400, "ENTITY-3")
    if any(target not in model.versions for target in targets):
        raise Rejected(400, "ENTITY-6", for_deleted=any(map(is_gone, targets)))
    {"business": _check_business, "entity_schema": _check_type, "observation": _check_observation}.get(
        category, lambda *_: None
    )(model, version, head)
    if category == "business" and not is_checked_later:
        check_among_others(model, version)
    return write(model, version)


def write(model, version, archives=False):
    version = model.with_ids(version)
    entity, own = version["entityId"], version["versionId"]
    if version["category"] == "observation":
        model.observed_type[own] = model.type_of(model.observed(version))
    model.versions[own] = version
    model.chains[entity] = [*model.chains.get(entity, []), own]
    if archives:
        model.archived |= {own}
    model.announce(*model.row_of(own))
    return version


def archive(model, head):
    """Its content was judged when it was saved, and is not judged again."""
    return write(model, model.stripped(successor(head, head["content"])), archives=True)


def check_unrestrained(model, head):
    if model.restrainers(head["entityId"]):
        raise Rejected(409, "REFERENCE-2")


def _comparable(model, version):
    version = model.stripped(version)
    if version["category"] == "input_set":
        return version | {"content": sorted(version["content"]["members"])}
    return version


def _check_content(model, version):
    category, content, schema = version["category"], version["content"], version["schemaVersionId"]
    found = model.findings(version, schema and model.stripped(model.versions[schema])["content"]["fields"])
    targets = [target for _, target in found]
    if faults := [rule for path, rule in found if path == "fault"]:
        raise Rejected(400, *faults)
    if category == "entity_schema":
        if not content["displayName"].strip():
            raise Rejected(400, "SCHEMA-4")
        if not re.fullmatch("[a-z][a-z0-9-]*", content["resourceName"]):
            raise Rejected(400, "SCHEMA-6")
        if "id" in content["fields"]:
            raise Rejected(400, "SCHEMA-7")
    if category == "input_set" and not targets:
        raise Rejected(400, "INPUTSET-2")
    if not all(map(is_v7, targets)):
        raise Rejected(400, "VERSION-12")
    if category == "input_set" and len(set(targets)) < len(targets):
        raise Rejected(400, "INPUTSET-3")
    if category == "observation":
        if (times := period(content)) and times[0] > times[1]:
            raise Rejected(400, "OBSERVATION-6")
        if content["timeZone"] not in ZONES:
            raise Rejected(400, "OBSERVATION-9")
    return targets


def _check_business(model, version, _):
    if peer := model.versions.get(model.target_of(version, to="a")):
        is_right = peer["category"] == "business" and model.type_of(peer) == model.type_named("a")
        if not is_right:
            raise Rejected(400, "REFERENCE-1")


def check_among_others(model, version):
    """The rules that rest on other entities' current versions."""
    held = model.entity_of(model.target_of(version, onDelete="restrict"))
    if held and held != version["entityId"] and model.is_archived(held):
        raise Rejected(409, "REFERENCE-2")
    type_id = model.type_of(version)
    for paths in model.unique_paths(type_id):
        if model.holder_of(type_id, paths, model.key_of(version, paths), other_than=version["entityId"]):
            raise Rejected(409, "UNIQUE-1")
    if is_kept_out(model, version):
        raise Rejected(409, "ACTIVITY-3")


def _check_type(model, version, head):
    if model.type_named(version["content"]["resourceName"]) != (head and head["entityId"]):
        raise Rejected(409, "SCHEMA-5")
    if model.stripped(version) != version:
        raise Rejected(409, "RETIRE-1")


def _check_observation(model, version, head):
    content = version["content"]
    if any(content[name] and model.versions[content[name]]["category"] != wanted for name, wanted in TARGETS.items()):
        raise Rejected(400, "OBSERVATION-1")
    if head and model.observer_of(head) != model.observer_of(version):
        raise Rejected(400, "OBSERVATION-10")
