"""What the store should do, written from the manual: one version at a time, in plain Python.

It shares no code with the product.
It takes versions whose shape is right and whose ids and times are in their stored form.
"""

import copy
import re
from datetime import datetime

TYPES = {"string": str, "boolean": bool, "integer": int, "number": int | float, "object": dict, "array": list}
TARGETS = {"observerVersionId": "business", "contentVersionId": "business", "inputSetVersionId": "input_set"}
ZONES = {None, "UTC", "Europe/Oslo"}


class Rejected(Exception):
    """`rules` holds each rule that may be reported."""

    def __init__(self, *rules, for_deleted=False):
        self.rules, self.for_deleted = set(rules), for_deleted


def is_v7(value):
    return isinstance(value, str) and re.fullmatch(
        r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}", value
    )


def without(value, names):
    first, *rest = names
    if isinstance(value, dict):
        return {
            key: without(member, rest) if key == first else member
            for key, member in value.items()
            if rest or key != first
        }
    if isinstance(value, list) and first == "*" and rest:
        return [without(element, rest) for element in value]
    return value


def undeclared(definition, names):
    first, *rest = names
    if definition.get("type") == "array" and first == "*" and rest:
        return definition | {"items": undeclared(definition["items"], rest)}
    if first not in definition.get("fields", {}):
        return definition
    fields = {
        key: undeclared(d, rest) if key == first else d
        for key, d in definition["fields"].items()
        if rest or key != first
    }
    return definition | {"fields": fields}


def can_hold(definition, names):
    if not names or definition.get("type") == "json":
        return True
    if definition.get("type") == "array":
        return names[0] == "*" and len(names) > 1 and can_hold(definition["items"], names[1:])
    return names[0] in definition.get("fields", {}) and can_hold(definition["fields"][names[0]], names[1:])


def walk(definition, value, path):
    """Yield ("fault", rule) and (path, target) for a value."""
    kind = definition["type"]
    if value is None:
        yield from [] if definition["nullable"] else [("fault", "SCHEMA-11")]
    elif kind == "reference":
        yield (path, value) if is_v7(value) else ("fault", "SCHEMA-9")
    elif kind != "json" and (not isinstance(value, TYPES[kind]) or isinstance(value, bool) != (kind == "boolean")):
        yield "fault", "SCHEMA-2"
    elif "maximum" in definition and value > definition["maximum"]:
        yield "fault", "FIELD-1"
    elif kind == "array":
        for n, element in enumerate(value):
            yield from walk(definition["items"], element, f"{path}/{n}")
    elif kind == "object":
        fields = definition["fields"]
        yield from (("fault", "SCHEMA-11") for name in fields if fields[name]["required"] and name not in value)
        for name, member in value.items():
            place = f"{path}/{name.replace('~', '~0').replace('/', '~1')}"
            yield from walk(fields[name], member, place) if name in fields else [("fault", "SCHEMA-12")]


def period(content):
    times = [datetime.fromisoformat(content[name]) for name in ("startAt", "endAt") if content[name]]
    return (times[0], times[-1]) if times else None


class Model:
    def __init__(self):
        self.versions, self.chains, self.tombstones, self.retired = {}, {}, {}, {}
        self.observed_type, self.feed, self.unique = {}, [], {}

    def type_of(self, version):
        schema = self.versions.get(version["schemaVersionId"])
        return schema["entityId"] if schema else version["entityId"]

    def entity_of(self, version_id):
        return self.versions[version_id]["entityId"] if version_id in self.versions else self.tombstones[version_id]

    def current(self, category=None):
        heads = (self.versions[chain[-1]] for _, chain in sorted(self.chains.items()))
        return [version for version in heads if category in (None, version["category"])]

    def stripped(self, version):
        content = version["content"]
        for names in self.retired.get(self.type_of(version), []):
            content = {"business": without, "entity_schema": undeclared}.get(version["category"], lambda c, _: c)(
                content, names
            )
        return version | {"content": content}

    def findings(self, version):
        content = version["content"]
        if version["category"] == "business":
            fields = self.versions[version["schemaVersionId"]]["content"]["fields"]
            return list(walk({"type": "object", "fields": fields}, content, "/content"))
        if version["category"] == "observation":
            return [(f"/content/{name}", content[name]) for name in TARGETS if content[name]]
        return [(f"/content/members/{n}", member) for n, member in enumerate(content.get("members", []))]

    def target_of(self, version, **wanted):
        """What a business version refers to through the top-level field that has these keys."""
        fields = self.versions[version["schemaVersionId"]]["content"]["fields"] if version["schemaVersionId"] else {}
        return next((version["content"].get(n) for n, d in fields.items() if wanted.items() <= d.items()), None)

    def restrainers(self, entity):
        held = ((v["entityId"], self.target_of(v, onDelete="restrict")) for v in self.current("business"))
        return {holder for holder, target in held if target and self.entity_of(target) == entity != holder}

    def keys(self, version):
        content = version["content"] | {"link": (link := version["content"].get("link")) and self.entity_of(link)}
        keys = {(names, tuple(map(content.get, names))) for names in self.unique.get(self.type_of(version), [])}
        return {(self.type_of(version), *key) for key in keys if None not in key[1]}

    def define_unique(self, type_id, names):
        if not all(any(name in self.versions[s]["content"]["fields"] for s in self.chains[type_id]) for name in names):
            raise Rejected()
        earlier = self.unique.get(type_id, set())
        self.unique[type_id] = earlier | {names}
        keys = [key for version in self.current("business") for key in self.keys(version)]
        if len(set(keys)) < len(keys):
            self.unique[type_id] = earlier
            raise Rejected("UNIQUE-1")

    def submit(self, versions, skip_deleted=False):
        """Return what happened to each version, and the rejection if there is one."""
        outcomes, left_out = [], set()
        for version in copy.deepcopy(versions):
            try:
                outcomes.append(self._save(version, (left_out - set(self.versions)) | set(self.tombstones)))
            except Rejected as rejection:
                if not (skip_deleted and rejection.for_deleted):
                    return outcomes, rejection
                left_out.add(version["versionId"])
                outcomes.append("skipped")
        return outcomes, None

    def _comparable(self, version):
        version = self.stripped(version)
        return (
            version | {"content": sorted(version["content"]["members"])}
            if version["category"] == "input_set"
            else version
        )

    def _save(self, version, gone):
        entity, own, previous, category, schema, _ = version.values()
        if entity in self.tombstones.values():
            raise Rejected("HISTORY-7", for_deleted=True)
        if own in self.tombstones:
            raise Rejected("VERSION-9")
        if own in self.versions:
            if self._comparable(version) != self._comparable(self.versions[own]):
                raise Rejected("VERSION-7")
            return "retry"
        if not is_v7(entity):
            raise Rejected("ENTITY-2")
        if not all(is_v7(value) for value in (own, previous, schema) if value):
            raise Rejected("VERSION-12")
        if (category == "business") != bool(schema):
            raise Rejected("VERSION-3")
        if category == "business":
            if self.versions.get(schema, {}).get("category") != "entity_schema":
                raise Rejected("SCHEMA-3", for_deleted=schema in gone)
            version = self.stripped(version)
        content = version["content"]
        targets = self._check_content(version)

        chain = self.chains.get(entity, [])
        head = self.versions[chain[-1]] if chain else None
        if head and (previous is None or previous in chain[:-1]):
            raise Rejected("VERSION-6")
        if previous != (head and head["versionId"]):
            raise Rejected("VERSION-4", for_deleted=previous in gone)
        if head and (head["category"], self.type_of(head)) != (category, self.type_of(version)):
            raise Rejected("ENTITY-3")
        if any(target not in self.versions for target in targets):
            raise Rejected("ENTITY-6", for_deleted=bool(gone & set(targets)))
        if (peer := self.target_of(version, to="a")) and (
            self.versions.get(self.versions[peer]["schemaVersionId"], {"content": {}})["content"].get("resourceName")
            != "a"
        ):
            raise Rejected("REFERENCE-1")
        others = (other for other in self.current("business") if other["entityId"] != entity)
        if category == "business" and any(self.keys(version) & self.keys(other) for other in others):
            raise Rejected("UNIQUE-1")
        if category == "entity_schema":
            for other in self.current("entity_schema"):
                if (other["entityId"] == entity) != (other["content"]["resourceName"] == content["resourceName"]):
                    raise Rejected("SCHEMA-5")
            if self.stripped(version) != version:
                raise Rejected("RETIRE-1")
        if category == "observation":
            if any(
                content[name] and self.versions[content[name]]["category"] != wanted for name, wanted in TARGETS.items()
            ):
                raise Rejected("OBSERVATION-1")
            if head and self.entity_of(head["content"]["observerVersionId"]) != self.entity_of(
                content["observerVersionId"]
            ):
                raise Rejected("OBSERVATION-10")
            self.observed_type[own] = self.type_of(self.versions[content["contentVersionId"]])
        self.versions[own] = version
        self.chains[entity] = [*chain, own]
        self.feed.append(("saved", entity, own))
        return "created"

    def _check_content(self, version):
        category, content = version["category"], version["content"]
        found = self.findings(version)
        targets = [target for _, target in found]
        if faults := [rule for path, rule in found if path == "fault"]:
            raise Rejected(*faults)
        if category == "entity_schema":
            if not content["displayName"].strip():
                raise Rejected("SCHEMA-4")
            if not re.fullmatch("[a-z][a-z0-9-]*", content["resourceName"]):
                raise Rejected("SCHEMA-6")
            if "id" in content["fields"]:
                raise Rejected("SCHEMA-7")
        if category == "input_set" and not targets:
            raise Rejected("INPUTSET-2")
        if not all(map(is_v7, targets)):
            raise Rejected("VERSION-12")
        if category == "input_set" and len(set(targets)) < len(targets):
            raise Rejected("INPUTSET-3")
        if category == "observation":
            if (times := period(content)) and times[0] > times[1]:
                raise Rejected("OBSERVATION-6")
            if content["timeZone"] not in ZONES:
                raise Rejected("OBSERVATION-9")
        return targets

    def delete(self, entity):
        if any(self.type_of(version) == entity for version in self.current("business")):
            raise Rejected("HISTORY-9")
        if self.restrainers(entity):
            raise Rejected("REFERENCE-2")
        self._remove(entity)

    def _remove(self, entity):
        for version_id in self.chains.pop(entity):
            del self.versions[version_id]
            self.tombstones[version_id] = entity
        self.retired.pop(entity, None)
        self.feed = [*(change for change in self.feed if change[1] != entity), ("deleted", entity, None)]

    def retire(self, type_id, names):
        if names not in self.retired.get(type_id, []):
            if not any(can_hold(self.versions[schema]["content"], names) for schema in self.chains[type_id]):
                raise Rejected()
            self.retired.setdefault(type_id, []).append(names)
            self.unique[type_id] = {key for key in self.unique.get(type_id, []) if names not in [[n] for n in key]}
            self.feed.append(("retired", type_id, None))
        before, self.versions = self.versions, {own: self.stripped(version) for own, version in self.versions.items()}
        return sum(
            version != before[own] for own, version in self.versions.items() if version["category"] == "business"
        )

    def references(self):
        return {
            (own, path, target, self.entity_of(target))
            for own, v in self.versions.items()
            for path, target in self.findings(v)
        }

    def observations(self, start, end, type_id=None, heads=None):
        def is_listed(version):
            times = version["category"] == "observation" and period(version["content"])
            overlaps = times and times[0] < end and (times[1] > start or times[0] >= start)
            return overlaps and type_id in (None, self.observed_type[version["versionId"]])

        listed = filter(is_listed, self.current() if heads is None else heads)
        return sorted(listed, key=lambda version: (period(version["content"])[0], version["entityId"]))

    def forget(self, start, end):
        """Return the counts of observations deleted, contents deleted and contents kept."""
        doomed = [version["entityId"] for version in self.observations(start, end)]
        observed = (self.versions[own]["content"]["contentVersionId"] for o in doomed for own in self.chains[o])
        contents = set(map(self.entity_of, observed)) & set(self.chains)
        keepers = {entity: self.restrainers(entity) for entity in doomed} | {
            entity: {self.entity_of(own) for own, _, _, target in self.references() if target == entity}
            for entity in contents
        }
        going = set(keepers)
        while held := {entity for entity in going if keepers[entity] - going}:
            going -= held
        for entity in going:
            self._remove(entity)
        return len(going - contents), len(going & contents), len(contents - going)
