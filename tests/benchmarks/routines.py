"""Each routine of the entity store that answers at once, in a small store and in one with 50 times as much."""

import json
import statistics

from tests.benchmarks import workload
from tests.benchmarks.instruments import CONSTRAINED, register
from tests.benchmarks.measure import SCALE, load, payloads, seconds, submit_all

SMALL, LARGE, ROUNDS = 1000, int(50_000 * SCALE), 9
ALWAYS, AN_HOUR = "'-infinity', 'infinity'", "'2025-01-01 00:00Z', '2025-01-01 01:00Z'"
CONTENT = """'{"serial": "new", "price": 1, "due": "2026-01-01"}'"""
CALLS = f"""
    get_entity(:entity)
    get_version(:version)
    entity_id_of(:version)
    list_versions(:entity)
    history(:entity)
    diff(:version, :version)
    trace(:observation)
    list_references(:observation)
    list_referrers(:device, page_size => 50)
    find_entity('instruments', '{{"serial": "S0007919"}}')
    list_entities(page_size => 50)
    list_entities(resource_name => 'instruments', page_size => 50)
    list_entities(resource_name => 'instruments', order_by => '/due', page_size => 50)
    list_entities(resource_name => 'instruments', order_by => '/price', page_size => 50)
    list_entities(resource_name => 'instruments', as_of => now(), page_size => 50)
    list_entities(resource_name => 'instruments', outdated => true, page_size => 50)
    list_entities(referring_to => :entity, page_size => 50)
    list_observations({ALWAYS}, page_size => 50)
    observed_range({ALWAYS}, 'key-events')
    summarize({AN_HOUR}, 'foreground-periods', group_by => '/app')
    changes(page_size => 50)
    audit_log(page_size => 50, descending => true)
    audit_log(page_size => 50, resource_name => 'instruments')
    audit_log(page_size => 50, resource_name => 'devices')
    audit_log(page_size => 50, to_at => '2020-01-01Z')
    audit_log(page_size => 50, from_at => now())
    view_sql('instruments')
    list_indexes()
    writers()
    stats()
    define_type('instruments', :fields)
    define_index('instruments', '{{due}}')
    close_schema_versions('instruments')
    create_entity('instruments', {CONTENT})
    update_entity(:version, {CONTENT})
    put_entities('instruments', '{{serial}}', jsonb_build_array({CONTENT}::jsonb))
    observe(:device_version, :version, now(), time_zone => 'Europe/Oslo')
    archive_entity(:entity)
    revert_entity(:version)
    undo('{{"job": 1}}')
    redact(:entity, '{{"serial": "S0000000"}}')
    delete_entity(:entity)
    delete_entity(:device)
"""


def filled(cluster, size):
    """A connection to a store with that many records and as many versions of activity, and the values for CALLS."""
    connection, versions = register(cluster, CONSTRAINED, "serial", "due")
    submit_all(connection, payloads(workload.SET_UP + versions(1, size)))
    load(connection, 0, size)
    connection.execute("""SET everwas.context = '{"job": 1}'""")
    [record] = versions(0, 1)
    submit_all(connection, payloads([record]))
    connection.execute("RESET everwas.context")
    connection.execute("VACUUM ANALYZE")
    return connection, {
        ":entity": record["entityId"],
        ":version": record["versionId"],
        ":observation": workload.versions(0, 2)[1]["versionId"],
        ":device_version": workload.DEVICE["versionId"],
        ":device": workload.DEVICE["entityId"],
        ":fields": json.dumps(CONSTRAINED),
    }


def milliseconds(connection, values, call):
    for name, value in values.items():
        call = call.replace(name, f"'{value}'")
    with connection.transaction(force_rollback=True):
        return 1000 * seconds(connection.execute, f"SELECT count(*) FROM everwas.{call}")


def run(cluster):
    stores = [filled(cluster, size) for size in (SMALL, LARGE)]
    print(f"Milliseconds with {2 * SMALL:,} versions, and with {2 * LARGE:,}")
    for call in map(str.strip, CALLS.strip().splitlines()):
        rounds = [[milliseconds(*store, call) for store in stores] for _ in range(ROUNDS)]
        small, large = map(statistics.median, zip(*rounds, strict=True))
        print(f"{call[:90]:90} {small:7.2f} {large:7.2f}   ratio {large / small:.1f}", flush=True)
