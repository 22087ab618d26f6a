"""Putting a tracked table's past, which `as_of_sql` gives, in each place where a query names that table."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from psycopg import sql

from everwas.client.errors import from_problem
from everwas.client.past.scanning import Reference, Scanner, Token, dotted, tokens_of

Ask = Callable[[str], Sequence[Any]]
"""Runs SQL that has no parameters on the query's own connection, and returns any rows."""
Edit = tuple[int, int, str]

# The catalog answers at once however many tables are tracked, and also in a database that has no store.
_TRACKED = """
    SELECT n.name, c.oid::int8, s.nspname::text, c.relname::text,
           ARRAY(SELECT attname::text FROM pg_catalog.pg_attribute
                 WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
           ARRAY(SELECT attname::text FROM pg_catalog.pg_attribute
                 WHERE attrelid = c.oid AND atttypid = 'pg_catalog.json'::pg_catalog.regtype),
           ARRAY(SELECT attname::text FROM pg_catalog.pg_constraint k, pg_catalog.pg_attribute
                 WHERE k.conrelid = c.oid AND k.contype = 'p' AND attrelid = c.oid AND attnum = ANY (k.conkey))
    FROM pg_catalog.unnest({}::text[]) n (name)
    JOIN pg_catalog.pg_class c ON c.oid = pg_catalog.to_regclass(n.name)
    JOIN pg_catalog.pg_namespace s ON s.oid = c.relnamespace
    WHERE EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = c.oid AND tgname = '!everwas_rows')"""


@dataclass(frozen=True)
class _Table:
    past: str
    schema: str
    name: str
    columns: list[str]
    json_columns: list[str]
    key: list[str]


def in_the_past(statement: str, moment: str, ask: Ask, *, doubles_percents: bool, is_in_transaction: bool) -> str:
    """With `doubles_percents`, the statement spells each % of its own as %%, for the driver."""
    tokens = tokens_of(statement)
    if doubles_percents:
        tokens = [token._replace(name=token.name and token.name.replace("%%", "%")) for token in tokens]
    references = Scanner(tokens).references
    tables = _tracked({_quoted(*each.parts) for each in references}, moment, ask, is_in_transaction)
    found = [(each, table) for each in references if (table := tables.get(_quoted(*each.parts)))]
    for start, end, text in sorted(_edits(tokens, found), reverse=True):
        statement = statement[:start] + (text.replace("%", "%%") if doubles_percents else text) + statement[end:]
    return statement


def _quoted(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def _tracked(names: set[str], moment: str, ask: Ask, is_in_transaction: bool) -> dict[str, _Table]:
    """Nothing is remembered, since the search path, the role and the columns can all change between two queries."""
    if not (rows := names and ask(_TRACKED.format(sql.quote(sorted(names))))):
        return {}
    calls = ", ".join(f"everwas.as_of_sql({row[1]}::pg_catalog.regclass, {sql.quote(moment)})" for row in rows)
    # A problem must not end the application's transaction.
    if is_in_transaction:
        ask("SAVEPOINT everwas")
    try:
        [pasts] = ask(f"SELECT {calls}")
    except Exception as error:
        if not (problem := _problem_in(error)):
            raise
        if is_in_transaction:
            ask("ROLLBACK TO everwas")
            ask("RELEASE everwas")
        raise from_problem(json.loads(problem)) from None
    if is_in_transaction:
        ask("RELEASE everwas")
    return {row[0]: _Table(past, *row[2:]) for row, past in zip(rows, pasts, strict=True)}


def _problem_in(error: BaseException | None) -> str | None:
    """psycopg and psycopg2 have it in `diag`, and asyncpg in the error itself. A framework wraps their errors."""
    while error:
        fields: Any = getattr(error, "diag", error)
        detail = getattr(fields, "message_detail", None) or getattr(fields, "detail", None)
        if (getattr(fields, "sqlstate", None) or "").startswith("PT") and isinstance(detail, str):
            return detail
        error = error.__cause__
    return None


def _edits(tokens: list[Token], found: list[tuple[Reference, _Table]]) -> Iterator[Edit]:
    # A subquery's name has no schema, so tables of one name get other names.
    bare = {(table.schema, table.name) for reference, table in found if not reference.alias}
    spelt = {dotted(tokens, no)[:2] for no in range(len(tokens))} & bare
    uses = Counter(name for _, name in bare)
    names: dict[tuple[str, ...], str] = {
        (schema, name): f"everwas_{no}" if uses[name] > 1 and (schema, name) in spelt else name
        for no, (schema, name) in enumerate(bare)
    }
    for reference, table in found:
        alias = reference.alias or names[table.schema, table.name]
        query = table.past
        if (place := _key_among_groups(tokens, reference, table)) is not None:
            # Only a real table's key stands for its other columns in GROUP BY, and json cannot be grouped by.
            yield place, place, "".join(f", {_quoted(alias, column)}" for column in _used(tokens, table))
            cast = {column: f"::jsonb AS {_quoted(column)}" for column in table.json_columns}
            query = f"SELECT {', '.join(_quoted(each) + cast.get(each, '') for each in table.columns)} FROM ({query}) t"
        text = f"({query})" if reference.alias else f"({query}) {_quoted(alias)}"
        text = f"SELECT * FROM {text}" if reference.is_whole_query else text
        yield tokens[reference.first].start, tokens[reference.last].end, text
    for no, token in enumerate(tokens[:-3]):
        if tokens[no + 3].word == "." and (name := names.get(dotted(tokens, no)[:2])):
            yield token.start, tokens[no + 2].end, _quoted(name)


def _key_among_groups(tokens: list[Token], reference: Reference, table: _Table) -> int | None:
    """If the query groups by the table's whole key, the place after one of those items."""
    own = [(reference.alias,)] if reference.alias else [(table.name,), (table.schema, table.name)]
    outputs, places = reference.select.outputs, {}
    for item in filter(None, reference.select.groups):
        word = tokens[item[0]].word
        meant = outputs[int(word) - 1] if word.isdecimal() and 0 < int(word) <= len(outputs) else item
        if len(item) == 1 and meant is item:
            labelled = [each for each in outputs if len(each) > 2 and tokens[each[-2]].word == "as"]
            meant = next((each for each in labelled if tokens[each[-1]].name == tokens[item[0]].name), item)
        parts = dotted(tokens, meant[0]) if meant else ()
        rest = meant[2 * len(parts) - 1 :]
        if parts and parts[:-1] in [(), *own] and (not rest or tokens[rest[0]].word == "as"):
            places[parts[-1]] = tokens[item[-1]].end
    return places[table.key[0]] if table.key and places.keys() >= set(table.key) else None


def _used(tokens: list[Token], table: _Table) -> list[str]:
    uses_all = any(token.word == "*" and before.word in (".", ",", "select") for before, token in pairwise(tokens))
    named = {token.name for token in tokens}
    return [column for column in table.columns if uses_all or column in named]
