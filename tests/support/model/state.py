"""What a store holds, and the look-ups that several routines need."""

import copy
import json
from collections import namedtuple

from tests.support.model.content import period, undeclared, walk, without
from tests.support.model.outcomes import Rejected, Undecided, Unwritten

TARGETS = {"observerVersionId": "business", "contentVersionId": "business", "inputSetVersionId": "input_set"}
# `rank` orders one transaction's rows. `call` is None where a routine may count as several calls.
Change = namedtuple("Change", "context rank call")


class Model:
    """The values in its dicts are replaced and never changed, so that a copy is cheap."""

    def __init__(self):
        self.versions, self.chains, self.tombstones, self.observed_type = {}, {}, {}, {}
        self.retired, self.finished, self.indexes, self.settings = {}, {}, {}, {"mode": "serial", "notify": True}
        self.archived, self.closed = frozenset(), frozenset()
        # The Change of each row, which is a kind, an entity, and a version, a path or the number of a redaction.
        self.feed = {}
        # The row at each seq. The store makes those up, so the referee fills this in after each round.
        self.seqs = {}
        self.begin_call()

    def copy(self):
        twin = copy.copy(self)
        vars(twin).update({name: copy.copy(part) for name, part in vars(self).items()})
        return twin

    def facts(self):
        contexts = {row: change.context for row, change in self.feed.items()}
        marks = self.retired, self.finished, self.archived, self.closed
        return self.versions, self.tombstones, marks, self.indexes, self.settings, contexts

    def begin_call(self, context=None, written=None, choices=(), is_unordered=False):
        """`written` has the versions that the store saved in this call, or is None if it refused."""
        self.context, self.written, self.choices, self.is_unordered = context, written, list(choices), is_unordered
        self.rank = getattr(self, "rank", 0) + 1
        self.call = None if is_unordered else self.rank

    def trial(self):
        """A copy on which to try what the store may never have written."""
        twin = self.copy()
        twin.written = None
        return twin

    def either(self, options):
        """One of several things that the manual allows."""
        if len(options) > 1 and not self.choices:
            raise Undecided(len(options))
        return options[self.choices.pop(0) if len(options) > 1 else 0]

    def with_ids(self, version):
        """Ids that the store makes up are the only thing that the model takes from it."""
        # A version that the store saved is compared now, which spares the search every order of the rest.
        was_saved = any(other["versionId"] == version["versionId"] for other in self.written or [])
        if version["entityId"] and version["versionId"] and not was_saved:
            return version
        if self.written is None:
            made_up = f"ffffffff-0000-7000-8000-{len(self.versions) + len(self.tombstones):012x}"
            return version | {"entityId": version["entityId"] or made_up, "versionId": version["versionId"] or made_up}
        alike = [
            other
            for other in self.written
            if other["versionId"] not in self.versions
            and other == version | {name: version[name] or other[name] for name in ("entityId", "versionId")}
        ]
        if not alike:
            raise Unwritten(version)
        return self.either(alike)

    def announce(self, kind, entity, detail=None):
        self.rank += not self.is_unordered
        self.feed[kind, entity, detail] = Change(self.context, self.rank, self.call)

    def check_type_of(self, entity, name):
        if name and entity in self.chains:
            head = self.head(entity)
            if self.require_type(name) != (head["category"] == "business" and self.type_of(head)):
                raise Rejected(404)

    def row_of(self, version_id):
        return "archived" if version_id in self.archived else "saved", self.entity_of(version_id), version_id

    def type_of(self, version):
        schema = self.versions.get(version["schemaVersionId"])
        return schema["entityId"] if schema else version["entityId"]

    def entity_of(self, version_id):
        return self.versions[version_id]["entityId"] if version_id in self.versions else self.tombstones.get(version_id)

    def is_deleted(self, entity):
        return entity not in self.chains and entity in self.tombstones.values()

    def head(self, entity):
        return self.versions[self.chains[entity][-1]]

    def chain(self, entity):
        return [self.versions[own] for own in self.chains[entity]]

    def current(self, category=None):
        """In the order of their making, which, unlike that of their ids, a seed fixes."""
        return [version for version in map(self.head, self.chains) if category in (None, version["category"])]

    def live(self):
        return [version for version in self.current("business") if version["versionId"] not in self.archived]

    def current_of(self, type_id, include_archived=False):
        heads = self.current("business") if include_archived else self.live()
        return [version for version in heads if self.type_of(version) == type_id]

    def is_archived(self, entity):
        return self.chains[entity][-1] in self.archived

    def is_earlier(self, schema, other):
        chain = self.chains.get(self.entity_of(other), [])
        return other in chain and schema in chain[: chain.index(other)]

    def open_schema(self, schema):
        return self.chains[self.entity_of(schema)][-1] if schema in self.closed else schema

    def type_named(self, name):
        schemas = (version for version in self.versions.values() if version["category"] == "entity_schema")
        return next((schema["entityId"] for schema in schemas if schema["content"]["resourceName"] == name), None)

    def require_type(self, name):
        if type_id := self.type_named(name):
            return type_id
        raise Rejected(404)

    def require_entity(self, entity):
        if entity not in self.chains and not self.is_deleted(entity):
            raise Rejected(404)

    def require_version(self, own):
        if own not in self.versions:
            raise Rejected(410 if own in self.tombstones else 404)
        return self.versions[own]

    def require_business(self, entity):
        self.require_entity(entity)
        if entity not in self.chains:
            raise Rejected(410)
        if self.head(entity)["category"] != "business":
            raise Rejected(400)
        return self.head(entity)

    def without_retired(self, type_id, content, category="business"):
        for names in self.retired.get(type_id, {}).values():
            content = {"business": without, "entity_schema": undeclared}.get(category, lambda c, _: c)(content, names)
        return content

    def stripped(self, version):
        content = self.without_retired(self.type_of(version), version["content"], version["category"])
        return version | {"content": content}

    def fields_of(self, version):
        return self.versions[version["schemaVersionId"]]["content"]["fields"] if version["schemaVersionId"] else {}

    def findings(self, version, fields=None):
        content = version["content"]
        if version["category"] == "business":
            fields = self.fields_of(version) if fields is None else fields
            return list(walk({"type": "object", "fields": fields}, content, "/content"))
        if version["category"] == "observation":
            return [(f"/content/{name}", content[name]) for name in TARGETS if content[name]]
        return [(f"/content/members/{n}", member) for n, member in enumerate(content.get("members", []))]

    def faults(self, version):
        """The rules that a business version's content breaks, where retired fields no longer count."""
        fields = self.stripped(self.versions[version["schemaVersionId"]])["content"]["fields"]
        return [rule for path, rule in self.findings(version, fields) if path == "fault"]

    def references(self):
        return {
            (own, path, target, self.entity_of(target))
            for own, version in self.versions.items()
            for path, target in self.findings(version)
            # A required field is missing while it is being retired.
            if path != "fault"
        }

    def target_of(self, version, **wanted):
        """What a business version refers to through the top-level field that has these keys."""
        fields = self.fields_of(version).items()
        return next((version["content"].get(name) for name, d in fields if wanted.items() <= d.items()), None)

    def restrainers(self, entity):
        held = ((v["entityId"], self.target_of(v, onDelete="restrict")) for v in self.live())
        return {holder for holder, target in held if target and self.entity_of(target) == entity != holder}

    def key_of(self, version, paths):
        """None if a part is missing."""
        fields, content, parts = self.fields_of(version), self.stripped(version)["content"], []
        for name in (path[1:] for path in paths):
            part = content.get(name) if name in fields else None
            if part is None:
                return None
            is_reference = fields[name]["type"] == "reference" and isinstance(part, str)
            parts.append((is_reference and self.entity_of(part)) or part)
        return json.dumps(parts, sort_keys=True)

    def has_duplicates(self, type_id, paths):
        keys = [key for version in self.current_of(type_id) if (key := self.key_of(version, paths))]
        return len(set(keys)) < len(keys)

    def holder_of(self, type_id, paths, key, other_than=None):
        others = (version for version in self.current_of(type_id) if version["entityId"] != other_than)
        return next((version for version in others if key and self.key_of(version, paths) == key), None)

    def unique_paths(self, type_id):
        return [paths for (owner, paths), is_unique in self.indexes.items() if owner == type_id and is_unique]

    def observed(self, observation):
        return self.versions.get(observation["content"]["contentVersionId"])

    def observer_of(self, observation):
        return self.entity_of(observation["content"]["observerVersionId"])

    def observations(self, start, end, type_id=None, heads=None, containing=None, referring_to=None, observers=None):
        referring = referring_to and {own for own, _, _, target in self.references() if target == referring_to}

        def is_listed(version):
            times = version["category"] == "observation" and period(version["content"])
            if not (times and times[0] < end and (times[1] > start or times[0] >= start)):
                return False
            seen = (self.observed(version) or {}).get("content", {})
            return (
                type_id in (None, self.observed_type[version["versionId"]])
                and all(seen.get(name) == wanted for name, wanted in (containing or {}).items())
                and (not referring_to or version["content"]["contentVersionId"] in referring)
                and (observers is None or self.observer_of(version) in observers)
            )

        listed = filter(is_listed, self.current() if heads is None else heads)
        return sorted(listed, key=lambda version: (period(version["content"])[0], version["entityId"]))
