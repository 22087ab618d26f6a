"""Made-up data, and ways to look at a whole store."""

import json
import os
import pty
import subprocess
from datetime import UTC, datetime, timedelta

from tests.support.cluster import EVERWAS
from tests.support.forked import run_forked

SOAK = bool(os.environ.get("EVERWAS_SOAK"))
ALWAYS = ("-infinity", "infinity")
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
FIRST_PUBLIC_TABLES = ["entities", "versions", "version_tombstones", "current_observations", "version_references"]
PUBLIC_TABLES = [*FIRST_PUBLIC_TABLES, "archived_versions"]
FORMAT_1_TABLES = [*FIRST_PUBLIC_TABLES, "superseded_observations", "retired_fields", "removals"]
TABLES = [*FORMAT_1_TABLES, "calls", "type_indexes", "index_keys", "restraints", "archived_versions", "closed_versions"]


def at(minutes):
    return NOON + timedelta(minutes=minutes)


def field(type_name, required=False, **more):
    return {"type": type_name, "nullable": True, "required": required, **more}


def array_of(type_name, **more):
    return field("array", items={"type": type_name, "nullable": True, **more})


THING_FIELDS = {"name": field("string"), "link": field("reference"), "any": field("json")}


def thing(store, **content):
    store.define_type("things", THING_FIELDS)
    return store.create_entity("things", content)


def observed_things(store, count, name="thing"):
    """Save `count` things, each observed for one minute from noon on. Return the observer."""
    observer = thing(store, name="observer")
    batch = store.batch()
    for n in range(count):
        seen = batch.create_entity(observer.schema_version_id, {"name": f"{name} {n}"})
        batch.observe(observer.version_id, seen.version_id, at(n), at(n + 1))
    batch.submit()
    return observer


def varied_store(store):
    """Something of every kind: chains, references, corrections, deletions and a finished retirement."""
    observer = observed_things(store, 4)
    first, second, third, _ = store.list_observations(*ALWAYS)
    store.update_entity(first.version_id, first.content | {"endAt": at(9)})
    store.update_entity(second.version_id, second.content | {"endAt": at(8)})
    store.delete_entity(store.get_version(second.content["contentVersionId"]).entity_id)
    store.delete_entity(third.entity_id)
    linked = thing(store, link=observer.version_id, any=[10**30, {"\\": '\n\x01\x02"é'}])
    store.update_entity(linked.version_id, {"name": "second", "link": linked.version_id})
    batch = store.batch()
    inputs = batch.create_input_set([observer.version_id, linked.version_id])
    batch.observe(observer.version_id, linked.version_id, None, None, "Asia/Shanghai", inputs.version_id)
    batch.submit()
    store.define_type("notes", {"text": field("string"), "secret": field("string")})
    store.create_entity("notes", {"text": "kept", "secret": "gone"})
    store.retire_field("notes", "/secret")


def keyed_store(store):
    """Something of every kind that applications add: constraints, indexes, a restriction and a context."""
    store.define_type("sites", {"code": field("string", pattern="^[A-Z]+$")})
    fields = {"serial": field("string"), "due": field("string", format="date-time")}
    store.define_type("tools", fields | {"site": field("reference", to="sites", onDelete="restrict")})
    store.define_index("tools", ["/serial"], is_unique=True)
    store.define_index("tools", ["/site", "/due"])
    with store.context(actor="u17"):
        site = store.create_entity("sites", {"code": "A"})
        contents = [{"serial": serial, "site": site.version_id} for serial in "abca"]
        contents[-1]["due"] = at(0)
        return site, store.put_entities("tools", ["/serial"], contents)


def rows(connection, tables=TABLES):
    query = 'SELECT t::text FROM everwas.{} t ORDER BY t::text COLLATE "C"'
    return {table: [row for (row,) in connection.execute(query.format(table))] for table in tables}


def damage(connection, statements):
    """Write behind the store's back, past its guards and foreign keys."""
    with connection.transaction():
        connection.execute("SET LOCAL session_replication_role = replica; SET LOCAL search_path = everwas")
        assert connection.execute(statements).rowcount > 0


def everwas_command(target, *arguments, status=0, input="", **options):
    """Options for `subprocess` need a new interpreter."""
    arguments = ["--db", str(target), *map(str, arguments)]
    given = {"input": input, "env": os.environ | {"COLUMNS": "80", "TZ": "UTC"}}
    if options:
        done = subprocess.run([*EVERWAS, *arguments], capture_output=True, text=True, **given | options)
    else:
        done = run_forked(arguments, **given)
    assert "Traceback" not in done.stderr
    assert done.returncode == status, done.stderr
    return done


def on_a_terminal(dsn, *arguments, typed=""):
    ours, theirs = pty.openpty()
    environment = os.environ | {"COLUMNS": "80", "TZ": "UTC", "TERM": "xterm"}
    with subprocess.Popen(
        [*EVERWAS, "--db", dsn, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        try:
            while chunk := os.read(ours, 65536):
                shown += chunk
        except OSError:
            pass
        os.close(ours)
    return process.returncode, shown.decode()


def json_lines(target, *arguments, **options):
    return [json.loads(line) for line in everwas_command(target, *arguments, "--json", **options).stdout.splitlines()]


def every_read(store, observation):
    """The result of each function that only reads, in a store of things."""
    entity, version = observation.entity_id, observation.version_id
    return [
        store.get_version(version),
        store.get_entity(entity, as_of=observation.recorded_at),
        list(store.list_versions(entity)),
        list(store.list_entities(page_size=3)),
        list(store.list_observations(*ALWAYS, page_size=2)),
        list(store.list_referrers(store.get_version(observation.content["observerVersionId"]).entity_id)),
        list(store.changes()),
        list(store.audit_log()),
        store.history(entity),
        store.diff(version, version),
        store.list_references(version),
        store.list_indexes(),
        store.find_entity("things", {"name": "observer"}),
        list(store.list_entities(resource_name="things", order_by="name", page_size=2)),
        store.fields_of({"type": "object", "properties": {"a": {"type": "string", "pattern": r"\bx"}}}),
        store.trace(version),
        store.summarize(at(0), at(90), "things", group_by="/name", bucket="hour", time_zone="Asia/Kolkata"),
        store.view_sql("things"),
        store.new_id().version,
        store.format_version(),
        store.verify(),
        store.stats()["types"],
        list(store.export()),
        store.forget(*ALWAYS, dry_run=True),
        store.retire_field("things", "/name", dry_run=True),
    ]
