"""Overwriting fields in an entity's past, and members of a call's context."""

from tests.support.model.content import walk
from tests.support.model.outcomes import Rejected
from tests.support.model.registry import routine


def some_redaction(writer):
    entity = writer.entity("business")
    chain = writer.model.chain(entity) if entity in writer.model.chains else [{"content": {}}]
    held, now = sorted({name for version in chain for name in version["content"]}), chain[-1]["content"]
    values = ["x", 3, None]

    def replacement():
        names = [writer.random.choice(held if held and not writer.slips(0.1) else ["title", "link", "other"])]
        names += [writer.random.choice(held)] if held and writer.chance(0.2) else []
        return {n: now[n] if n in now and writer.chance(0.7) else writer.random.choice(values) for n in names}

    return {
        "entity_id": entity,
        "replacements": replacement() if writer.chance(0.7) else [replacement(), replacement()],
    }


@routine(lambda writer: some_redaction(writer) | writer.of_type(), endings=3, records=0.5, types=0.5)
def redact(model, entity_id, replacements, resource_name=None):
    model.check_type_of(entity_id, resource_name)
    head = model.require_business(entity_id)
    choices = replacements if isinstance(replacements, list) else [replacements]
    before, rejections = model.chain(entity_id), []
    for name in sorted({name for choice in choices for name in choice}):
        try:
            _overwrite(model, entity_id, name, [choice[name] for choice in choices if name in choice])
        except Rejected as rejection:
            rejections.append(rejection)
    if model.head(entity_id) != head and not model.is_archived(entity_id):
        rejections.append(Rejected(409))
    if rejections:
        raise model.either(rejections)
    if changed := sum(version not in before for version in model.chain(entity_id)):
        _announce(model, entity_id)
    return changed


def _overwrite(model, entity, name, values):
    holders = [version for version in model.chain(entity) if name in version["content"]]
    paths = (path for version in holders for path, _ in model.findings(version))
    if not holders or any(f"{path}/".startswith(f"/content/{name}/") for path in paths):
        raise Rejected(400)
    members, rejections = [], []
    for version in holders:
        try:
            members.append(_first_fitting(model, version, name, values))
        except Rejected as rejection:
            rejections.append(rejection)
    if rejections:
        raise Rejected(400, *(rule for rejection in rejections for rule in rejection.rules))
    for version, member in zip(holders, members, strict=True):
        others = {other: value for other, value in version["content"].items() if other != name}
        model.versions[version["versionId"]] = version | {"content": others | member}


def _first_fitting(model, version, name, values):
    fields = model.stripped(model.versions[version["schemaVersionId"]])["content"]["fields"]
    definition, faults = {"type": "object", "fields": {n: d for n, d in fields.items() if n == name}}, []
    for value in values:
        member = model.without_retired(model.type_of(version), {name: value})
        found = list(walk(definition, member, "/content"))
        if any(path != "fault" for path, _ in found):
            raise Rejected(400)
        if not found:
            return member
        faults += [rule for _, rule in found]
    raise Rejected(400, *faults)


def some_context(writer):
    seqs = [seq for seq, row in writer.model.seqs.items() if writer.model.feed[row].call]
    replacements = writer.random.choice([{"actor": "erased"}] * 3 + [{"job": writer.job()}, {"other": 1}])
    return {"seq": writer.random.choice(seqs[-8:] or [1]), "replacements": replacements}


@routine(some_context, endings=1, records=0.3)
def redact_context(model, seq, replacements):
    if not (named := model.feed.get(model.seqs.get(seq))):
        raise Rejected(404)
    if not set(replacements) <= set(named.context):
        raise Rejected(400)
    if named.context | replacements != named.context:
        rows = [row for row, change in model.feed.items() if change.call == named.call]
        for row in rows:
            model.feed[row] = model.feed[row]._replace(context=named.context | replacements)
        _announce(model, rows[0][1])


def _announce(model, entity_id):
    model.announce("redacted", entity_id, str(1 + sum(row[:2] == ("redacted", entity_id) for row in model.feed)))
