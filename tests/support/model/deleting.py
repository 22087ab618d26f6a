"""Deleting one entity, and forgetting a range."""

from tests.support.data import at
from tests.support.model.content import period
from tests.support.model.outcomes import Rejected
from tests.support.model.registry import routine


def remove(model, entity):
    for own in model.chains.pop(entity):
        del model.versions[own]
        model.tombstones[own] = entity
        model.archived, model.closed = model.archived - {own}, model.closed - {own}
    model.retired.pop(entity, None)
    model.finished.pop(entity, None)
    model.indexes = {index: is_unique for index, is_unique in model.indexes.items() if index[0] != entity}
    model.feed = {row: place for row, place in model.feed.items() if row[1] != entity}
    model.announce("deleted", entity)


@routine(lambda writer: {"entity_id": writer.entity()}, records=5, activity=4, endings=2, types=1)
def delete_entity(model, entity_id):
    model.require_entity(entity_id)
    if entity_id not in model.chains:
        return
    if model.current_of(entity_id, include_archived=True):
        raise Rejected(409, "HISTORY-9")
    if model.restrainers(entity_id):
        raise Rejected(409, "REFERENCE-2")
    remove(model, entity_id)


def some_range(writer):
    start = writer.random.randint(0, 4)
    filters = [
        {"resource_name": writer.type_name()},
        {"containing": {"title": writer.random.choice(["a", "bank"])}},
        {"referring_to": writer.entity()},
        {"observer_id": writer.entity()},
        {"observer_ids": (writer.entity(), writer.entity())},
    ]
    chosen = writer.random.choice(filters) if writer.chance(0.4) else {}
    return {"from_at": at(start), "to_at": at(start + writer.random.choice([1, 3]))} | chosen | writer.pace()


def _bears_on_other_hours(model, entity, from_at, to_at):
    head, kinds = model.head(entity), ("activity-assignments", "activity-skipped-tabs")
    start, end = period(head["content"])
    is_outside = start < from_at or end > to_at
    return is_outside and model.observed_type[head["versionId"]] in filter(None, map(model.type_named, kinds))


@routine(some_range, is_unordered=True, records=1, activity=1)
def forget(
    model,
    from_at,
    to_at,
    resource_name=None,
    containing=None,
    referring_to=None,
    observer_id=None,
    observer_ids=None,
    batch_size=None,
    dry_run=False,
):
    type_id = resource_name and model.require_type(resource_name)
    observers = observer_ids or (observer_id and [observer_id])
    for entity in filter(None, [referring_to, *(observers or [])]):
        model.require_entity(entity)
    doomed = [
        v["entityId"] for v in model.observations(from_at, to_at, type_id, None, containing, referring_to, observers)
    ]
    if not (resource_name or containing or referring_to):
        doomed = [entity for entity in doomed if not _bears_on_other_hours(model, entity, from_at, to_at)]
    observed = (version["content"]["contentVersionId"] for entity in doomed for version in model.chain(entity))
    contents, references = set(map(model.entity_of, observed)) & set(model.chains), model.references()
    keepers = {entity: model.restrainers(entity) for entity in doomed} | {
        entity: {model.entity_of(own) for own, _, _, target in references if target == entity} for entity in contents
    }
    going = set(keepers)
    while held := {entity for entity in going if keepers[entity] - going}:
        going -= held
    for entity in [] if dry_run else going:
        remove(model, entity)
    # It counts what was kept before it commits its last batch.
    yield from ()
    return {
        "observations_deleted": len(going - contents),
        "contents_deleted": len(going & contents),
        "contents_kept": len(contents - going),
    }
