"""The tables, their past and what verify says of them, against the model's state."""

from tests.support.model.tables import TABLES, differing, holder_of, may_have_renamed_a_secret, row_of


def _for_each_table(query):
    return " UNION ALL ".join(query.format(name) for name in TABLES)


def _cells(rows):
    return [(key, column, value) for key, row in rows for column, value in row.items() if value]


_CELLS = "id::text, c.key, c.value FROM {} t, jsonb_each_text(to_jsonb(t)) c WHERE c.value IS NOT NULL"
# As the referee's own.
TABLE_PARTS = {
    "rows": (
        _for_each_table("SELECT '{0}', " + _CELLS.format("{0}")),
        lambda m: [(name, *cell) for name, table in m.tables.items() for cell in _cells(table.rows.items())],
    ),
    "columns": (
        _for_each_table(
            "SELECT '{0}', attname, atttypid::regtype::text, atthasdef FROM pg_attribute "
            "WHERE attrelid = '{0}'::regclass AND attnum > 0 AND NOT attisdropped"
        ),
        lambda m: [(name, n, c.type, bool(c.default)) for name, t in m.tables.items() for n, c in t.columns.items()],
    ),
    "triggers": (
        "SELECT tgrelid::regclass::text, split_part(encode(tgargs, 'escape'), chr(92), 1) FROM pg_trigger "
        "WHERE tgname IN ('cap', 'everwas_insert')",
        lambda m: (
            [(name, table.type_name) for name, table in m.tables.items() if table.type_name]
            + [(name, "") for name, table in m.tables.items() if table.caps]
        ),
    ),
    "excluded columns": (
        "SELECT schema_id, unnest(excluded) FROM everwas.table_types",
        lambda m: [(type_id, column) for type_id, kept in m.kept.items() for column in kept.excluded],
    ),
    "renamed columns": (
        "SELECT schema_id, n.* FROM everwas.table_types, jsonb_each(renamed) r, jsonb_each_text(r.value) n",
        lambda m: [(type_id, *pair) for type_id, kept in m.kept.items() for pair in kept.names.items()],
    ),
    "entities that have a key": (
        "SELECT entity_id FROM everwas.row_keys WHERE key <> entity_id::text",
        lambda m: [(entity,) for entity, key in m.row_keys.items() if key],
    ),
}


def expected_faults(model):
    """An ALTER TABLE can leave rows that differ from their entities, or a table that refuses writes."""
    for table in (table for table in model.tables.values() if table.type_name):
        if may_have_renamed_a_secret(model, table):
            yield "tracked_table", model.type_named(table.type_name)
        else:
            yield from (("tracked_table", head["entityId"]) for head in differing(model, table).values())


def check_tables(db, model, moment="infinity", heads=None):
    """`heads` has the versions that were current at that moment."""
    heads = model.current() if heads is None else heads
    for name, table in model.tables.items():
        if not table.type_name:
            continue
        type_id = model.type_named(table.type_name)
        live = (v for v in heads if v["schemaVersionId"] in model.chains[type_id])
        rows = (row_of(model, version) for version in live if version["versionId"] not in model.archived)
        expected = [cell for cell in _cells((row["id"], row) for row in rows) if cell[1] in table.columns]
        found = db.execute("SELECT " + _CELLS.format(f"everwas.table_as_of(NULL::{name}, %s)"), [moment])
        assert sorted(found) == sorted(expected), name
        for key in "12345":
            query = "SELECT everwas.row_entity(%s, jsonb_build_object('id', %s::text, 'shelf', '1'))"
            [(entity,)] = db.execute(query, [name, key])
            assert entity == (holder_of(model, type_id, key) or {}).get("entityId"), (name, key)
