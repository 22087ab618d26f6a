"""Closing Schema versions, and giving outdated entities the current one."""

from tests.support.model.outcomes import Rejected
from tests.support.model.registry import routine
from tests.support.model.saving import save, successor

# Each signature has its body in SQL, and the same in Python, where None stands for an error.
TRANSFORMS = {
    "fits(jsonb)": ("""$1 - 'page' - 'any' || '{"count": 2}'""", lambda c, _: _plain(c) | {"count": 2}),
    "counts_down(jsonb)": (
        "$1 || jsonb_build_object('count', coalesce(($1 -> 'count')::integer, 3) - 1)",
        lambda c, _: c | {"count": c.get("count", 3) - 1},
    ),
    "dates(jsonb, integer)": ("$1 || jsonb_build_object('any', $2)", lambda c, ordinal: c | {"any": ordinal}),
    "renames(jsonb)": (
        "$1 || jsonb_build_object('title', translate($1 ->> 'title', 'abc', 'cad'))",
        lambda c, _: c | {"title": c.get("title") and c["title"].translate(str.maketrans("abc", "cad"))},
    ),
    "fails(jsonb)": (
        "$1 || jsonb_build_object('count', 2 + 0 / (($1 -> 'count' IS DISTINCT FROM '3')::integer))",
        lambda c, _: None if c.get("count") == 3 else c | {"count": 2},
    ),
}
CREATE_TRANSFORMS = "".join(
    f"CREATE FUNCTION public.{signature} RETURNS jsonb RETURN {body};" for signature, (body, _) in TRANSFORMS.items()
)


def _plain(content):
    return {name: value for name, value in content.items() if name not in ("page", "any")}


def _require_current(model, schema):
    version = model.require_version(schema)
    if version["category"] != "entity_schema" or model.head(version["entityId"]) != version:
        raise Rejected(409)
    return version["entityId"]


def outdated(model, type_id):
    return [head for head in model.current_of(type_id) if head["schemaVersionId"] != model.chains[type_id][-1]]


def _converted(model, heads, transform):
    contents = []
    for head in heads:
        content = model.stripped(head)["content"]
        ordinal = model.chains[model.type_of(head)].index(head["schemaVersionId"]) + 1
        content = TRANSFORMS[transform][1](content, ordinal) if transform else content
        contents.append(
            {"versionId": head["versionId"]} | ({"content": content} if content is not None else {"error": "failed"})
        )
    return contents


def _migrate(model, schema, contents):
    """Returns how many were still outdated, and the refusals among those."""
    heads = {head["versionId"]: head for head in outdated(model, _require_current(model, schema))}
    due, rejections = [(heads[c["versionId"]], c.get("content")) for c in contents if c["versionId"] in heads], []
    for head, content in due:
        try:
            if content is None:
                raise Rejected(400)
            save(model, successor(head, content) | {"schemaVersionId": schema})
        except Rejected as rejection:
            rejections.append(rejection.having(entityId=[head["entityId"]]))
    return len(due), rejections


def _refused_counts(count, rejections):
    """The manual leaves open which key a refused entity is taken to have, so clashes after it may or may not count."""
    return range(1 + sum(rejection.rules != {"UNIQUE-1"} for rejection in rejections[1:]), count + 1)


@routine(lambda writer: {"resource_name": writer.type_name()}, types=1, endings=0.3, records=0.3)
def close_schema_versions(model, resource_name):
    model.closed |= set(model.chains[model.require_type(resource_name)][:-1])


def _some_transform(writer):
    return writer.random.choice([None, "fits(jsonb)", *TRANSFORMS])


def some_batch(writer):
    model = writer.model
    if not (type_id := model.type_named(writer.type_name())):
        return {"schema_version_id": writer.earlier_version(), "contents": []}
    heads = [head for head in model.current_of(type_id, include_archived=True) if writer.chance(0.8)]
    contents = _converted(model, heads, _some_transform(writer))
    schema = writer.random.choice(model.chains[type_id]) if writer.slips(0.1) else model.chains[type_id][-1]
    return {"schema_version_id": schema, "contents": contents}


@routine(some_batch, types=1.5)
def migrate_entities(model, schema_version_id, contents):
    model.closed |= set(model.chains[_require_current(model, schema_version_id)][:-1])
    if rejections := _migrate(model.trial(), schema_version_id, contents)[1]:
        raise model.either(rejections)
    return _migrate(model, schema_version_id, contents)[0]


@routine(some_batch, may_idle=True, types=1)
def try_migration(model, schema_version_id, contents, tally=None):
    """One batch alone. migrate_type's trial has several."""
    count, rejections = _migrate(model.trial(), schema_version_id, contents)
    refused = model.either(_refused_counts(count, rejections)) if rejections else 0
    return {"entities": count, "refused": refused, "problem": rejections[0] if rejections else None}


def some_migration(writer):
    return {"resource_name": writer.type_name(), "transform": _some_transform(writer)} | writer.pace()


@routine(some_migration, is_unordered=True, types=2.5, records=0.3)
def migrate_type(model, resource_name, transform=None, batch_size=None, dry_run=False):
    """It reads without a lock, so others may also write between its reading and its judging."""

    def read(model):
        heads = outdated(model, _require_current(model, schema))
        return _converted(model, sorted(heads, key=lambda head: head["entityId"]), transform)

    schema = model.chains[model.require_type(resource_name)][-1]
    contents = read(model)
    model = yield
    count, rejections = _migrate(model.trial(), schema, contents)
    if rejections:
        raise rejections[0].having(more=[refused - 1 for refused in _refused_counts(count, rejections)])
    if dry_run:
        return {"entities_migrated": count}
    model = yield
    migrated = migrate_entities(model, schema, [])
    model = yield
    if contents := read(model):
        model = yield
        migrated = migrate_entities(model, schema, contents)
        model = yield
        _require_current(model, schema)
    return {"entities_migrated": migrated}
