"""Two ordinary tables, and how their rows become versions.

A row holds strings of digits, which fit each type that a column gets here. Its key is its `id`.
"""

from collections import namedtuple

from tests.support.model.outcomes import Rejected

Column = namedtuple("Column", "type default", defaults=[None])
# `type_name` is None while it is not tracked. With `caps`, a trigger of its own lowers a count of 4 to 3.
Table = namedtuple("Table", "key columns rows type_name caps", defaults=[{}, None, False])
# What outlives the triggers. `names` has today's name of each renamed field.
Kept = namedtuple("Kept", "key excluded names")

_TEXT = Column("text")
_COLUMNS = {"count": Column("integer"), "note": _TEXT, "label1": _TEXT, "secret": _TEXT}
TABLES = {
    "stock": Table(("id",), {"id": Column("integer")} | _COLUMNS),
    "wares": Table(("id", "shelf"), {"id": _TEXT, "shelf": Column("text", "1")} | _COLUMNS),
}


def column_sql(name, column):
    return f"{name} {column.type}" + (f" DEFAULT '{column.default}'" if column.default else "")


CREATE_TABLES = "".join(
    f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ("
    f"{', '.join(column_sql(*column) for column in table.columns.items())}, PRIMARY KEY ({', '.join(table.key)}));"
    for name, table in TABLES.items()
)


def field_of(column):
    return "_id" if column == "id" else column


def column_of(field):
    return "id" if field == "_id" else field


def saved_columns(model, table):
    type_id = model.type_named(table.type_name)
    left_out = model.kept[type_id].excluded | {path[1:] for path in model.retired.get(type_id, {})}
    return {name: column for name, column in table.columns.items() if name not in left_out}


def definitions(columns):
    kinds = {"text": "string", "integer": "integer", "bigint": "integer", "numeric": "json"}
    return {
        field_of(name): {"type": kinds[column.type], "required": False, "nullable": False, "description": column.type}
        for name, column in columns.items()
    }


def without_retired(model, type_id, content):
    retired = {path[1:] for path in model.retired.get(type_id, {})}
    return {field: value for field, value in content.items() if field not in retired}


def content_of(model, table, key):
    """None if the table has no such row."""
    if not (row := table.rows.get(key)):
        return None
    columns = saved_columns(model, table).items()
    content = {field_of(n): row[n] if c.type == "text" else int(row[n]) for n, c in columns if row.get(n)}
    return without_retired(model, model.type_named(table.type_name), content)


def row_of(model, version):
    """Its values, under today's names of their columns."""
    content = model.in_todays_names(version, without_retired(model, model.type_of(version), version["content"]))
    return {column_of(field): str(value) for field, value in content.items()}


def holder_of(model, type_id, key):
    heads = (model.head(entity) for entity, held in model.row_keys.items() if held == key)
    return next((head for head in heads if model.type_of(head) == type_id), None)


def may_have_renamed_a_secret(model, table):
    schema, order = model.head(model.type_named(table.type_name)), list(table.columns)
    known = set(map(column_of, model.in_todays_names(schema, schema["content"]["fields"])))
    unknown = set(saved_columns(model, table)) - known
    return unknown and any(
        secret not in order or len(unknown & set(order[: order.index(secret)])) > len(known - set(order))
        for secret in model.kept[schema["entityId"]].excluded
    )


def differing(model, table, keys=None):
    """Each key whose row is not what the store has, with its entity's current version if there is one."""
    type_id, found = model.type_named(table.type_name), {}
    for key in sorted(keys or {*table.rows, *(model.row_keys[head["entityId"]] for head in model.current_of(type_id))}):
        head = holder_of(model, type_id, key)
        is_live = head and head["versionId"] not in model.archived
        if content_of(model, table, key) != (without_retired(model, type_id, head["content"]) if is_live else None):
            found[key] = head
    return found


def fields_of_column(model, type_id, field):
    """All the names that it has had, if it is a column."""
    if not (kept := model.kept.get(type_id)):
        return {field}
    is_declared = any(field in schema["content"]["fields"] for schema in model.chain(type_id))
    today = kept.names.get(field, field) if is_declared else field
    if column_of(today) in kept.key:
        raise Rejected(400)
    return {today} | {former for former, name in kept.names.items() if name == today}
