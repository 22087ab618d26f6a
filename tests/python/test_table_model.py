"""The log of tracked tables against an independent model, under a random mix of writes, ALTERs and removals."""

import json
from itertools import groupby
from random import Random

import pytest
from psycopg.rows import dict_row

from tests.support.data import SOAK
from tests.support.plain_sql import call, one, refused
from tests.support.table_model.steps import KEYS, STEPS, Run

WRITTEN = ("insert", "update", "delete", "found")


def _pages(run, **filters):
    rows, after, size = [], None, run.random.choice([3, 20, None])
    while True:
        rows += (page := call(run.db, "table_changes", **filters, page_size=size, after=after))
        if not (after := page and page[-1].next):
            return [row._replace(next=None) for row in rows]


def check_changes(run, table):
    listed = _pages(run, tracked=table.name)
    rows = [row for row in listed if row.operation in WRITTEN]
    assert [row.recorded_at for row in rows] == sorted(row.recorded_at for row in rows)
    for step, own in groupby(rows, lambda row: row.context["step"]):
        times = {(row.transaction_id, row.recorded_at) for row in own if row.operation != "found"}
        assert len(times) <= 1
        assert all(run.moments[step - 1] < time < run.moments[step] for _, time in times)
    assert all((row.context["actor"] == "erased") == (row.context["step"] in run.erased_steps) for row in rows)
    found = [
        (row.context["step"], row.key["id"], row.operation, None if row.operation == "found" else row.before, row.after)
        for row in rows
    ]
    expected = [(c.step, c.key, c.operation, table.shown(c.before), table.shown(c.after)) for c in table.changes]
    # A statement takes its rows in any order.
    assert sorted(found, key=lambda change: change[:2]) == sorted(expected, key=lambda change: change[:2])

    if rows:
        some, since = run.random.choice(rows), run.moments[run.random.randint(0, run.number)]
        filters = run.random.choice(
            [
                {"key": (some.key, lambda row: row.key == some.key)},
                {"transaction_id": (some.transaction_id, lambda row: row.transaction_id == some.transaction_id)},
                {"context_containing": (some.context, lambda row: row.context == some.context)},
                {"from_at": (since, lambda row: row.recorded_at >= since)},
                {"to_at": (since, lambda row: row.recorded_at < since)},
            ]
        )
        [(name, (argument, passes))] = filters.items()
        descending = run.random.random() < 0.5
        filtered = _pages(run, tracked=table.name if name == "key" else None, descending=descending, **{name: argument})
        wanted = list(filter(passes, listed))
        assert [row for row in filtered if row.resource_name == table.name] == wanted[:: -1 if descending else 1]


def check_past(run, table):
    step = run.random.randint(max(run.number - 30, 0), run.number)
    moment, cursor = run.moments[step], run.db.cursor(row_factory=dict_row)
    as_of = f"SELECT * FROM everwas.table_as_of(NULL::{table.name}, %s, %s::text::jsonb) ORDER BY id"
    if step < table.pruned_step:
        # Where nothing was removed, the past may still be known.
        if step < table.earliest_step:
            with refused(410):
                cursor.execute(as_of, [moment, None])
        return
    expected = table.as_of(step)
    assert cursor.execute(as_of, [moment, None]).fetchall() == expected
    assert cursor.execute(f"{one(run.db, 'as_of_sql', table.name, moment)} ORDER BY id").fetchall() == expected
    if expected:
        some = run.random.choice(expected)
        wanted = {name: some[name] for name in run.random.sample(list(some), run.random.randint(1, 2))}
        passing = [row for row in expected if wanted.items() <= row.items()]
        assert cursor.execute(as_of, [moment, json.dumps(wanted)]).fetchall() == passing

    key = run.random.choice(KEYS)
    if row := next((row for row in expected if row["id"] == key), None):
        version = one(run.db, "get_entity", entity := run.entity(table, key), moment)
        assert {name: version.content.get("_id" if name == "id" else name) for name in row} == row
        assert version == one(run.db, "get_version", version.version_id)
        assert version in call(run.db, "list_versions", entity)


class Follower:
    """Stops after any row. What is removed later, it has had before."""

    def __init__(self, run):
        self.run, self.position, self.version_ids = run, None, []

    def check(self):
        while page := call(self.run.db, "table_feed", self.position, self.run.random.choice([2, 50])):
            taken = page[: self.run.random.randint(1, len(page))]
            self.version_ids += [row.version_id for row in taken if row.version_id]
            self.position = taken[-1].next
        listed = [row.version_id for row in call(self.run.db, "table_changes") if row.version_id]
        assert [own for own in self.version_ids if own in set(listed)] == listed


@pytest.mark.soaked
@pytest.mark.parametrize("seed", range(30 if SOAK else 1))
def test_the_log_says_what_the_model_does(db, seed):
    run = Run(db, Random(seed))
    follower = Follower(run)
    while run.number < 100 or len(run.done) < len(STEPS):
        assert run.number < 1000, run.done
        run.step()
        follower.check()
        check_changes(run, run.some_table())
        check_past(run, run.some_table())
    assert call(db, "verify") == []
