"""A careless writer, who makes versions that are mostly right for a model's state."""

import copy

from tests.support.data import array_of, at, field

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
KEYS = [("count",), ("title",), ("title", "link")]
RETIRABLE = [
    ["held"],
    ["title"],
    ["link"],
    ["page"],
    ["page", "title"],
    ["tabs", "*", "to/~"],
    ["any", "*", "title"],
    ["tabs", "*"],
]


class Writer:
    def __init__(self):
        self.count = 0
        self.sent = []

    def batch(self, random, model, skip_deleted):
        self.random, self.model = random, copy.deepcopy(model)
        versions = []
        for _ in range(random.randint(1, 12)):
            version = self._version()
            # Most mistakes are held back, or few batches would get far.
            if self.model.submit([*versions, version], skip_deleted)[1] is None or random.random() < 0.15:
                versions.append(version)
                self.sent.append(version)
        return versions or [version]

    def _fresh(self):
        self.count += 1
        return f"0190abcd-{self.random.randrange(16):04x}-7000-8000-{self.count:012x}"

    def _some(self, category=None):
        """A version id: usually a good one, sometimes one that is deleted, was left out or never was."""
        good = [own for own, version in self.model.versions.items() if category in (None, version["category"])]
        if good and self.random.random() < 0.85:
            return self.random.choice(good)
        return self.random.choice(
            [*self.model.tombstones, *(v["versionId"] for v in self.sent[-4:]), self._fresh(), V4]
        )

    def _value(self, definition):
        random, kind = self.random, definition["type"]
        if random.random() < 0.03:
            return random.choice([None, "text", 5, 1.5, True, [], {"stray": 2}])
        if kind == "object":
            fields = definition["fields"].items()
            return {name: self._value(d) for name, d in fields if random.random() < (0.97 if d["required"] else 0.5)}
        if kind == "array":
            return [self._value(definition["items"]) for _ in range(random.randint(0, 2))]
        if kind == "reference":
            return self._some("business" if "to" in definition else None)
        return {"string": random.choice("ab"), "integer": random.randint(2, 4), "json": [{"title": 2, "b": 3}]}[kind]

    def _content(self, category, head):
        random = self.random
        if category == "entity_schema":
            name = head["content"].get("resourceName") if head and random.random() < 0.9 else None
            fields = {name: d for name, d in FIELDS.items() if random.random() < 0.8}
            return None, {
                "displayName": random.choice("AAAAAAAA "),
                "description": "B",
                "resourceName": name or random.choice("abcabcabcD"),
                "fields": fields | ({"id": field("string")} if random.random() < 0.05 else {}),
            }
        if category == "business":
            schema = head["schemaVersionId"] if head and random.random() < 0.7 else self._some("entity_schema")
            fields = self.model.versions.get(schema, {"content": {}})["content"].get("fields", FIELDS)
            content = self._value({"type": "object", "fields": FIELDS if random.random() < 0.2 else fields})
            return schema, content if isinstance(content, dict) else {}
        if category == "input_set":
            return None, {"members": [self._some() for _ in range(random.choice([0, 1, 2, 2, 3]))]}
        start = random.randint(0, 6)
        times = [
            at(minute).strftime("%Y-%m-%dT%H:%M:%SZ") for minute in (start, start + random.choice([-1, 0, 0, 1, 2, 5]))
        ]
        observer = head["content"].get("observerVersionId") if head and random.random() < 0.7 else None
        return None, {
            "observerVersionId": observer or self._some("business"),
            "contentVersionId": self._some("business"),
            "inputSetVersionId": self._some("input_set") if random.random() < 0.2 else None,
            "startAt": times[0] if random.random() < 0.9 else None,
            "endAt": times[1] if random.random() < 0.9 else None,
            "timeZone": random.choice([None, "UTC", "Europe/Oslo"] * 3 + ["utc"]),
        }

    def _version(self):
        random, model = self.random, self.model
        if self.sent and random.random() < 0.15:
            version = copy.deepcopy(random.choice(self.sent))
            random.shuffle(version["content"].get("members", []))
        else:
            head = (
                random.choice([*model.current(), *self.sent[-3:]]) if model.chains and random.random() < 0.4 else None
            )
            category = random.choice(["entity_schema", "input_set"] + ["business", "observation"] * 3)
            if head and random.random() < 0.9:
                category = head["category"]
            elif not model.current("entity_schema"):
                category = "entity_schema"
            schema, content = self._content(category, head)
            version = {
                "entityId": head["entityId"] if head else self._fresh(),
                "versionId": self._fresh(),
                "previousVersionId": head and head["versionId"],
                "category": category,
                "schemaVersionId": schema,
                "content": content,
            }
        if random.random() < 0.2:
            member = random.choice(["entityId", "versionId", "previousVersionId", "schemaVersionId"])
            others = [V4, self._some(), *(sent[member] for sent in self.sent[-5:])]
            version[member] = random.choice(others)
        return version
