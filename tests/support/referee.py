"""Keeps a model in step with a store, and fails when no order of some transactions explains what the store did."""

import json
from collections import Counter

from psycopg.types.string import TextLoader

from tests.support.cluster import connect
from tests.support.model import ROUTINES, Call, Model
from tests.support.model.migrating import CREATE_TRANSFORMS
from tests.support.serial_order import Search
from tests.support.transactions import MEMBERS, VERSION_JSON, WITNESS, Session, Transaction

_TABLES = "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'everwas'::regnamespace AND relkind = 'r'"
_NOT_DATA = {"everwas.format_steps", "everwas.writer_turn"}
# Each part of a store: the query for its rows, and the same rows from a model.
_PARTS = {
    "tombstones": ("SELECT version_id, entity_id FROM everwas.version_tombstones", lambda m: m.tombstones.items()),
    "current versions": (
        "SELECT current_version_id FROM everwas.entities WHERE deleted_at IS NULL",
        lambda m: [(chain[-1],) for chain in m.chains.values()],
    ),
    "references": (
        "SELECT version_id, path, target_version_id, target_entity_id FROM everwas.version_references",
        Model.references,
    ),
    "indexes": (
        "SELECT schema_id, array_to_string(paths, ' '), is_unique FROM everwas.type_indexes",
        lambda m: [(owner, " ".join(paths), is_unique) for (owner, paths), is_unique in m.indexes.items()],
    ),
    "retired fields": (
        "SELECT schema_id, path FROM everwas.retired_fields",
        lambda m: [(owner, path) for owner, paths in m.retired.items() for path in paths],
    ),
    "archived": ("SELECT version_id FROM everwas.archived_versions", lambda m: zip(m.archived)),
    "closed": ("SELECT version_id FROM everwas.closed_versions", lambda m: zip(m.closed)),
    "settings": (
        # Format 2 has no such column, and always notifies.
        "SELECT is_parallel, to_jsonb(w) -> 'notifies' IS DISTINCT FROM 'false' FROM everwas.writer_turn w",
        lambda m: [(m.settings["mode"] == "parallel", m.settings["notify"])],
    ),
}
_FEED = """
    SELECT seq, kind, entity_id,
           coalesce(version_id::text, path, CASE kind WHEN 'redacted' THEN rank() OVER alike END::text), context
    FROM everwas.audit_log() WINDOW alike AS (PARTITION BY kind, entity_id ORDER BY seq) ORDER BY seq"""


class NoSerialOrder(AssertionError):
    pass


class Referee:
    """`seen` counts outcomes and rules, and `succeeded` the routines, so that a test can show what it reached."""

    def __init__(self, dsn):
        self.dsn, self.model, self.feed, self.seen, self.succeeded = dsn, Model(), [], Counter(), Counter()
        self.connect()
        self.db.execute((WITNESS + CREATE_TRANSFORMS).encode())

    def connect(self):
        self.db, self.session = connect(self.dsn), Session(self.dsn)
        self.db.adapters.register_loader("uuid", TextLoader)

    def close(self):
        self.db.close()
        self.session.db.close()

    def verify(self):
        assert self.db.execute("SELECT * FROM everwas.verify()").fetchall() == []

    def start_afresh(self):
        self.verify()
        tables = {table for (table,) in self.db.execute(_TABLES)} - _NOT_DATA
        deletions = "".join(f"DELETE FROM {table};" for table in tables)
        self.db.execute(f"SET session_replication_role = replica; {deletions} RESET session_replication_role")
        settings, self.model, self.feed = self.model.settings, Model(), []
        self.model.settings = settings

    def run(self, *calls):
        """One after the other, each in a transaction of its own. Returns their results."""
        transactions = [Transaction(call) for call in calls]
        for transaction in transactions:
            self.session.run(transaction)
        self.judge(transactions)
        return [transaction.attempts[0].result for transaction in transactions]

    def keep_mode(self, mode):
        if self.model.settings["mode"] != mode:
            self.run(Call("set_writers", mode=mode))

    def judge(self, transactions):
        """Takes all that has run since the last time, once it has ended."""
        stored = self.db.execute(f"SELECT {VERSION_JSON} FROM everwas.versions v")
        versions = {members[1]: dict(zip(MEMBERS, members, strict=True)) for (members,) in stored}
        parts = {name: set(self.db.execute(query)) for name, (query, _) in _PARTS.items()}
        feed = self.db.execute(_FEED).fetchall()

        def differences(model):
            if model.versions != versions:
                odd = [own for own in model.versions | versions if model.versions.get(own) != versions.get(own)]
                return f"versions should be {[(model.versions.get(own), 'not', versions.get(own)) for own in odd]}"
            rows = {name: (set(_PARTS[name][1](model)), parts[name]) for name in parts}
            rows["feed"] = (
                {(*row, json.dumps(change.context, sort_keys=True)) for row, change in model.feed.items()},
                {(*row[1:4], json.dumps(row[4], sort_keys=True)) for row in feed},
            )
            return ", ".join(f"{name} should have {a - b}, not {b - a}" for name, (a, b) in rows.items() if a != b)

        search = Search(transactions, differences)
        if not (model := search.final_model(self.model)):
            raise NoSerialOrder(search.report())
        self._check_feed(model, feed)
        model.begin_call()
        model.seqs = {row[0]: row[1:4] for row in feed}
        self.model, self.feed = model, [row[:4] for row in feed]
        self._count(transactions)
        # It takes as long as all the rest of a round.
        if self.seen["rounds"] % 5 == 0:
            self.verify()

    def _check_feed(self, model, feed):
        """Old rows keep their seqs, and new ones follow: a transaction's in its order, and each after its grounds."""
        last_seq = self.feed[-1][0] if self.feed else 0
        assert {row[:4] for row in feed if row[0] <= last_seq} <= set(self.feed)
        places, ranks = {row[1:4]: row[0] for row in feed}, {}
        assert len(places) == len(set(places.values())) == len(feed)
        for seq, kind, entity, detail, context in (row for row in feed if row[0] > last_seq):
            rank, label = model.feed[kind, entity, detail].rank, context["label"]
            assert rank >= ranks.get(label, 0), feed
            ranks[label] = rank
            # An archived version is not judged again, so its targets may be long gone.
            if kind == "saved":
                version = model.versions[detail]
                targets = [target for path, target in model.findings(version) if path != "fault"]
                for ground in filter(None, [version["previousVersionId"], version["schemaVersionId"], *targets]):
                    if ground in model.versions:
                        assert places[model.row_of(ground)] < seq, feed
                    else:
                        assert places["deleted", model.entity_of(ground), None] > seq, feed

    def _count(self, transactions):
        self.seen["rounds"] += 1
        for transaction in transactions:
            self.seen[transaction.fate] += 1
            for attempt in transaction.attempts:
                result, problem = attempt.result, attempt.problem
                if isinstance(result, list):
                    self.seen.update(row["outcome"] for row in result if "outcome" in row)
                elif attempt.call.name == "submit" and result:
                    problem = result["problem"]
                    kinds = (
                        "new" if r["created"] else "left out" if r["skipped"] else "retry" for r in result["versions"]
                    )
                    self.seen.update(kinds)
                if problem:
                    self.seen[problem.get("rule", problem["status"])] += 1
                elif transaction.fate == "committed" and not attempt.is_undone:
                    self.succeeded[attempt.call.name] += 1

    def unreached(self, *outcomes):
        return [name for name in ROUTINES if not self.succeeded[name]] + [o for o in outcomes if not self.seen[o]]
