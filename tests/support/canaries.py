"""Unique strings to put into a store, and the search for them in all that can be read from it."""

import hashlib
import re

from tests.support.cluster import connect
from tests.support.data import ALWAYS

# It is also a valid resource name, and no random bytes look like it.
_CANARY = re.compile(rb"canary-[0-9a-f]{12}")
_COLUMNS = """
    SELECT attrelid::regclass::text, attname, atttypid::regtype::text
    FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
    WHERE relkind IN ('r', 'm') AND attnum > 0 AND NOT attisdropped
      AND (relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema')
           OR relname LIKE 'pg_statistic%')"""
_SORTED = "list_entities(resource_name => %s, order_by => %s, descending => %s, include_archived => %s, "
_TEXT_TYPES = {"text", "text[]", "json", "jsonb", "bytea"}


class Canaries:
    """`canaries.of(owner)` gives a function that turns the name of a place into a string that is nowhere else."""

    def __init__(self):
        self.places = {}

    def of(self, owner):
        def canary(place):
            word = f"canary-{hashlib.sha256(f'{owner} {place}'.encode()).hexdigest()[:12]}"
            self.places[word.encode()] = (owner, place)
            return word

        return canary

    def search(self, sources):
        """For each (owner, place) whose string is found: the names of the sources that have it."""
        found = {}
        for name, content in sources:
            for word in set(_CANARY.findall(content)):
                found.setdefault(self.places[word], set()).add(name)
        return found


def text_columns(dsn):
    with connect(dsn) as db:
        columns = db.execute(_COLUMNS).fetchall()
    return {f"{t}.{name}" for t, name, kind in columns if t.startswith("everwas") and kind in _TEXT_TYPES}


def tables(dsn):
    """Every column of every table, and the planner's samples of them."""
    with connect(dsn) as db:
        for table, column, _ in db.execute(_COLUMNS).fetchall():
            [(text,)] = db.execute(f"""SELECT string_agg("{column}"::text, ' ') FROM {table}""")
            yield f"{table}.{column}", (text or "").encode()


def cursors(dsn):
    """Those of every page of the lists, and of each type in the order of each index. Hex in them is decoded."""
    with connect(dsn) as db:
        lists = [("list_entities(", []), ("list_observations(%s, %s, ", ALWAYS)] + [
            (_SORTED, [name, path, descending, include_archived])
            for name, path in db.execute("SELECT DISTINCT resource_name, unnest(paths) FROM everwas.list_indexes()")
            for descending, include_archived in [(False, False), (True, False), (False, True)]
        ]
        for opening, arguments in lists:
            query, after = f"SELECT max(next) FROM everwas.{opening}page_size => 1, after => %s)", None
            while after := db.execute(query, [*arguments, after]).fetchone()[0]:
                decoded = (bytes.fromhex(part) for part in after.split("_") if re.fullmatch("([0-9a-f]{2})+", part))
                yield "cursor", b" ".join([after.encode(), *decoded])


def export(dsn):
    with connect(dsn) as db:
        yield (
            "export",
            db.execute("SELECT string_agg(line::text, ' ') FROM everwas.export() line").fetchone()[0].encode(),
        )


def files(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            yield str(path.relative_to(folder)), path.read_bytes()
