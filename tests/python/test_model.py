"""The store against an independent model, under a random mix of everything."""

import copy
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import everwas
from tests.support.cluster import connect, value
from tests.support.data import SOAK, TABLES, at, damage
from tests.support.model import Model, Rejected
from tests.support.writer import KEYS, RETIRABLE, Writer

randoms = st.randoms(use_true_random=True)


def plain(version):
    ids = (version.entity_id, version.version_id, version.previous_version_id, version.schema_version_id)
    entity, own, previous, schema = (x and str(x) for x in ids)
    members = {"entityId": entity, "versionId": own, "previousVersionId": previous, "category": version.category}
    return members | {"schemaVersionId": schema, "content": version.content}


class Machine(RuleBasedStateMachine):
    def __init__(self, db, seen):
        super().__init__()
        db.execute("SET session_replication_role = replica")
        for table in TABLES:
            db.execute(f"DELETE FROM everwas.{table}")
        db.execute("RESET session_replication_role")
        self.db, self.seen, self.store = db, seen, everwas.Store(db)
        self.model, self.writer, self.past = Model(), Writer(), []

    @rule(random=randoms, skip_deleted=st.booleans(), atomic=st.sampled_from([False, False, True]))
    def submit(self, random, skip_deleted, atomic):
        for _ in range(3):
            self._submit(self.writer.batch(random, self.model, skip_deleted), skip_deleted, atomic)

    def _submit(self, versions, skip_deleted, atomic):
        before = copy.deepcopy(self.model)
        outcomes, rejection = self.model.submit(versions, skip_deleted)
        try:
            receipts, error = self.store.submit(versions, atomic=atomic, skip_deleted=skip_deleted), None
        except everwas.Error as raised:
            receipts, error = raised.saved, raised
        assert (error is None) == (rejection is None), (versions, error)
        if error:
            assert (error.index, error.rule in rejection.rules) == (len(outcomes), True), (versions, error)
            self.seen[error.rule] += 1
            if atomic:
                self.model, outcomes = before, []
        assert ["created" if r.created else "skipped" if r.skipped else "retry" for r in receipts] == outcomes
        self.seen.update(outcomes)
        self.past.append((value(self.db, "SELECT clock_timestamp()"), [v["versionId"] for v in self.model.current()]))

    @precondition(lambda self: self.model.chains)
    @rule(random=randoms)
    def delete(self, random):
        entity = random.choice(sorted(self.model.chains))
        try:
            self.model.delete(entity)
        except Rejected:
            with pytest.raises(everwas.Conflict):
                self.store.delete_entity(entity)
        else:
            self.store.delete_entity(entity)

    @precondition(lambda self: self.model.current("observation"))
    @rule(start=st.integers(0, 6), batch_size=st.integers(1, 3))
    def forget(self, start, batch_size):
        counts = everwas.Forgotten(*self.model.forget(at(start), at(start + 1)))
        assert self.store.forget(at(start), at(start + 1), dry_run=True) == counts
        assert self.store.forget(at(start), at(start + 1), batch_size=batch_size) == counts

    @precondition(lambda self: self.model.current("business"))
    @rule(random=randoms)
    def retire(self, random):
        schema, names = random.choice(self.model.current("entity_schema")), random.choice(RETIRABLE)
        arguments = (
            schema["content"]["resourceName"],
            "".join("/" + n.replace("~", "~0").replace("/", "~1") for n in names),
        )
        try:
            changed = self.model.retire(schema["entityId"], names)
        except Rejected:
            with pytest.raises(everwas.Invalid):
                self.store.retire_field(*arguments)
        else:
            assert self.store.retire_field(*arguments, dry_run=True) == changed
            assert self.store.retire_field(*arguments, batch_size=2) == changed

    @precondition(lambda self: self.model.current("entity_schema"))
    @rule(random=randoms)
    def define_unique(self, random):
        schema, names = random.choice(self.model.current("entity_schema")), random.choice(KEYS)
        try:
            self.model.define_unique(schema["entityId"], names)
        except Rejected as rejection:
            with pytest.raises(everwas.Conflict if rejection.rules else everwas.Invalid):
                self.store.define_index(schema["content"]["resourceName"], names, is_unique=True)
        else:
            self.store.define_index(schema["content"]["resourceName"], names, is_unique=True)

    @precondition(lambda self: self.model.references())
    @rule()
    def rebuild(self):
        damage(self.db, "DELETE FROM version_references")
        assert self.store.rebuild(batch_size=5) == len(self.model.references())

    @precondition(lambda self: self.model.chains)
    @rule(random=randoms, page_size=st.integers(1, 4))
    def read(self, random, page_size):
        store, model = self.store, self.model
        as_of, then = random.choice([(None, [v["versionId"] for v in model.current()]), random.choice(self.past)])
        heads = [model.versions[own] for own in then if own in model.versions]
        paging = {"page_size": page_size, "as_of": as_of}
        entity = random.choice(sorted(model.chains))
        schema = random.choice([None, *model.current("entity_schema")])
        name, type_id = (schema["content"]["resourceName"], schema["entityId"]) if schema else (None, None)
        referring = {own for own, _, _, target in model.references() if target == entity}
        start = at(random.randint(0, 6))
        end = start + (at(random.randint(1, 4)) - at(0))

        assert [plain(v) for v in store.list_versions(entity)] == [model.versions[own] for own in model.chains[entity]]
        for head in random.sample(heads, min(2, len(heads))):
            assert (
                plain(store.get_entity(head["entityId"], as_of=as_of))
                == plain(store.get_version(head["versionId"]))
                == head
            )
        of_type = [v for v in heads if not name or (v["category"] == "business" and model.type_of(v) == type_id)]
        assert [plain(v) for v in store.list_entities(None, name, **paging)] == of_type
        assert [plain(v) for v in store.list_entities(referring_to=entity, **paging)] == [
            v for v in heads if v["versionId"] in referring
        ]
        assert [str(r.version_id) for r in store.list_referrers(entity, "all", page_size=page_size)] == sorted(
            referring
        )

        listed = model.observations(start, end, type_id, heads)
        seen = {v["versionId"]: model.versions.get(v["content"]["contentVersionId"], {}).get("content") for v in listed}
        assert [(plain(o), o.observed) for o in store.list_observations(start, end, name, **paging)] == [
            (v, seen[v["versionId"]]) for v in listed
        ]
        for filters, passes in [
            ({"containing": {"title": "a"}}, lambda v: (seen[v["versionId"]] or {}).get("title") == "a"),
            ({"referring_to": entity}, lambda v: v["content"]["contentVersionId"] in referring),
            ({"observer_id": entity}, lambda v: model.entity_of(v["content"]["observerVersionId"]) == entity),
        ]:
            assert [plain(o) for o in store.list_observations(start, end, name, **paging, **filters)] == list(
                filter(passes, listed)
            )

        reached, level, references = {}, {model.chains[entity][-1]}, model.references()
        for depth in range(1, 11):
            found = {
                (own, path): target
                for own, path, target, _ in references
                if own in level and (own, path) not in reached
            }
            reached |= dict.fromkeys(found, depth)
            level = set(found.values())
        assert {(str(s.version_id), s.path): s.depth for s in store.trace(model.chains[entity][-1])} == reached

    @invariant()
    def tables_agree(self):
        feed = list(self.store.changes())
        assert {str(c.version_id): plain(c) for c in feed if c.kind == "saved"} == self.model.versions
        changes = [(c.kind, str(c.entity_id), c.version_id and str(c.version_id)) for c in feed]
        # The entities that one batch of forget deletes have no order among themselves.
        assert [c[0] for c in changes] == [c[0] for c in self.model.feed]
        assert sorted(changes, key=lambda c: c[1] if c[0] == "deleted" else "") == sorted(
            self.model.feed, key=lambda c: c[1] if c[0] == "deleted" else ""
        )
        references = (
            "SELECT version_id::text, path, target_version_id::text, target_entity_id::text "
            "FROM everwas.version_references"
        )
        assert set(self.db.execute(references)) == self.model.references()
        assert self.store.verify() == []


@pytest.mark.soaked
def test_the_store_does_what_the_model_does(dsn, mode):
    seen = Counter()
    with connect(dsn) as db:
        runs = settings(max_examples=100 if SOAK else 25, stateful_step_count=25)
        run_state_machine_as_test(lambda: Machine(db, seen), settings=runs)
    # The run must have reached what it claims to compare.
    assert min(seen["UNIQUE-1"], seen["REFERENCE-1"]) > 0, seen
    assert min(seen["created"], seen["retry"], seen["skipped"]) > 10, seen
    assert len(seen) > 20, seen
