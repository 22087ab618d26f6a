"""Plain SQL on the tables. Below SERIALIZABLE a statement may miss a row, so each returns the keys that it reached."""

from tests.support.model.outcomes import Rejected
from tests.support.model.registry import statement
from tests.support.model.saving import check_unrestrained
from tests.support.model.tables import Column, column_sql
from tests.support.model.tracking import fire_trigger, label_of, with_defaults, write_rows

DUPLICATE_KEY, NO_SUCH_COLUMN, DUPLICATE_COLUMN = ERRORS = "23505", "42703", "42701"
CREATE_CAP = """
    CREATE FUNCTION public.cap() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF to_jsonb(NEW) ->> 'count' = '4' THEN
            EXECUTE format('UPDATE %I SET count = %L WHERE id = %L', TG_TABLE_NAME, 3, to_jsonb(NEW) ->> 'id');
        END IF;
        RETURN NULL;
    END $$;"""


def _literal(value):
    return f"'{value}'" if value else "NULL"


def _listed(values):
    return ", ".join(map(_literal, values))


def _answering(sql):
    return f"WITH reached AS ({sql} RETURNING id) SELECT id::text FROM reached ORDER BY 1"


def _table(model, table, columns=()):
    if not set(columns) <= set(model.tables[table].columns):
        raise Rejected(NO_SUCH_COLUMN)
    return model.tables[table]


def _reached(model, table, keys):
    return {key: table.rows[key] for key in keys if key in table.rows and model.either([True, False])}


def _write(model, table, rows):
    for ended in write_rows(model, table, rows):
        check_unrestrained(model, ended)
    return [{"id": key} for key in sorted(rows)]


def some_keys(writer, are_new=False):
    table = writer.table()
    keys = {writer.row_key(table, are_new) for _ in range(writer.random.choice([1, 1, 1, 2, 3]))}
    return {"table": table, "keys": writer.random.sample(sorted(keys), len(keys))}


def some_rows(writer, are_new=False):
    chosen = some_keys(writer, are_new)
    table = writer.model.tables[chosen["table"]]
    columns = writer.random.sample(
        [name for name in table.columns if name not in table.key], writer.random.randint(1, 2)
    )
    return chosen | {"values": {name: writer.random.choice(["2", "3", "4", None]) for name in columns}}


def _insert_sql(table, keys, values):
    rows = ", ".join(f"({_listed([key, *values.values()])})" for key in keys)
    return f"INSERT INTO {table} (id, {', '.join(values)}) VALUES {rows}"


def _set_sql(values):
    return "SET " + ", ".join(f"{name} = {_literal(value)}" for name, value in values.items())


@statement(lambda writer: some_rows(writer, are_new=True), lambda **given: _answering(_insert_sql(**given)), tables=5)
def insert_rows(model, table, keys, values):
    if set(keys) & set(_table(model, table, values).rows):
        raise Rejected(DUPLICATE_KEY)
    return upsert_rows(model, table, keys, values)


def _upsert_sql(table, keys, values):
    conflict = f"ON CONFLICT ON CONSTRAINT {table}_pkey DO UPDATE {_set_sql(values)}"
    return _answering(f"{_insert_sql(table, keys, values)} {conflict}")


@statement(lambda writer: some_rows(writer, writer.chance(0.5)), _upsert_sql, tables=4)
def upsert_rows(model, table, keys, values):
    found = _table(model, table, values)
    return _write(model, table, {key: with_defaults(found, found.rows.get(key, {"id": key}) | values) for key in keys})


def _update_sql(table, keys, values):
    return _answering(f"UPDATE {table} {_set_sql(values)} WHERE id IN ({_listed(keys)})")


@statement(some_rows, _update_sql, tables=8)
def update_rows(model, table, keys, values):
    reached = _reached(model, _table(model, table, values), keys)
    return _write(model, table, {key: row | values for key, row in reached.items()})


def _delete_sql(table, keys):
    return f"DELETE FROM {table} WHERE id IN ({_listed(keys)})"


@statement(some_keys, lambda **given: _answering(_delete_sql(**given)), tables=3)
def delete_rows(model, table, keys):
    return _write(model, table, dict.fromkeys(_reached(model, model.tables[table], keys)))


def _replace_sql(table, keys, values):
    insert = f"INSERT INTO {table} (id, {', '.join(values)}) SELECT id, {_listed(values.values())} FROM gone"
    return _answering(insert).replace("WITH", f"WITH gone AS ({_delete_sql(table, keys)} RETURNING id),")


@statement(some_rows, _replace_sql, tables=1.5)
def replace_rows(model, table, keys, values):
    """One statement deletes rows and inserts them again."""
    found = _table(model, table, values)
    return _write(
        model, table, {key: with_defaults(found, {"id": key} | values) for key in _reached(model, found, keys)}
    )


def some_key_change(writer):
    table = writer.table()
    return {"table": table, "old": writer.row_key(table), "new": writer.row_key(table, is_new=True)}


@statement(some_key_change, lambda table, old, new: _update_sql(table, [old], {"id": new}), tables=2)
def change_key(model, table, old, new):
    if not (row := _reached(model, model.tables[table], [old]).get(old)):
        return []
    if new != old and new in model.tables[table].rows:
        raise Rejected(DUPLICATE_KEY)
    _write(model, table, {old: None} | {new: row | {"id": new}})
    return [{"id": new}]


@statement(lambda writer: {"table": writer.table()}, "TRUNCATE {table}".format, tables=0.7)
def truncate(model, table):
    emptied = model.tables[table] = model.tables[table]._replace(rows={})
    for ended in fire_trigger(model, emptied) if emptied.type_name else []:
        check_unrestrained(model, ended)


def some_alteration(writer):
    table, random = writer.table(), writer.random
    columns, name = writer.model.tables[table].columns, random.choice(["note", "note", "secret"])
    label = label_of(writer.model.tables[table])
    choices = [
        {"old": name} if name in columns else {"new": name, "column": Column("text", random.choice([None, "7"]))},
        {"old": "count", "new": "count", "column": Column(random.choice(["integer", "bigint", "numeric", "text"]))},
        {"old": label, "new": f"label{int(label.removeprefix('label')) + 1}"},
    ]
    return {"table": table} | random.choices(choices, [2, 1, 1])[0]


def _alter_sql(table, old=None, new=None, column=None):
    if old and column:
        return f"ALTER TABLE {table} ALTER {old} TYPE {column.type} USING {old}::{column.type}"
    change = f"ADD {column_sql(new, column)}" if column else f"RENAME {old} TO {new}" if new else f"DROP {old}"
    return f"ALTER TABLE {table} {change}"


@statement(some_alteration, _alter_sql, tables=4)
def alter_column(model, table, old=None, new=None, column=None):
    """Adds, drops, retypes or renames one. It saves nothing."""
    found = _table(model, table, [old] if old else [])
    if new != old and new in found.columns:
        raise Rejected(DUPLICATE_COLUMN)

    def altered(named, value):
        in_place = {new if name == old else name: other for name, other in named.items() if new or name != old}
        return in_place | ({new: value} if new else {})

    rows = {key: altered(row, row[old] if old else column.default) for key, row in found.rows.items()}
    model.tables[table] = found._replace(columns=altered(found.columns, column or found.columns[old]), rows=rows)


def _cap_sql(table, caps):
    if caps:
        return f"CREATE OR REPLACE TRIGGER cap AFTER INSERT OR UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION cap()"
    # The lock keeps it from passing by a trigger that is not yet committed.
    return f"LOCK {table}; DROP TRIGGER IF EXISTS cap ON {table}"


@statement(lambda writer: {"table": writer.table(), "caps": writer.chance(0.5)}, _cap_sql, tables=1)
def set_trigger(model, table, caps):
    model.tables[table] = model.tables[table]._replace(caps=caps)
