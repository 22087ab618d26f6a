"""One type through seven releases of its application."""

import subprocess
import sys
from collections import Counter
from decimal import Decimal

import pytest

import everwas
from tests.support.cluster import ROOT, connect, value
from tests.support.concurrency import waiting
from tests.support.insurer import FIELDS, MODELS, policies_of

COUNT = 60
ARCHIVED = 59


def policy(release, n, raised=False, noted=False):
    """Written out for each release, so that it owes nothing to the upgrade function."""
    cents = 1001 * n + 50 * raised
    every = {
        "number": f"P{n}",
        "code": f"P{n}" if release == 4 else n,
        "holder": f"Given{n} Family{n}",
        "given": f"Given{n}",
        "family": f"Family{n}",
        "euros": Decimal(cents) / 100,
        "cents": cents,
        "region": "EU",
        "note": f"note {n}" if noted else None,
    }
    return MODELS[release](**{name: every[name] for name in FIELDS[release]})


def settled(release, n):
    return policy(release, n, raised=n % 2 == 0, noted=n % 3 == 0)


def contents(policies, **options):
    return {record.entity_id: record.content for record in policies.list(**options)}


def migrating(dsn, release):
    command = [sys.executable, "-m", "tests.support.insurer", dsn, str(release)]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def kill_a_migration_and_resume_it_twice(dsn, policies, release):
    """A lock on the table stops each process inside a batch that it has converted."""
    with connect(dsn) as blocker:
        with migrating(dsn, release) as killed, blocker.transaction():
            assert killed.stdout.readline() == "migrate: 7 entities migrated\n"
            blocker.execute("LOCK everwas.versions IN SHARE MODE")
            print(file=killed.stdin, flush=True)
            waiting(dsn)
            killed.kill()
            killed.wait()
        left = policies.count(outdated=True)
        assert left == COUNT - 1 - 7

        with migrating(dsn, release) as one, migrating(dsn, release) as other:
            assert all(each.stdout.readline().startswith("migrate: ") for each in (one, other))
            with blocker.transaction():
                blocker.execute("LOCK everwas.versions IN SHARE MODE")
                one.stdin.close()
                other.stdin.close()
                waiting(dsn, 2)
            counts = [int(each.stdout.readlines()[-1]) for each in (one, other)]
        assert (one.returncode, other.returncode, sum(counts)) == (0, 0, left)


@pytest.mark.filterwarnings("ignore:.*unique index")
def test_nothing_is_lost_doubled_or_converted_twice(dsn, db, store, mode):
    old = policies_of(store, 1)
    ids = [record.entity_id for record in old.put([policy(1, n) for n in range(COUNT)])]
    first_year = value(db, "SELECT clock_timestamp()")

    with everwas.connect(dsn) as second_process:
        new = policies_of(second_process, 2)
        new.put([policy(2, n, noted=True) for n in range(0, COUNT, 3)])
        old = policies_of(store, 1)
        old.put([policy(1, n, raised=True) for n in range(0, COUNT, 4)])
        for n in range(2, COUNT, 4):
            old.update(old.get(ids[n]), policy(1, n, raised=True))
        old.archive(ids[ARCHIVED])
    moments = {2: value(db, "SELECT clock_timestamp()")}
    versions_before = Counter(change.entity_id for change in store.changes())

    def expected(release):
        return {ids[n]: settled(release, n) for n in range(COUNT) if n != ARCHIVED}

    for release in range(3, 8):
        policies = policies_of(store, release)
        assert contents(policies) == expected(release)
        assert policies.migrate(dry_run=True) == COUNT - 1
        if release == 6:
            kill_a_migration_and_resume_it_twice(dsn, policies, release)
        else:
            assert policies.migrate(batch_size=25) == COUNT - 1
        moments[release] = value(db, "SELECT clock_timestamp()")

        assert {record.outcome for record in policies.put(expected(release).values())} == {"unchanged"}
        with pytest.raises(everwas.Conflict, match="UNIQUE-1"):
            policies.create(policy(release, 1))
        with pytest.raises(everwas.Conflict, match="SCHEMA-16"):
            old.create(policy(1, COUNT))
        assert contents(policies, as_of=first_year) == {ids[n]: policy(release, n) for n in range(COUNT)}
        for moment in moments.values():
            assert contents(policies, as_of=moment) == expected(release)

    for release in range(3, 8):
        stored = store.list_entities(resource_name="policies", as_of=moments[release])
        assert {each.entity_id: MODELS[release](**each.content) for each in stored} == expected(release)
    added = Counter(change.entity_id for change in store.changes()) - versions_before
    assert [added[entity_id] for entity_id in ids] == [5] * ARCHIVED + [0]
    assert policies.revert(store.get_entity(ids[ARCHIVED], as_of=first_year).version_id).content == policy(7, ARCHIVED)
    assert store.verify() == []
