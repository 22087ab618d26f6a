"""Seeded jobs among other people's writes and schema changes. What each did is seen in the tables, not in the log."""

import random
from collections import Counter
from contextlib import suppress

import psycopg
import pytest

from tests.support.concurrency import ISOLATIONS
from tests.support.plain_sql import call, one, with_context
from tests.support.tables import entity

ACTIONS = ["CASCADE", "SET NULL", "SET DEFAULT", "NO ACTION", "RESTRICT", "NO ACTION DEFERRABLE INITIALLY DEFERRED"]
CHILDREN = {f"child_{no}": action for no, action in enumerate(ACTIONS)}
REFERENCES = {
    "parents": "parents ON DELETE SET NULL ON UPDATE CASCADE",
    **{
        name: f"parents ON DELETE {action.partition(' DEFERRABLE')[0]} ON UPDATE {action}"
        for name, action in CHILDREN.items()
    },
    "grandchildren": "child_0 ON DELETE CASCADE ON UPDATE CASCADE",
    "by_code": "parents (code) ON DELETE CASCADE ON UPDATE CASCADE",
    "parted": "parents ON DELETE CASCADE",
    "untracked": "parents ON DELETE CASCADE ON UPDATE SET NULL",
}
KEYS, ROUNDS = range(1, 9), 12


class Shop:
    """The tables. A state has each row's values by column number, so that a rename changes nothing in it."""

    def __init__(self, db, seed):
        self.db, self.random, self.made = db, random.Random(seed), 0
        for table, target in REFERENCES.items():
            code = ", code integer UNIQUE" if table == "parents" else ""
            parts = "PARTITION BY RANGE (id)" if table == "parted" else ""
            db.execute(f"""CREATE TABLE {table} (
                id integer PRIMARY KEY, ref integer REFERENCES {target}, a integer, b integer {code}) {parts}""")
        db.execute("""
            CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (5);
            CREATE TABLE high PARTITION OF parted DEFAULT;
            INSERT INTO parents SELECT n, NULL, 0, 0, n FROM generate_series(1, 4) n;
            SELECT everwas.track_schema('public', '{untracked}')""")
        self.columns = {table: {1: "id", 2: "ref", 3: "a", 4: "b"} for table in REFERENCES}
        self.columns["parents"][5] = "code"

    def state(self):
        rows = self.db.execute(" UNION ALL ".join(f"SELECT '{t}', to_jsonb(t) FROM {t} t" for t in REFERENCES))
        return {(t, row["id"]): {no: row[name] for no, name in self.columns[t].items()} for t, row in rows}

    def some_write(self, state, tables, touched):
        """Others like to change the rows that the job has touched, and to refer to them."""
        pick, table = self.random.choice, self.random.choice(tables)
        present = [key for name, key in state if name == table]
        likely = [*state, *[row for row in touched if row in state] * 6]
        key, target = (
            pick([key for name, key in likely if name == wanted] or KEYS)
            for wanted in (table, REFERENCES[table].split()[0])
        )
        free = pick([key for key in KEYS if key not in present] or KEYS)
        columns = list(self.columns[table].values())
        if table == "by_code":
            target = state.get(("parents", target), {}).get(5, target)
        values = {name: pick(KEYS) for name in columns} | {"id": free, "ref": target}
        if table == "parents":
            values |= {"code": pick(range(20)), "ref": pick([target, "NULL", "NULL"])}
        column = pick(columns)
        return pick(
            [f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join(map(str, values.values()))})"] * 4
            + [f"UPDATE {table} SET {column} = {values[column]} WHERE id = {key}"] * 4
            + [f"UPDATE {table} SET {columns[-1]} = {columns[-1]} + 10", f"DELETE FROM {table} WHERE id = {key}"]
            + [f"DELETE FROM {table} WHERE id = {key}"] * (len(present) // 2)
        )

    def alter(self):
        """Returns the table and the number of a column whose earlier values mean nothing now."""
        table, self.made = self.random.choice(["parents", "parents", "child_0", "child_1", "parted"]), self.made + 1
        columns, new = self.columns[table], f"new_{self.made}"
        no = self.random.choice([no for no, name in columns.items() if name not in ("id", "ref", "code")])
        how = self.random.choice(["rename", "add", "retype"] + ["drop"] * (len(columns) > 4))
        name = columns[no]
        clause = {
            "rename": f"RENAME {name} TO {new}",
            "add": f"ADD {new} integer DEFAULT 7",
            "retype": f"ALTER {name} TYPE bigint USING {name} + 100",
            "drop": f"DROP {name}",
        }[how]
        self.db.execute(f"ALTER TABLE {table} {clause}")
        if how == "drop":
            del columns[no]
        elif how != "retype":
            columns[no if how == "rename" else 100 + self.made] = new
        # Only a write or a call lets the store see each ALTER of a column that was added with a default.
        if self.random.random() < 0.5 or how == "retype":
            one(self.db, "track_table", table)
        return (table, no) if how in ("retype", "drop") else None


class Job:
    """For each row, the values that the job found in the columns that it changed, or None if it made the row."""

    def __init__(self):
        self.found, self.wrote, self.was_alone, self.spoilt, self.is_tangled = {}, {}, True, set(), set()

    def note(self, before, after):
        for row in before.keys() | after.keys():
            old, new = before.get(row), after.get(row)
            if old == new:
                continue
            changed = [no for no in old or new if not (old and new) or old[no] != new[no]]
            if not (old and new) or row in self.found or any(no in (2, 5) for no in changed):
                self.is_tangled.add(row)
            if self.found.setdefault(row, old and {}) is not None and old:
                self.found[row] = {no: old[no] for no in changed} | self.found[row]
            self.wrote[row] = new and {no: new[no] for no in changed}
            self.was_alone &= row[0] != "untracked"


def run_job(shop, name, tables, turns):
    """Each of `turns` says whether that step is someone else's."""
    job, state = Job(), shop.state()
    for is_others in turns:
        if is_others and shop.random.random() < 0.15:
            job.spoilt.add(shop.alter())
        else:
            with suppress(psycopg.IntegrityError), with_context(shop.db, job=None if is_others else name):
                shop.db.execute(shop.some_write(state, tables, job.found))
        before, state = state, shop.state()
        if is_others:
            job.was_alone = False
        else:
            job.note(before, state)
    return job


def undo(db, name, isolation, dry_run):
    try:
        with db.transaction():
            db.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
            return dict(call(db, "undo", {"job": name}, dry_run))
    except psycopg.IntegrityError as error:
        return error.diag.constraint_name


def check(job, before, after, outcomes):
    for row in before.keys() | after.keys() | outcomes.keys():
        found, outcome = job.found.get(row), outcomes.get(row, "left")
        if outcome == "left":
            assert after.get(row) == before.get(row), row
        elif found is None:
            assert row not in after, row
        else:
            assert outcome == "reverted", row
            back = {no: value for no, value in found.items() if no in after[row]}
            assert after[row] == before.get(row, after[row]) | back, row
    for row, outcome in outcomes.items():
        is_simple = row not in job.is_tangled and not any((row[0], no) in job.spoilt for no in job.wrote[row])
        if job.was_alone or (is_simple and job.wrote[row].items() <= before.get(row, {}).items()):
            assert outcome != "left", row


@pytest.mark.parametrize(("seed", "isolation"), enumerate(ISOLATIONS))
def test_undo_takes_back_the_job_and_nothing_else(tables, seed, isolation):
    db, shop, seen, warned = tables, Shop(tables, seed), Counter(), []
    db.add_notice_handler(lambda notice: warned.append(notice.sqlstate))
    for name in range(ROUNDS):
        written = ["parents", "parents", *shop.random.sample([*REFERENCES, "child_0", "untracked"], 3)]
        run_job(shop, "kept", written, [False] * 8)
        others = [shop.random.random() < chance for chance in [0.15] * 8 + [0.8] * 6]
        job = run_job(shop, name, written, others if name % 4 else [False] * 10)
        before = shop.state()
        foreseen = undo(db, name, isolation, dry_run=True)
        assert shop.state() == before
        warned.clear()
        result = undo(db, name, isolation, dry_run=False)
        assert result == foreseen
        if isinstance(result, str):
            assert (shop.state(), job.was_alone) == (before, False), result
            continue
        rows = {entity(db, key, table): (table, key) for table, key in job.found if table != "untracked"}
        assert result.keys() == rows.keys()
        assert warned.count("PT409") == list(result.values()).count("left")
        check(job, before, shop.state(), {rows[row_id]: outcome for row_id, outcome in result.items()})
        seen.update(result.values())
    assert seen.keys() == {"reverted", "archived", "left"}
    call(db, "track_schema", "public", ["untracked"])
