"""Ending an entity, and bringing earlier versions back."""

from tests.support.model.outcomes import Rejected
from tests.support.model.registry import routine
from tests.support.model.saving import archive, check_among_others, check_unrestrained, save, successor
from tests.support.model.shortcuts import as_row


def _reverted(model, wanted, is_checked_later=False):
    version = successor(model.head(wanted["entityId"]), wanted["content"])
    version["schemaVersionId"] = wanted["schemaVersionId"]
    return save(model, model.stripped(version), is_checked_later=is_checked_later)


def some_archiving(writer):
    entity = writer.entity("business")
    chain = writer.model.chains.get(entity)
    named = {"previous_version_id": writer.random.choice(chain[-2:])} if chain and writer.chance(0.3) else {}
    return {"entity_id": entity} | named | writer.of_type()


@routine(some_archiving, endings=6, records=1, types=1, activity=1)
def archive_entity(model, entity_id, previous_version_id=None, resource_name=None):
    model.check_type_of(entity_id, resource_name)
    head = model.require_business(entity_id)
    if model.is_archived(entity_id):
        return [as_row(head)]
    if previous_version_id not in (None, head["versionId"]):
        raise Rejected(409, "VERSION-6")
    check_unrestrained(model, head)
    return [as_row(archive(model, head))]


@routine(
    lambda writer: {"version_id": writer.earlier_version()} | writer.of_type(),
    endings=4,
    records=1,
    types=1.5,
    activity=0.5,
)
def revert_entity(model, version_id, resource_name=None):
    wanted = model.require_version(version_id)
    model.check_type_of(wanted["entityId"], resource_name)
    if version_id in model.archived:
        return archive_entity(model, wanted["entityId"])
    return [as_row(_reverted(model, wanted))]


def some_undoing(writer):
    jobs = [change.context["job"] for row, change in writer.model.feed.items() if row[0] != "deleted"]
    job = writer.job() if writer.chance(0.4) else writer.random.choice(jobs[-8:] or [0])
    wanted = {} if writer.slips(0.05) else {"job": job}
    return {"context_containing": wanted, "dry_run": writer.is_alone and writer.chance(0.2)}


@routine(some_undoing, is_unordered=True, endings=4, records=0.5, types=1, activity=0.5)
def undo(model, context_containing, dry_run=False):
    if not context_containing:
        raise Rejected(400)
    rows, wanted = [], {}
    for entity, chain in sorted(model.chains.items()):
        theirs = [context_containing.items() <= model.feed[model.row_of(own)].context.items() for own in chain]
        if not any(theirs):
            continue
        first = theirs.index(True)
        is_left = not all(theirs[first:]) or model.head(entity)["category"] != "business"
        if first and chain[first - 1] not in model.archived:
            is_left |= model.versions[chain[first - 1]]["schemaVersionId"] in model.closed
        rows.append({"entity_id": entity, "outcome": "left" if is_left else "reverted" if first else "archived"})
        if not is_left:
            wanted[entity] = chain[first - 1] if first else None
    if rejections := _take_back(model.trial(), wanted):
        raise model.either(rejections)
    if not dry_run:
        _take_back(model, wanted)
    return rows


def _substance(model, version):
    return (
        (version["schemaVersionId"], version["content"])
        if version and version["versionId"] not in model.archived
        else None
    )


def _take_back(model, wanted):
    """Returns the refusals. Only the state after the last version counts, or swapped keys could never go back."""
    rejections, checks = [], []
    for entity, own in wanted.items():
        head, version = model.head(entity), model.versions.get(own)
        version = None if own in model.archived else version
        if _substance(model, head) == _substance(model, version):
            continue
        try:
            if not version:
                checks.append((check_unrestrained, archive(model, head)))
            else:
                checks.append((check_among_others, _reverted(model, version, is_checked_later=True)))
        except Rejected as rejection:
            rejections.append(rejection)
    for check, version in checks:
        try:
            check(model, version)
        except Rejected as rejection:
            rejections.append(rejection)
    return rejections
