"""Each means of removal that the manual offers, with canaries in every place that it must clear.

To add one, write a generator under `@removal`. It gets a store, a name for its type and `canary`. It plants its
canaries, yields, and then removes them. Each `canary(place)` must be gone afterwards, but one whose place begins with
"kept " must stay.
"""

from random import Random

from everwas.activity.items import Bucket
from everwas.activity.kinds import kind_of
from everwas.activity.recording import Recorder
from tests.support.data import ALWAYS, array_of, at, field

REMOVALS = {}
# Too large for a row, and too random to be compressed out of sight.
BALLAST = Random(0).randbytes(6000).hex()
FIELDS = {
    "serial": field("string"),
    "text": field("string"),
    "long": field("string"),
    "meta": field("json"),
    "page": field("object", fields={"title": field("string"), "kept": field("string")}),
    "tabs": array_of("object", fields={"title": field("string"), "kept": field("string")}),
    "site": field("reference", onDelete="restrict"),
}


def removal(means):
    REMOVALS[means.__name__] = means
    return means


def contents(canary, age):
    """Content with a canary in each kind of place."""
    return {
        "serial": canary(f"{age} unique key"),
        "text": canary(f"{age} text"),
        "long": canary(f"{age} long text") + BALLAST,
        "meta": {"secret": {"deep": [canary(f"{age} json value")], canary(f"{age} json name"): 1}, "n": 1},
        "page": {"title": canary(f"{age} nested field")},
        "tabs": [{"title": canary(f"{age} element")}],
    }


def plant_record(store, name, canary, fields=FIELDS):
    """A record with a past, keys, a restriction and a neighbour on either side, so that it ends a page.

    Its past has a migration, an old writer's update, an archived version, a reversion, and a job that was undone.
    """
    old_schema = store.define_type(name, fields)
    store.define_index(name, ["/serial"], is_unique=True)
    store.define_index(name, ["/meta"], is_unique=True)
    store.define_index(name, ["/text", "/page/title"])
    site, _ = (
        store.create_entity(name, {"serial": serial, "page": {"kept": canary(f"kept {serial}")}}) for serial in "az"
    )
    first = store.create_entity(name, contents(canary, "old"))
    store.define_type(name, fields | {"newer": field("string")})
    newer = store.update_entity(first.version_id, first.content | {"newer": "yes"})
    latest = contents(canary, "new") | {"site": site.version_id}
    kept = store.update_entity(newer.version_id, latest, schema_version_id=old_schema, keep_newer=True)
    store.define_type(name, fields | {"newer": field("string"), "newest": field("string")})
    store.migrate_type(name)
    migrated = store.get_entity(first.entity_id)
    store.archive_entity(first.entity_id)
    reverted = store.revert_entity(migrated.version_id)
    with store.context(job=name):
        store.update_entity(reverted.version_id, contents(canary, "undone"))
    store.undo({"job": name})
    store.put_entities(name, ["/serial"], [kept.content])
    return site, store.get_entity(first.entity_id)


def plant_archived(store, name, canary):
    """Its keys are free, but a sorted list of archived records still has to find it."""
    record = store.create_entity(name, contents(canary, "archived"))
    return store.archive_entity(record.entity_id)


@removal
def delete_entity(store, name, canary):
    site, record = plant_record(store, name, canary)
    with store.context(reason=canary("context")):
        record = store.update_entity(record.version_id, record.content)
        batch = store.put_entities(name, ["/serial"], [{"serial": canary(f"key of batch {n}")} for n in range(2)])
    store.observe(site.version_id, record.version_id, at(0), at(1))
    archived = plant_archived(store, name, canary)
    yield
    with store.context(reason=canary("kept context of a deletion")):
        for each in (record, archived, *batch):
            store.delete_entity(each.entity_id)


@removal
def delete_a_type(store, _, canary):
    name, link, key, retired = map(canary, ["resource name", "reference's name", "key's name", "retired name"])
    fields = {
        link: field("reference", onDelete="restrict"),
        key: field("string", enum=[canary("enum")], description=canary("field's description")),
        retired: field("string"),
    }
    with store.context(reason=canary("context")):
        schema = store.get_version(store.define_type(name, fields, canary("display name"), canary("description")))
    store.define_index(name, [key], is_unique=True)
    store.retire_field(name, f"/{retired}", context={"reason": canary("context of a retirement")})
    target = store.create_entity(name, {key: canary("enum")})
    holder = store.create_entity(name, {link: target.version_id})
    store.define_type(name, {link: fields[link], key: fields[key], canary("migrated name"): field("string")})
    store.migrate_type(name, context={"reason": canary("context of a migration")})
    yield
    for each in (holder, target, schema):
        store.delete_entity(each.entity_id)


@removal
def forget(store, name, canary):
    site, record = plant_record(store, name, canary)
    with store.context(reason=canary("context")):
        earlier = store.create_entity(name, {"serial": canary("content before a correction")})
        seen = store.observe(site.version_id, earlier.version_id, at(0), at(1))
        store.update_entity(seen.version_id, seen.content | {"contentVersionId": record.version_id})
    store.observe(site.version_id, plant_archived(store, name, canary).version_id, at(1), at(2))
    yield
    store.forget(*ALWAYS, resource_name=name, batch_size=1)


@removal
def retire_field(store, name, canary):
    text = field("string", description=canary("definition"))
    _, record = plant_record(store, name, canary, FIELDS | {"text": text})
    kept = {"kept": canary("kept neighbour")}
    # Without its secret, this key is the same as the record's.
    store.create_entity(name, {"meta": {"secret": canary("equal key"), "n": 1}, "page": kept, "tabs": [kept]})
    plant_archived(store, name, canary)
    *_, earlier, _ = store.list_versions(record.entity_id)
    yield
    for path in ["/serial", "/long", "/meta/secret", "/page/title", "/tabs/*/title"]:
        store.retire_field(name, path, batch_size=2)
    store.retire_field(name, "/text")
    store.update_entity(record.version_id, contents(canary, "late"))
    store.revert_entity(earlier.version_id)


_ERASED = {"serial": "erased", "text": None, "long": None, "meta": None, "page": None, "tabs": []}


@removal
def redact_after_an_update(store, name, canary):
    site, record = plant_record(store, name, canary)
    store.observe(site.version_id, record.version_id, at(0), at(1))
    record = store.update_entity(record.version_id, record.content | {"newer": canary("kept field")})
    yield
    with store.context(job=f"{name} erasing"):
        store.update_entity(record.version_id, record.content | _ERASED)
    store.redact(record.entity_id, _ERASED)
    # Neither may bring the old values back.
    store.undo({"job": f"{name} erasing"})
    store.revert_entity(record.version_id)


@removal
def redact_after_archiving(store, name, canary):
    _, record = plant_record(store, name, canary)
    # One field gets another name, and one another type.
    others = {other: definition for other, definition in FIELDS.items() if other != "long"}
    store.define_type(name, others | {"renamed": field("string"), "text": array_of("string")})
    changed = {"renamed": canary("renamed field"), "text": [canary("field of a new type")]}
    store.update_entity(record.version_id, {"serial": canary("last key")} | changed)
    store.archive_entity(record.entity_id)
    yield
    store.redact(record.entity_id, [_ERASED | {"renamed": None, "text": ""}, {"text": []}])


@removal
def redact_context(store, name, canary):
    store.define_type(name, FIELDS)
    store.define_index(name, ["/serial"], is_unique=True)

    def context(of):
        return store.context(job=name, who={"name": [canary(f"context of {of}")]}, why=canary(f"kept by {of}"))

    with context("a batch"):
        first, second = store.put_entities(name, ["/serial"], [{"serial": "a"}, {"serial": "b"}])
    with context("an archiving"):
        store.archive_entity(first.entity_id)
    with context("a redaction"):
        store.redact(first.entity_id, {"serial": "erased"})
    with context("a deletion"):
        store.delete_entity(second.entity_id)
    yield
    for row in list(store.audit_log(context_containing={"job": name})):
        store.redact_context(row.seq, {"who": None})


def _apply_rule(store, name, canary, action):
    def record(start, end, title, **more):
        content = {"app": "browser", "title": title, **more}
        store.record_events(source, [{"startAt": at(start), "endAt": at(end), "content": content}])

    def private(age):
        extra = {"deep": [canary(f"{age} extra value")], canary(f"{age} extra name"): canary(f"{age} long") + BALLAST}
        return {"title": f"{name} {canary(f'{age} title')}", "url": canary(f"{age} url"), "extra": extra}

    fields = {"app": field("string"), "title": field("string"), "url": field("string"), "extra": field("json")}
    kind = {"resourceName": f"aw-{name}", "displayName": name, "description": name, "fields": fields}
    source = {"bucket": name, "host": "desk", "type": kind}
    for start, title in enumerate(["a", "z"]):
        record(start, start + 1, f"{title} {canary('kept title')}")
    store.define_index(f"aw-{name}", ["/title", "/url"])
    # A hidden event keeps its observation, and that keeps its context.
    with store.context(reason=canary("kept context" if action == "hide" else "context")):
        record(2, 3, **private("stored"))
        record(2, 4, **private("stored"))
    record(4, 5, f"{name} {canary('title before a correction')}")
    [seen] = store.list_observations(at(4), at(5), f"aw-{name}")
    store.update_entity(seen.content["contentVersionId"], {"title": "corrected"})
    record(8, 9, f"{name} {canary('title of an archived event')}")
    [seen] = store.list_observations(at(8), at(9), f"aw-{name}")
    store.archive_entity(store.get_version(seen.content["contentVersionId"]).entity_id)
    yield
    store.add_privacy_rule(name, action, batch_size=2)
    record(2, 4, **private("stored"))
    record(6, 7, **private("late"))


@removal
def hide_by_rule(store, name, canary):
    yield from _apply_rule(store, name, canary, "hide")


@removal
def skip_by_rule(store, name, canary):
    yield from _apply_rule(store, name, canary, "skip")


@removal
def delete_summarized_activity(store, name, canary):
    """test_summaries.py tries each means alone, since here one that drops all summaries would cover for the rest."""
    entry = {"startAt": at(-9000), "endAt": at(-8999), "content": {"label": canary("label")}}
    store.record_events(Recorder(store, Bucket(name, "general.stopwatch", canary("device"))).source, [entry])
    rule_id = store.add_category(canary("category"), canary("label"))
    [observer] = (each for each in store.activity_observers() if each.bucket == name)
    yield
    store.forget(at(-9000), at(-8999), resource_name="stopwatch")
    for entity_id in (rule_id, observer.observer_id):
        store.delete_entity(entity_id)


def _hide_by_tab(store, name, canary, action):
    """Of a skipped tab only the times stay, and no window that could show a private tab keeps its text."""

    def record(bucket_type, start, **content):
        source = {"bucket": bucket_type, "host": name, "type": kind_of(bucket_type).schema_content()}
        store.record_events(source, [{"startAt": at(start), "endAt": at(start + 1), "content": content}])

    def window(start, age):
        record(
            "currentwindow", start, app="firefox", title=canary(f"{age} window"), extra={"a": canary(f"{age} extra")}
        )

    def tab(start, age):
        record("web.tab.current", start, url=f"https://{name}/{canary(f'{age} url')}", title=canary(f"{age} tab"))

    window(20, "stored"), tab(20, "stored"), window(21, "waiting"), tab(22, "waiting"), window(23, "kept other")
    store.note_pull(canary("kept address of a pull"), True)
    yield
    store.add_privacy_rule(f"//{name}/", action)
    tab(21, "late"), window(22, "late")


@removal
def hide_with_its_tab(store, name, canary):
    yield from _hide_by_tab(store, name, canary, "hide")


@removal
def hide_with_its_skipped_tab(store, name, canary):
    yield from _hide_by_tab(store, name, canary, "skip")


@removal
def remove_privacy_rule(store, _, canary):
    store.add_privacy_rule(canary("pattern"))
    yield
    store.remove_privacy_rule(canary("pattern"))
