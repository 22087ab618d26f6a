"""Two tables, their changes, and the rows that they had after each step."""

import copy
from dataclasses import dataclass, field

MASKED = "***"
CREATE_TABLES = """
    CREATE TABLE stock (id integer PRIMARY KEY, count numeric, c1 text, c2 text);
    CREATE TABLE wares (id integer, shelf text DEFAULT 'a', count numeric, c1 text, c2 text, PRIMARY KEY (id, shelf))
        PARTITION BY RANGE (id);
    CREATE TABLE wares_low PARTITION OF wares FOR VALUES FROM (1) TO (4);
    CREATE TABLE wares_high (c2 text, c1 text, count numeric, shelf text NOT NULL, id integer NOT NULL);
    ALTER TABLE wares ATTACH PARTITION wares_high FOR VALUES FROM (4) TO (9);"""


@dataclass
class Column:
    """A column is known by its first name. `list` is None, excluded, masked, ignored or retired."""

    name: str
    default: str | None = None
    list: str | None = None
    is_dropped: bool = False

    @property
    def is_hidden(self):
        return self.list in ("excluded", "retired")

    @property
    def is_secret(self):
        return self.is_hidden or self.list == "masked"


@dataclass
class Change:
    step: int
    key: int
    operation: str
    before: dict | None
    after: dict | None


@dataclass
class Table:
    """`rows` is the table, `known` what its history has of it, and `past` what that was after each step."""

    name: str
    constants: dict = field(default_factory=dict)
    columns: dict = field(default_factory=lambda: {name: Column(name) for name in ("count", "c1", "c2")})
    rows: dict = field(default_factory=dict)
    known: dict = field(default_factory=dict)
    changes: list = field(default_factory=list)
    past: dict = field(default_factory=dict)
    pruned_step: int = 0
    earliest_step: int = 0
    is_tracked: bool = True

    def key(self, key):
        return {"id": key} | self.constants

    def present(self, *lists):
        """The columns that the table has, or those of them that are in one of these lists."""
        return {own: c for own, c in self.columns.items() if not c.is_dropped and (not lists or c.list in lists)}

    def listed(self, name):
        return [column.name for column in self.present(name).values()]

    def new_row(self, values):
        return {own: column.default for own, column in self.present().items()} | values

    def write(self, step, key, row):
        """Inserts, updates or, with None, deletes a row."""
        old = self.rows.pop(key, None)
        if row is not None:
            self.rows[key] = row
        if not self.is_tracked:
            return
        if old is None:
            self._save(step, key, "insert", None, self._whole(key, row))
        elif row is None:
            self._save(step, key, "delete", self._whole(key, old), None)
        elif changed := [own for own in self.present(None, "masked") if old[own] != row[own]]:
            self._save(step, key, "update", *({own: side[own] for own in changed} for side in (old, row)))

    def catch_up(self, step):
        """Returns how many changes that saved."""
        differing = [
            key for key in self.rows | self.known if self._compared(self.rows, key) != self._compared(self.known, key)
        ]
        for key in differing:
            self._save(step, key, "found", None, self._whole(key, self.rows[key]) if key in self.rows else None)
        return len(differing)

    def end_step(self, step):
        self.past[step] = copy.deepcopy(self.known)

    def prune(self, last_step):
        self.pruned_step = max(self.pruned_step, last_step)
        if any(change.step <= last_step for change in self.changes):
            self.earliest_step = max(self.earliest_step, last_step)
        self.changes = [change for change in self.changes if change.step > last_step]

    def erase(self, key):
        self.changes = [change for change in self.changes if change.key != key]
        for rows in self.past.values():
            rows.pop(key, None)

    def redact(self, key, own, value):
        sides = [side for change in self.changes if change.key == key for side in (change.before, change.after)]
        for values in [*sides, *(rows.get(key) for rows in self.past.values())]:
            if values and values.get(own) is not None:
                values[own] = value

    def as_of(self, step):
        """By today's names."""
        return [
            self.key(key)
            | {c.name: None if c.is_secret else row.get(own, c.default) for own, c in self.present().items()}
            for key, row in sorted(self.past[step].items())
        ]

    def shown(self, values):
        if values is None:
            return None
        columns = {own: self.columns.get(own, Column(own)) for own in values}
        return {c.name: MASKED if c.is_secret else values[own] for own, c in columns.items() if not c.is_hidden}

    def _whole(self, key, row):
        return self.key(key) | {own: row[own] for own in self.present()}

    def _compared(self, rows, key):
        return key in rows and [rows[key].get(own, column.default) for own, column in self.present(None).items()]

    def _save(self, step, key, operation, before, after):
        self.changes.append(Change(step, key, operation, before, after))
        if after is None:
            del self.known[key]
        else:
            self.known[key] = dict(self.rows[key])
