"""A careless writer, who makes up calls that are mostly right for a model's state."""

import copy

from tests.support.data import array_of, at, field
from tests.support.model import ROUTINES, Call
from tests.support.model.activity import WINDOWS
from tests.support.model.private_text import EVENT_TYPES
from tests.support.model.saving import new_version, submit
from tests.support.model.shortcuts import observation

V4 = "0190abcd-0000-4000-8000-000000000001"
_TAB = {"title": field("string"), "to/~": field("reference")}
FIELDS = {
    "title": field("string", required=True),
    "count": field("integer") | {"nullable": False, "maximum": 4},
    "held": field("reference", onDelete="restrict"),
    "peer": field("reference", to="a"),
    "link": field("reference"),
    "page": field("object", fields=_TAB),
    "tabs": array_of("object", fields=_TAB),
    "any": field("json"),
}
OLD_FIELDS = {name: FIELDS[name] for name in ("title", "count", "held")} | {"page": field("object", fields={})}
_CHANGES = [{}, {}, {"count": FIELDS["count"] | {"required": True}}, {"held": field("reference")}]
TOPICS = sorted({topic for routine in ROUTINES.values() for topic in routine.weights})


def _declared(fields, content):
    def part(definition, value):
        is_object = definition["type"] == "object" and isinstance(value, dict)
        return _declared(definition["fields"], value) if is_object else value

    return {name: part(fields[name], value) for name, value in content.items() if name in fields}


class Writer:
    """Beside others it makes few mistakes and small calls, and returns to the same things, so that calls meet."""

    def __init__(self, random, is_alone, routines=ROUTINES, topics=TOPICS):
        self.random, self.is_alone, self.routines, self.topics = random, is_alone, routines, topics
        self.count, self.round, self.sent, self.made = 0, 0, [], []

    def weights(self, topic):
        return {name: ROUTINES[name].weights.get(topic, 0) for name in self.routines}

    def turn_to(self, model, topic, favourites):
        self.model, self.topic, self.picked, self.round = model, topic, favourites, self.round + 1

    def call(self, name=None):
        if not name:
            [name] = self.random.choices(list(self.routines), self.weights(self.topic).values())
            again = [call for call in self.made[-8:] if call.name == name]
            if again and self.chance(0.2):
                return self.random.choice(again)
        self.made.append(Call(name, **ROUTINES[name].some_arguments(self)))
        return self.made[-1]

    def chance(self, share):
        return self.random.random() < share

    def slips(self, share):
        return self.chance(share if self.is_alone else share / 5)

    def pick(self, options):
        again = [option for option in options if option in self.picked]
        self.picked.append(self.random.choice(again if again and self.chance(0.7) else options))
        return self.picked[-1]

    def of_type(self):
        return {"resource_name": self.type_name()} if self.is_alone and self.chance(0.1) else {}

    def pace(self):
        """A procedure's options. The model lets others in only where one batch is enough."""
        return {"batch_size": self.random.randint(1, 3), "dry_run": self.chance(0.3)} if self.is_alone else {}

    def time(self, minute):
        return at(minute).strftime("%Y-%m-%dT%H:%M:%SZ")

    def own_ids(self, names=("version_id", "entity_id")):
        return {name: self._fresh() for name in names if self.chance(0.5)}

    def own_schema(self, name):
        chain = self.model.chains.get(self.model.type_named(name))
        return {"schema_version_id": self.random.choice(chain)} if chain and self.chance(0.15) else {}

    def older_writer(self, name):
        chain = self.model.chains.get(self.model.type_named(name))
        if self.topic == "types" and chain and self.chance(0.6):
            return {"schema_version_id": self.pick(chain[-3:]), "keep_newer": self.chance(0.8)}
        return self.own_schema(name)

    def known_to(self, older_writer, content):
        """Without the fields that its Schema version lacks."""
        if not (schema := self.model.versions.get(older_writer.get("schema_version_id"))) or self.slips(0.2):
            return content
        return _declared(schema["content"]["fields"], content)

    def job(self):
        """Transactions that are near in time often share one. Beside others, a job ends with its round."""
        return (1 + self.round // 3 if self.is_alone else 2 * self.round) + self.random.randrange(2)

    def type_name(self):
        return WINDOWS if self.topic == "activity" else self.pick("aaaabc" if self.is_alone else "aaaaaaab")

    def fields(self, name=None):
        if self.topic == "types" and self.chance(0.6):
            return FIELDS | self.random.choice(_CHANGES) if self.chance(0.5) else OLD_FIELDS
        if (type_id := self.model.type_named(name)) and self.chance(0.7):
            fields = self.random.choice(self.model.chain(type_id))["content"]["fields"]
            return fields | {"count": FIELDS["count"] | {"maximum": self.random.choice([2, 3, 4, 4])}}
        fields = {name: definition for name, definition in FIELDS.items() if not self.slips(0.2)}
        return fields | ({"id": field("string")} if self.slips(0.05) else {})

    def entity(self, category=None):
        heads = self.model.current(None if self.slips(0.1) else category)
        heads = [head for head in heads if self._is_on_topic(head)]
        if heads and not self.slips(0.1):
            return self.pick([head["entityId"] for head in heads])
        return self.random.choice([*list(self.model.tombstones.values())[-3:], self._fresh()])

    def earlier_version(self):
        heads = [head for head in self.model.current() if self._may_correct(head)]
        if not heads or self.slips(0.05):
            return self.random.choice([*list(self.model.tombstones)[-3:], self._fresh()])
        return self.random.choice(self.model.chains[self.pick([head["entityId"] for head in heads])][-3:])

    def record(self, name, needs=()):
        """Content for a type: often one that it has, or nearly."""
        type_id = self.model.type_named(name)
        fields = self.model.head(type_id)["content"]["fields"] if type_id else FIELDS
        if (entities := [head["entityId"] for head in self.model.current_of(type_id)]) and self.chance(0.6):
            content = self.model.head(self.pick(entities))["content"]
            changed = self.random.choice([None, None, "count", "count", "count", "title", "held", "link"])
            changed = "held" if self.topic == "endings" and self.chance(0.3) else changed
            content = content | ({changed: self._value(FIELDS[changed])} if changed in fields else {})
        else:
            content = self._object(fields)
        return {name: self._value(FIELDS[name]) for name in needs if not self.slips(0.05)} | content

    def correction(self):
        """A version's id, and content to follow it."""
        heads = [head for head in self.model.current() if self._may_correct(head)]
        if self.topic in ("endings", "types"):
            heads = [head for head in heads if head["category"] == "business"]
        if not heads or self.slips(0.05):
            return self.random.choice([*list(self.model.tombstones)[-3:], self._fresh()]), {}
        entity = self.pick([head["entityId"] for head in heads])
        head = self.random.choice(self.model.chain(entity)) if self.slips(0.15) else self.model.head(entity)
        if self.topic == "activity":
            change = {"endAt": self.time(self.random.randint(3, 6))}, {"title": self.random.choice(["bank", "other"])}
            return head["versionId"], head["content"] | change[head["category"] == "business"]
        if head["category"] == "business":
            return head["versionId"], self.record(self._type_name_of(head))
        return head["versionId"], self._content(head["category"], head)[1]

    def observation(self, head=None):
        start = self.random.randint(0, 6)
        end = start - 1 if self.slips(0.15) else start + self.random.choice([0, 0, 1, 2, 5])
        observer = head["content"].get("observerVersionId") if head and not self.slips(0.3) else None
        return observation(
            observer or self._some("business"),
            self._some("business"),
            *(self.time(minute) if self.chance(0.9) else None for minute in (start, end)),
            "utc" if self.slips(0.1) else self.random.choice([None, "UTC", "Europe/Oslo"]),
            self._some("input_set") if self.slips(0.2) else None,
        )

    def batch(self, skip_deleted):
        stored, self.model, versions = self.model, self.model.copy(), []
        for _ in range(self.random.randint(1, 12 if self.is_alone else 4)):
            version, trial = self._version(), stored.copy()
            # Most mistakes are held back, or few batches would get far.
            if not submit(trial, [*versions, version], skip_deleted=skip_deleted)["problem"] or self.slips(0.15):
                versions.append(version)
                self.sent.append(version)
                self.model = trial
        self.model = stored
        return versions or [version]

    def _type_name_of(self, version):
        return self.model.head(self.model.type_of(version))["content"].get("resourceName", "")

    def _is_activity(self, version):
        if version["category"] == "observation":
            observer = self.model.versions.get(version["content"]["observerVersionId"])
            return not observer or self._type_name_of(observer).startswith("activity-")
        return self._type_name_of(version).startswith(("activity-", *EVENT_TYPES))

    def _is_event(self, version):
        is_window = version["category"] == "business" and self._type_name_of(version) == WINDOWS
        return is_window or (version["category"] == "observation" and self._is_activity(version))

    def _is_on_topic(self, head):
        return self._is_activity(head) == (self.topic == "activity")

    def _may_correct(self, head):
        return self._is_event(head) if self.topic == "activity" else self._is_on_topic(head)

    def _fresh(self):
        self.count += 1
        return f"0190abcd-{self.random.randrange(16):04x}-7000-8000-{self.count:012x}"

    def _some(self, category=None):
        """A version id: usually a good one, sometimes one that is deleted, was left out or never was."""
        good = [
            version
            for version in self.model.versions.values()
            if category in (None, version["category"]) and (self._is_event(version) or not self._is_activity(version))
        ]
        if good and not self.slips(0.15):
            entity = self.pick([version["entityId"] for version in good])
            return self.random.choice([version["versionId"] for version in good if version["entityId"] == entity])
        recent = [*list(self.model.tombstones)[-6:], *(version["versionId"] for version in self.sent[-4:])]
        return self.random.choice([*recent, self._fresh(), V4])

    def _object(self, fields):
        share = 0.5 if self.is_alone else 0.25
        present = (n for n, d in fields.items() if (not self.slips(0.03) if d["required"] else self.chance(share)))
        return {name: self._value(fields[name]) for name in present}

    def _value(self, definition):
        random, kind = self.random, definition["type"]
        if self.slips(0.03):
            return random.choice([None, "text", 5, 1.5, True, [], {"stray": 2}])
        if kind == "object":
            return self._object(definition["fields"])
        if kind == "array":
            return [self._value(definition["items"]) for _ in range(random.randint(0, 2))]
        if kind == "reference":
            return self._some("business" if "to" in definition and not self.slips(0.3) else None)
        if kind == "json":
            return [{"title": random.randint(2, 3), "b": random.randint(2, 3)}]
        return random.choice("abcd") if kind == "string" else random.randint(2, 4)

    def _content(self, category, head):
        random = self.random
        if category == "entity_schema":
            name = head["content"].get("resourceName") if head and not self.slips(0.1) else None
            name = name or ("D" if self.slips(0.1) else random.choice("abc"))
            texts = {"displayName": " " if self.slips(0.1) else "A", "description": "B"}
            return None, texts | {"resourceName": name, "fields": self.fields()}
        if category == "business":
            schema = head["schemaVersionId"] if head and self.chance(0.7) else self._some("entity_schema")
            fields = self.model.versions.get(schema, {"content": {}})["content"].get("fields", FIELDS)
            return schema, self._object(FIELDS if self.slips(0.2) else fields)
        if category == "input_set":
            return None, {"members": [self._some() for _ in range(random.choice([0, 1, 2, 2, 3]))]}
        return None, self.observation(head)

    def _version(self):
        random, model = self.random, self.model
        if self.sent and self.chance(0.15):
            version = copy.deepcopy(random.choice(self.sent[-30:]))
            random.shuffle(version["content"].get("members", []))
        else:
            heads = [head for head in model.current() if not self._is_activity(head)]
            head = None
            if heads and self.chance(0.4):
                head = model.head(self.pick([head["entityId"] for head in heads]))
                head = random.choice(self.sent[-3:]) if self.sent and self.slips(0.2) else head
            category = random.choice(["entity_schema", "input_set"] + ["business", "observation"] * 3)
            if head and not self.slips(0.1):
                category = head["category"]
            elif not heads:
                category = "entity_schema"
            schema, content = self._content(category, head)
            entity = head["entityId"] if head else self._fresh()
            version = new_version(category, content, schema, entity, self._fresh(), head and head["versionId"])
        if self.slips(0.2):
            member = random.choice(["entityId", "versionId", "previousVersionId", "schemaVersionId"])
            others = [V4, self._some(), *(sent[member] for sent in self.sent[-5:])]
            version[member] = random.choice(others)
        return version
