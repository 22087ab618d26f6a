"""A made-up shop in tracked tables, with a short past, for the web page."""

from types import SimpleNamespace

from tests.support.tables import now

MARKUP = "<img src=x onerror=alert(1)>"
TABLES = f"""
    CREATE TYPE size AS ENUM ('small', 'medium', 'large');
    CREATE TABLE customers (id integer PRIMARY KEY, name text NOT NULL, town text, password text);
    CREATE TABLE orders (
        id integer PRIMARY KEY, comment text, customer_id integer REFERENCES customers,
        total numeric CONSTRAINT not_free CHECK (total <> 0), size size, fee money, wait interval, opens time,
        placed timestamptz);
    CREATE INDEX by_placed ON orders (placed);
    CREATE TABLE lines (order_id integer REFERENCES orders ON DELETE CASCADE, no integer, sku text,
                        PRIMARY KEY (order_id, no));
    CREATE TABLE notes (customer_id integer REFERENCES customers);
    CREATE TABLE salaries (id integer PRIMARY KEY, customer_id integer REFERENCES customers);
    SELECT everwas.track_table('customers', masked => '{{password}}');
    SELECT everwas.track_schema('public');
    GRANT SELECT ON customers, orders, lines, notes TO everwas_reader;
    INSERT INTO customers VALUES (1, 'Acme', 'Oslo', 'hunter2'), (2, '{MARKUP}', 'oslo', NULL),
                                 (3, '=1+1', 'Oslo', NULL);
    INSERT INTO orders VALUES
        (1, repeat('A long comment. ', 20), 1, 999.50, 'large', 9, '10 days', '09:00:30', '2026-03-01 12:00:30.5Z'),
        (2, NULL, 1, 1000, 'small', 1000, '2 hours', '10:00', '2026-03-01 12:00:30.25Z'),
        (3, NULL, 2, -5, 'medium', 20, '1 mon', '23:00', '2026-03-01 12:01Z');
    INSERT INTO orders (id, customer_id) SELECT n, 1 FROM generate_series(4, 39) n;
    INSERT INTO lines VALUES (1, 1, 'bolt'), (1, 2, 'nut'), (2, 1, 'washer');
    INSERT INTO notes VALUES (1)"""


def job(db, context, statements):
    db.execute(f"BEGIN; SET LOCAL everwas.context = '{context}'; {statements}; COMMIT")


def web_shop(db):
    db.execute(TABLES)
    before = now(db)
    job(
        db,
        '{"actor": "u17", "job": "tidy"}',
        """UPDATE orders SET total = 1200 WHERE id = 1; DELETE FROM lines WHERE sku = 'nut';
           DELETE FROM orders WHERE id = 39""",
    )
    between = now(db)
    job(db, '{"actor": 42}', "UPDATE customers SET town = '@home', password = 'x' WHERE id = 3")
    db.execute("ALTER TABLE customers RENAME town TO city")
    return SimpleNamespace(before=before.isoformat(), between=between.isoformat())
