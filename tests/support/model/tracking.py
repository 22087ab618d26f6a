"""Tracking a table, and saving the rows that a statement has written."""

from tests.support.model.outcomes import Rejected
from tests.support.model.registry import routine
from tests.support.model.saving import archive, check_unrestrained, new_version, successor, write
from tests.support.model.tables import (
    TABLES,
    Kept,
    content_of,
    definitions,
    differing,
    may_have_renamed_a_secret,
    row_of,
    saved_columns,
)


def write_rows(model, name, rows):
    """`rows` has each key that a statement reached, with its new row or None. Returns the versions that archive."""
    table = model.tables[name]
    if table.caps:
        rows = {key: row | {"count": "3"} if row and row.get("count") == "4" else row for key, row in rows.items()}
    table = model.tables[name] = table._replace(rows={key: row for key, row in (table.rows | rows).items() if row})
    return fire_trigger(model, table, rows) if rows and table.type_name else []


def fire_trigger(model, table, keys=None):
    if may_have_renamed_a_secret(model, table):
        raise Rejected(400)
    return save_rows(model, table, keys)


def save_rows(model, table, keys=None):
    """Without `keys`, all that differ. Returns the versions that archive, for the caller to check."""
    schema, fields = model.head(model.type_named(table.type_name)), definitions(saved_columns(model, table))
    if (stored := model.stripped(schema)["content"])["fields"] != fields:
        schema = write(model, successor(schema, stored | {"fields": fields}))
    ended = []
    for key, head in differing(model, table, keys).items():
        if content := content_of(model, table, key):
            version = successor(head, content) if head else new_version("business", content)
            model.row_keys[write(model, version | {"schemaVersionId": schema["versionId"]})["entityId"]] = key
        else:
            ended.append(archive(model, head))
    return ended


def revert_row(model, head, wanted):
    """`wanted` is None to delete the row. Columns that its Schema version lacks stay, or get their defaults."""
    name = model.table_of(model.type_of(head))
    table, values = model.tables[name], row_of(model, wanted or head)
    key = values["id"]
    if not wanted:
        return write_rows(model, name, {key: None})
    if model.row_keys[head["entityId"]] != key:
        raise Rejected(409)
    known = model.in_todays_names(wanted, model.fields_of(wanted))
    written = {column: values.get(column) for column in saved_columns(model, table) if column in known} | {"id": key}
    return write_rows(model, name, {key: with_defaults(table, table.rows.get(key, {}) | written)})


def with_defaults(table, values):
    return {name: column.default for name, column in table.columns.items()} | values


def label_of(table):
    """The one column that gets renamed. Its number only ever grows."""
    return next(name for name in table.columns if name.startswith("label"))


def some_tracking(writer):
    name, random = writer.table(), writer.random
    label = label_of(writer.model.tables[name])
    arguments = {"tracked": name}
    if writer.chance(0.4):
        lists = [("id",), ("other",)] if writer.slips(0.2) else [(), ("secret",), ("note",), ("secret", label)]
        arguments["excluded"] = random.choice(lists)
    if writer.chance(0.5) and (number := int(label.removeprefix("label"))) > 1:
        arguments["renamed"] = {f"label{random.choice([number - 1, number - 1, 1])}": label}
    return arguments | ({"resource_name": random.choice(list(TABLES))} if writer.slips(0.1) else {})


@routine(some_tracking, is_unordered=True, tables=4)
def track_table(model, tracked, resource_name=None, excluded=None, renamed=None):
    table = model.tables[tracked]
    name = table.type_name or resource_name or tracked
    type_id = model.type_named(name)
    if (
        model.settings["mode"] == "serial"
        or resource_name not in (None, name)
        or model.table_of(type_id) not in (None, tracked)
        or not set(excluded or ()) <= set(table.columns) - set(table.key)
        or (type_id and model.kept[type_id].key != table.key)
    ):
        raise Rejected(400)
    if not type_id:
        fields = definitions({column: c for column, c in table.columns.items() if column not in (excluded or ())})
        texts = {"resourceName": name, "displayName": name, "description": "The rows of a tracked table."}
        type_id = write(model, new_version("entity_schema", texts | {"fields": fields}))["entityId"]
        model.kept[type_id] = Kept(table.key, frozenset(), {})
    elif renamed:
        _rename(model, table, type_id, *renamed.items())
    retired = {path[1:] for path in model.retired.get(type_id, {})} & set(table.columns)
    given = model.kept[type_id].excluded if excluded is None else frozenset(excluded)
    model.kept[type_id] = model.kept[type_id]._replace(excluded=given | retired)
    table = model.tables[tracked] = table._replace(type_name=name)
    if excluded is None and may_have_renamed_a_secret(model, table):
        raise Rejected(400)
    before = len(model.versions) - len(model.chains[type_id])
    for ended in _share_out_keys(model, type_id) + save_rows(model, table):
        check_unrestrained(model, ended)
    return len(model.versions) - len(model.chains[type_id]) - before


def _rename(model, table, type_id, pair):
    (old, new), kept = pair, model.kept[type_id]
    fields = {field for schema in model.chain(type_id) for field in schema["content"]["fields"]}
    if new not in table.columns or not (old in fields | kept.excluded or new in kept.excluded):
        raise Rejected(400)
    names = {field: new for field in fields if kept.names.get(field, field) == old}
    excluded = frozenset(new if column == old else column for column in kept.excluded)
    model.kept[type_id] = kept._replace(names=kept.names | names, excluded=excluded)


def _share_out_keys(model, type_id):
    """While the type had no table, several entities may have come to one key. All but one lose it, and are archived."""
    rivals, ended = {}, []
    for head in model.current_of(type_id, include_archived=True):
        rivals.setdefault(row_of(model, head)["id"], []).append(head["entityId"])
    for key, entities in rivals.items():
        live = [entity for entity in entities if not model.is_archived(entity)]
        able = live or [entity for entity in entities if model.row_keys.get(entity, key)]
        winner = able and model.either([entity for entity in able if model.row_keys.get(entity)] or able)
        model.row_keys |= {entity: key if entity == winner else None for entity in entities}
        ended += [archive(model, model.head(entity)) for entity in live if entity != winner]
    return ended


@routine(lambda writer: {"tracked": writer.table()}, tables=1)
def untrack_table(model, tracked):
    model.tables[tracked] = model.tables[tracked]._replace(type_name=None)
