"""Random steps, each of which does one thing to a database and to its model."""

import copy
from collections import Counter

import psycopg
from psycopg.types.json import Jsonb

from tests.support.cluster import value
from tests.support.concurrency import ISOLATIONS
from tests.support.plain_sql import call, one, refused
from tests.support.table_model.history import CREATE_TABLES, Column, Table

KEYS = range(1, 7)


class Run:
    """`moments` has a time after each step, and `done` counts the steps that had something to do."""

    def __init__(self, db, random):
        self.db, self.random, self.number, self.moments, self.done = db, random, 0, {}, Counter()
        self.erased_steps = set()
        self.tables = {"stock": Table("stock"), "wares": Table("wares", {"shelf": "a"})}
        db.execute(CREATE_TABLES)
        call(db, "track_schema", "public")
        self._end_step()

    def step(self):
        self.number += 1
        self.db.execute(
            "SELECT set_config('everwas.context', %s::text, false)", [Jsonb({"step": self.number, "actor": "ann"})]
        )
        [step] = self.random.choices(list(STEPS), STEPS.values())
        if step(self, self.some_table()) is not False:
            self.done[step.__name__] += 1
        self._end_step()

    def some_table(self):
        return self.random.choice(list(self.tables.values()))

    def some_values(self, table):
        """No two columns share a value, so that none is taken for the copy of a secret."""
        columns = self.random.sample(list(table.present()), min(2, len(table.present())))[: self.random.randint(1, 2)]
        numbers = {own: self.random.choice([1, 2, 3, None]) for own in columns}
        return {own: f"{own}-{n}" if n and own != "count" else n for own, n in numbers.items()}

    def some_column(self, table, *lists):
        """The first name of a text column, or None."""
        return self.random.choice([own for own in table.present(*lists) if own != "count"] or [None])

    def some_deleted_key(self, table):
        keys = sorted({change.key for change in table.changes} - set(table.rows))
        return self.random.choice(keys or [None])

    def entity(self, table, key):
        return one(self.db, "row_entity", table.name, table.key(key))

    def _end_step(self):
        self.moments[self.number] = value(self.db, "SELECT clock_timestamp()")
        for table in self.tables.values():
            table.end_step(self.number)


def _assignments(table, values):
    return ", ".join(f"{table.columns[own].name} = %s" for own in values)


def upsert(run, table):
    key, values = run.random.choice(KEYS), run.some_values(table)
    names = ", ".join(table.columns[own].name for own in values)
    run.db.execute(
        f"INSERT INTO {table.name} (id, {names}) VALUES (%s{', %s' * len(values)}) "
        f"ON CONFLICT ON CONSTRAINT {table.name}_pkey DO UPDATE SET {_assignments(table, values)}",
        [key, *values.values(), *values.values()],
    )
    table.write(run.number, key, table.new_row(table.rows.get(key, {}) | values))


def update(run, table):
    keys, values = run.random.sample(KEYS, 3), run.some_values(table)
    run.db.execute(
        f"UPDATE {table.name} SET {_assignments(table, values)} WHERE id = ANY (%s)", [*values.values(), keys]
    )
    for key in set(keys) & set(table.rows):
        table.write(run.number, key, table.rows[key] | values)


def delete(run, table):
    keys = run.random.sample(KEYS, 2)
    run.db.execute(f"DELETE FROM {table.name} WHERE id = ANY (%s)", [keys])
    for key in set(keys) & set(table.rows):
        table.write(run.number, key, None)


def change_key(run, table):
    old, new = run.random.sample(KEYS, 2)
    if (row := table.rows.get(old)) is not None and new not in table.rows:
        run.db.execute(f"UPDATE {table.name} SET id = %s WHERE id = %s", [new, old])
        table.write(run.number, old, None)
        table.write(run.number, new, row)


def truncate(run, table):
    run.db.execute(f"TRUNCATE {table.name}")
    for key in list(table.rows):
        table.write(run.number, key, None)


def alter(run, table):
    own, name = run.some_column(table), f"c{run.number}_{run.random.getrandbits(16)}"
    if not own or (len(table.present()) < 5 and run.random.random() < 0.5):
        default = run.random.choice([None, f"{name}-0"])
        run.db.execute(f"ALTER TABLE {table.name} ADD {name} text" + (f" DEFAULT '{default}'" if default else ""))
        table.columns[name] = Column(name, default)
        table.rows = {key: row | {name: default} for key, row in table.rows.items()}
    elif run.random.random() < 0.5:
        run.db.execute(f"ALTER TABLE {table.name} RENAME {table.columns[own].name} TO {name}")
        table.columns[own].name = name
    else:
        # The store knows a column's last name only if a write has seen it.
        upsert(run, table)
        run.db.execute(f"ALTER TABLE {table.name} DROP {table.columns[own].name}")
        table.columns[own].is_dropped = True


WRITES = {upsert: 8, update: 6, delete: 2, change_key: 2}
STATEMENTS = WRITES | {truncate: 0.3, alter: 1.5}


def _maybe_taken_back(run, action, share):
    before = copy.deepcopy(run.tables)
    with run.db.transaction():
        action()
        if run.random.random() < share:
            run.tables = before
            raise psycopg.Rollback


def transaction(run, _):
    def statements():
        run.db.execute(f"SET TRANSACTION ISOLATION LEVEL {run.random.choice(ISOLATIONS)}")
        for statement in run.random.choices(list(STATEMENTS), STATEMENTS.values(), k=run.random.randint(1, 5)):
            _maybe_taken_back(run, lambda statement=statement: statement(run, run.some_table()), 0.1)

    _maybe_taken_back(run, statements, 0.1)


def _catch_up(run, table):
    if run.random.random() < 0.5:
        saved = one(run.db, "track_table", table.name)
    else:
        one(run.db, "track_table", table.name, later=True)
        saved = value(run.db, "CALL everwas.catch_up(%s, %s)", table.name, run.random.randint(1, 4))
    table.is_tracked = True
    assert saved == table.catch_up(run.number)


def write_untracked(run, table):
    one(run.db, "untrack_table", table.name)
    table.is_tracked = False
    for write in run.random.choices(list(WRITES), k=3):
        write(run, table)
    _catch_up(run, table)


def rewrite_values(run, table):
    one(run.db, "track_table", table.name, later=True)
    run.db.execute(f"ALTER TABLE {table.name} ALTER count TYPE numeric USING count + 1")
    table.rows = {key: row | {"count": row["count"] and row["count"] + 1} for key, row in table.rows.items()}
    _catch_up(run, table)


def replace_partition(run, _):
    table = run.tables["wares"]
    one(run.db, "track_table", "wares", later=True)
    run.db.execute("""
        ALTER TABLE wares DETACH PARTITION wares_high; DROP TABLE wares_high;
        CREATE TABLE wares_high PARTITION OF wares FOR VALUES FROM (4) TO (9)""")
    table.rows = {key: row for key, row in table.rows.items() if key < 4}
    _catch_up(run, table)


def list_column(run, table):
    if not (own := run.some_column(table, None)):
        return False
    table.columns[own].list = name = run.random.choice(["excluded", "masked", "ignored"])
    return one(run.db, "track_table", table.name, later=True, **{name: table.listed(name)})


def retire(run, table):
    if not (own := run.some_column(table, None)):
        return False
    run.db.execute("CALL everwas.retire_field(%s, %s, 2)", [table.name, f"/{table.columns[own].name}"])
    table.columns[own].list = "retired"
    return True


def redact(run, table):
    key, own = run.some_deleted_key(table), run.some_column(table, None, "ignored")
    if not (key and own) or table.columns[own].default:
        return False
    one(run.db, "redact", run.entity(table, key), {table.columns[own].name: f"{own}-9"})
    return table.redact(key, own, f"{own}-9")


def erase(run, table):
    if table.rows:
        with refused(409):
            one(run.db, "delete_entity", run.entity(table, min(table.rows)))
    if not (key := run.some_deleted_key(table)):
        return False
    one(run.db, "delete_entity", run.entity(table, key))
    return table.erase(key)


def redact_context(run, _):
    step = run.random.randrange(run.number)
    one(run.db, "redact_contexts", {"step": step}, {"actor": "erased"})
    run.erased_steps.add(step)


def prune(run, table):
    last_step, name = max(run.number - run.random.randint(3, 25), 0), run.random.choice([table.name, None])
    run.db.execute("CALL everwas.prune(%s, %s, %s)", [run.moments[last_step], name, run.random.choice([2, 1000])])
    for pruned in [table] if name else run.tables.values():
        pruned.prune(last_step)


STEPS = {transaction: 20, write_untracked: 1.5, rewrite_values: 1, replace_partition: 1, list_column: 1, retire: 0.7}
STEPS |= {redact: 2, redact_context: 1, erase: 1.5, prune: 1.5}
