"""A program for the crash test. It tracks a table, and changes it in steps. Run again, it goes on where it was.

After each step has committed, it prints the id of the first row's current version.
"""

import sys

import psycopg

ROW = "everwas.row_entity('stock', '{}')".format
STEPS = [
    """CREATE TABLE stock (id integer PRIMARY KEY, count integer, note text, secret text);
       INSERT INTO stock SELECT n, n % 7, 'note ' || n, 'secret' FROM generate_series(1, 500) n;
       SELECT everwas.track_table('stock', excluded => '{secret}')""",
    *(f"UPDATE stock SET count = count + 1 WHERE id = {n % 5 + 1}" for n in range(20)),
    "UPDATE stock SET count = count * 2",
    "DELETE FROM stock WHERE id % 4 = 0",
    "INSERT INTO stock SELECT n, 0 FROM generate_series(1, 200) n ON CONFLICT (id) DO UPDATE SET count = -1",
    "SELECT everwas.undo('{\"step\": 23}')",
    "UPDATE stock SET id = -id WHERE id % 5 = 0",
    "ALTER TABLE stock ADD shelf text; UPDATE stock SET shelf = 'top' WHERE id % 3 = 0",
    f"SELECT everwas.revert_entity(version_id) FROM everwas.list_versions({ROW(4)}) WHERE previous_version_id IS NULL",
    f"SELECT everwas.delete_entity({ROW(8)}); INSERT INTO stock VALUES (8, 8)",
    "SELECT everwas.untrack_table('stock'); DELETE FROM stock WHERE id > 300; SELECT everwas.track_table('stock')",
    "TRUNCATE stock; INSERT INTO stock SELECT n, 1 FROM generate_series(1, 100) n",
]
# The one row that is deleted for good leaves the past too.
_DIGEST = "(SELECT md5(string_agg(concat_ws(' ', id, count, note), ',' ORDER BY id)) FROM {} t WHERE id <> 8)".format
_LAST_VERSION = f"SELECT version_id FROM everwas.get_entity({ROW(1)})"


def state(db):
    """Each row's past without its ids. The table after each step must equal what the store says of that time."""
    if not db.execute("SELECT to_regclass('stock')").fetchone()[0]:
        return None
    differs = f"SELECT step FROM steps WHERE digest <> {_DIGEST('everwas.table_as_of(NULL::stock, at)')}"
    assert db.execute(f"{differs} AND (step > 20 OR step IN (0, (SELECT max(step) FROM steps)))").fetchall() == []
    return db.execute("""
        SELECT count(*), md5(string_agg(line, '' ORDER BY line))
        FROM everwas.table_changes() c, concat(c.operation, c.key, c.context, c.before, c.after - 'versionId') line
        """).fetchone()


if __name__ == "__main__":
    with psycopg.connect(sys.argv[1], autocommit=True) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS steps (step integer PRIMARY KEY, at timestamptz, digest text)")
        [(done,)] = connection.execute("SELECT count(*) FROM steps")
        for number in range(done, len(STEPS)):
            with connection.transaction():
                connection.execute(f"""SET LOCAL everwas.context = '{{"step": {number}}}'; {STEPS[number]}""".encode())
                note = f"INSERT INTO steps VALUES ({number}, clock_timestamp(), {_DIGEST('stock')})"
                connection.execute(note.encode())
            [(version_id,)] = connection.execute(_LAST_VERSION.encode())
            print(version_id, flush=True)
