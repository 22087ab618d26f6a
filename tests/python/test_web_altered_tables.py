"""The pages of tracked tables hold up after whatever has happened to the tables and their history."""

import html
import re
from contextlib import closing

import pytest
from psycopg.conninfo import make_conninfo

from tests.support.browser import client, serving
from tests.support.data import everwas_command
from tests.support.tables import now

TABLES = """
    CREATE TABLE teams (id text PRIMARY KEY, name text NOT NULL);
    CREATE TABLE people (id integer PRIMARY KEY, team text REFERENCES teams, pay integer);
    GRANT SELECT ON teams, people TO everwas_reader;
    SELECT everwas.track_schema('public');
    INSERT INTO teams VALUES ('a', 'Red'), ('7', 'Blue');
    INSERT INTO people VALUES (1, 'a', 10), (2, 'a', 20)"""
EVENTS = {
    "moved": ["UPDATE people SET team = '7' WHERE id = 1", "UPDATE people SET id = 3 WHERE id = 2"],
    "truncated": ["BEGIN ISOLATION LEVEL REPEATABLE READ; TRUNCATE people; COMMIT"],
    "pruned": ["CALL everwas.prune(clock_timestamp())"],
    "dropped": ["DROP TABLE teams CASCADE", "ALTER TABLE people DROP pay"],
    "rekeyed": ["ALTER TABLE teams DROP id CASCADE, ADD PRIMARY KEY (name)", "SELECT everwas.track_table('teams')"],
    "retyped": [
        "DELETE FROM people; DELETE FROM teams WHERE id = 'a'; ALTER TABLE people DROP CONSTRAINT people_team_fkey",
        "ALTER TABLE teams ALTER id TYPE integer USING id::integer",
    ],
    "secret": ["SELECT everwas.track_table('people', masked => '{team}', excluded => '{pay}')"],
    "erased": [
        "DELETE FROM people WHERE id = 2",
        "SELECT everwas.delete_entity(everwas.row_entity('people', '2'))",
        """BEGIN; SET LOCAL everwas.context = '{"actor": "x"}'; UPDATE people SET pay = 0; COMMIT""",
        """SELECT everwas.redact_contexts('{"actor": "x"}', '{"actor": "y"}')""",
        "ALTER TABLE people DROP pay",
        "CALL everwas.retire_field('people', '/pay')",
    ],
    "not caught up": [
        "CREATE TABLE desks AS SELECT 1 AS id, 'a' AS team",
        "ALTER TABLE desks ADD PRIMARY KEY (id), ADD FOREIGN KEY (team) REFERENCES teams",
        "GRANT SELECT ON desks TO everwas_reader; SELECT everwas.track_table('desks', later => true)",
    ],
    "hidden": ["ALTER TABLE people ENABLE ROW LEVEL SECURITY", "REVOKE SELECT ON teams FROM everwas_reader"],
}


@pytest.fixture
def web(dsn, db):
    db.execute(TABLES)
    with serving(make_conninfo(dsn, options="-c role=everwas_reader")) as address, closing(client(address)) as made:
        yield made


@pytest.mark.slow
@pytest.mark.parametrize("event", EVENTS)
def test_every_link_leads_to_a_page_or_to_a_reason(db, store, web, event):
    waiting = ["/types", "/changes", "/changes.csv", f"/entities/{store.row_entity('teams', 'a')}"]
    for statement in EVENTS[event]:
        db.execute(statement)
    seen = set()
    while waiting:
        if (path := waiting.pop()) not in seen:
            seen.add(path)
            answer = web.get(path)
            assert answer.status_code in (200, 403) and "That cannot be shown" not in answer.text, path
            if not re.search("[?&](at|sort|children|field|context|transaction)=", path):
                waiting += map(html.unescape, re.findall(r'href="(/(?:types|entities|changes).*?)"', answer.text))
    assert len(seen) > 15


def test_a_story_keeps_a_child_that_has_moved(db, store, web):
    db.execute("UPDATE people SET team = '7' WHERE id = 1")
    story = web.get(f"/entities/{store.row_entity('teams', 'a')}?children=1").text
    assert story.count(f"/entities/{store.row_entity('people', 1)}") == 2


def test_a_past_that_is_doubtful_hidden_or_pruned_says_so(dsn, db, store, web):
    at = {"at": now(db).isoformat()}
    db.execute("ALTER TABLE teams ALTER name TYPE text USING upper(name); ALTER TABLE people ENABLE ROW LEVEL SECURITY")
    assert "may have changed values" in web.get("/types/teams", params=at).text
    assert "policies of public.people apply" in web.get("/types/people", params=at).text
    row_id = store.row_entity("teams", "a")
    assert "as far as its policies let you see" in web.get(f"/entities/{row_id}").text

    store.prune(now(db))
    assert "does not reach back" in web.get("/types/teams", params=at).text
    assert "RED" in web.get(f"/entities/{row_id}", params=at).text
    assert 'public.teams {"id":"a"}' in everwas_command(dsn, "get", str(row_id)).stdout
