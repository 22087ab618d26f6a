"""Rows by name, which PostgreSQL lacks.

A template says `ROW(entity_id => id, start_at => now())::sort_key`, and the generated SQL has the values in the order
of the type's columns. A column that is not named is NULL.
"""

import re
from collections.abc import Iterator

_TOKENS = re.compile(r"'[^']*'|[][(),]")


def row_types(declarations: str) -> dict[str, dict[str, str]]:
    """For each CREATE TYPE statement, its columns in order, with their types."""
    return {
        name: dict(column.strip().split(maxsplit=1) for column in columns.split(","))
        for name, columns in re.findall(r"CREATE TYPE ([\w.]+) AS \((.*?)\);", declarations, re.DOTALL)
    }


def with_rows_by_position(sql: str, declarations: str) -> str:
    """Rewrite every row in `sql`. `declarations` has the CREATE TYPE statements."""
    types = row_types(declarations)
    # From the end, so that earlier places stay where they are. ROW(t.*) names no column.
    for row in reversed(list(re.finditer(r"\bROW\((?!\w+\.\*\))", sql))):
        parts = list(arguments(sql, row.end()))
        end = row.end() + len(",".join(parts))
        cast = re.compile(r"\)::([\w.]+)").match(sql, end)
        given = {name.strip(): value.strip() for name, _, value in (part.partition("=>") for part in parts)}
        if not cast or len(given) != len(parts) or not given.keys() <= set(types[cast[1]]):
            raise ValueError(f"A row needs a type, and its columns by name, each once: {sql[row.start() : end + 1]}")
        sql = sql[: row.end()] + ", ".join(given.get(column, "NULL") for column in types[cast[1]]) + sql[end:]
    return sql


def arguments(sql: str, start: int) -> Iterator[str]:
    """What stands between the commas, from `start` to the closing bracket."""
    depth = 0
    for token in _TOKENS.finditer(sql, start):
        if depth == 0 and token[0] in ",)":
            yield sql[start : token.start()]
            if token[0] == ")":
                return
            start = token.end()
        else:
            depth += (token[0] in "([") - (token[0] in ")]")
