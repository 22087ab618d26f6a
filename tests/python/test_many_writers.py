"""Eight parallel writers who get in each other's way, beside a follower, a standby, and crashes of the server."""

import random
import threading
import time
from collections import Counter
from contextlib import suppress

import psycopg
import pytest

import everwas
from tests.support.cluster import connect, crash, standby_of, wait_until
from tests.support.concurrency import ISOLATIONS, in_background
from tests.support.data import SOAK, field
from tests.support.model import Model

FIELDS = {"count": field("integer"), "link": field("reference"), "held": field("reference", onDelete="restrict")}
MEMBERS = ["entityId", "versionId", "previousVersionId", "category", "schemaVersionId", "content"]
CRASHES, COMMITS_BETWEEN = (10, 400) if SOAK else (1, 150)
# The model needs what was deleted too, so a trigger of the test's keeps a copy, and the place of each call.
WITNESS = """
    CREATE TABLE public.saved (LIKE everwas.versions);
    CREATE TABLE public.placed (LIKE everwas.calls);
    CREATE FUNCTION public.witness() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE format('INSERT INTO public.%I SELECT ($1).*', TG_ARGV[0]) USING NEW;
        RETURN NULL;
    END $$;
    CREATE TRIGGER witness AFTER INSERT ON everwas.versions FOR EACH ROW EXECUTE FUNCTION public.witness('saved');
    CREATE TRIGGER witness AFTER UPDATE OF feed_seq ON everwas.calls
        FOR EACH ROW EXECUTE FUNCTION public.witness('placed')"""
IN_FEED_ORDER = """
    SELECT c.feed_seq + (r.seq - c.first_seq), r.entity_id::text, r.version FROM (
        SELECT seq, entity_id, everwas_internal.version_json(
            entity_id, version_id, previous_version_id, category, schema_version_id, content) AS version FROM saved
        UNION ALL SELECT seq, entity_id, NULL FROM everwas.removals) r
    LEFT JOIN placed c ON r.seq BETWEEN c.first_seq AND c.last_seq ORDER BY 1"""


def act(store, chance, recent):
    """One call on the few newest entities and the few keys that there are, so that writers often meet."""
    some, other = chance.choice(recent[-12:]), chance.choice(recent[-12:])
    content = {"count": chance.randrange(len(recent) // 4, len(recent) // 4 + 8)}
    content |= chance.choice([{}, {"link": other.version_id}, {"link": other.version_id}, {"held": other.version_id}])
    match chance.randrange(6):
        case 0:
            recent.append(store.create_entity("a", content))
        case 1 | 2:
            recent.append(store.update_entity(some.version_id, content))
        case 3:
            recent.extend(store.put_entities("a", ["count"], [content, {"count": content["count"] + 1}]))
        case 4:
            recent.append(store.create_entity("a", content, version_id=some.version_id))
        case 5:
            store.delete_entity(some.entity_id)


def write(dsn, seed, recent, tally, done):
    chance = random.Random(seed)
    while not done.is_set():
        with suppress(psycopg.OperationalError, everwas.Unavailable), connect(dsn) as db:
            db.execute("SET deadlock_timeout = 20")
            store = everwas.Store(db)
            while not done.is_set():
                db.execute(f"SET default_transaction_isolation = '{chance.choice([*ISOLATIONS, ISOLATIONS[0]])}'")
                try:
                    with db.transaction(force_rollback=chance.random() < 0.1), store.context(writer=seed):
                        if chance.random() < 0.05:
                            db.execute("SET CONSTRAINTS ALL IMMEDIATE")
                        for _ in range(chance.randint(1, 4)):
                            try:
                                with db.transaction(force_rollback=chance.random() < 0.15):
                                    act(store, chance, recent)
                            except (everwas.Conflict, everwas.Gone, everwas.NotFound, everwas.Invalid) as problem:
                                tally[problem.rule] += 1
                    tally["ended"] += 1
                except (psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected) as error:
                    tally[error.sqlstate] += 1
        time.sleep(0.05)


def follow(dsn, done):
    """The seqs that a reader gets by always passing its last."""
    seen, is_last_round = [0], False
    while not is_last_round:
        is_last_round = done.wait(0.02)
        with suppress(psycopg.OperationalError), connect(dsn) as db:
            while rows := db.execute("SELECT seq FROM everwas.changes(%s, 7)", [seen[-1]]).fetchall():
                seen += [seq for (seq,) in rows]
    return seen[1:]


@pytest.mark.soaked
def test_the_commits_in_the_feeds_order_satisfy_the_model(own_cluster):
    dsn, tally, written, followed = own_cluster.installed(), Counter(), threading.Event(), threading.Event()
    with connect(dsn) as db:
        db.execute(WITNESS.encode())
        store = everwas.Store(db)
        store.set_writers("parallel")
        schema = store.get_version(store.define_type("a", FIELDS))
        store.define_index("a", ["count"], is_unique=True)
        recent = [store.create_entity("a", {}) for _ in range(3)]

    with standby_of(own_cluster, dsn) as standby_dsn:
        followers = [in_background(follow, each, followed) for each in (dsn, standby_dsn)]
        writers = [in_background(write, dsn, seed, recent, tally, written) for seed in range(8)]
        try:
            for round_no in range(1, CRASHES + 2):
                wait_until(lambda n=round_no: tally["ended"] > n * COMMITS_BETWEEN or any(w.done() for w in writers))
                if round_no <= CRASHES:
                    crash(own_cluster)
        finally:
            written.set()
            failures = [writer.exception() for writer in writers]
        try:
            with everwas.connect(dsn) as store, everwas.connect(standby_dsn) as standby:
                feed = list(store.changes())
                wait_until(lambda: list(standby.changes(feed[-2].seq)) == feed[-1:], "the standby")
                assert (failures, store.verify()) == ([None] * 8, [])
        finally:
            followed.set()
        seen = [follower.result() for follower in followers]

    model = Model()
    with connect(dsn) as db:
        commits = db.execute(IN_FEED_ORDER).fetchall()
    for _, entity_id, version in commits:
        if version is None:
            model.delete(entity_id)
        else:
            assert model.submit([{name: version[name] for name in MEMBERS}]) == (["created"], None), version
        if version and version["category"] == "entity_schema":
            model.define_unique(str(schema.entity_id), ("count",))
    assert [(c.kind, str(c.entity_id), c.version_id and str(c.version_id)) for c in feed] == model.feed
    for seqs in seen:
        assert seqs == sorted(set(seqs))
        assert {change.seq for change in feed} <= set(seqs) <= {seq for seq, _, _ in commits}
    # The run must have reached what it claims to test.
    assert all(tally[name] for name in ("VERSION-6", "UNIQUE-1", "ENTITY-6", "REFERENCE-2", "40001")), tally
