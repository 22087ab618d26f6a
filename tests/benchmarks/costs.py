"""Where a save's time and space go."""

from collections import Counter

from tests.benchmarks import workload
from tests.benchmarks.measure import load, new_store, payloads, seconds, submit_all
from tests.support.cluster import value

VERSIONS = 50_000
TABLES = ["entities", "versions", "version_references", "current_observations"]
STAGES = {
    "size limit": "check_submission",
    "shape and stored form": "read_items",
    "rules": "judge",
    "writing": "write_items",
}


def show(name, taken, space=""):
    print(f"{name:62} {1e6 * taken / VERSIONS:6.1f} µs {space}", flush=True)


def size(store, relation):
    return f"{value(store, 'SELECT pg_relation_size(%s)', f'everwas.{relation}') * 100_000 / VERSIONS / 2**20:5.1f} MiB"


def single_saves(cluster, mode):
    """The functions' own time; the rest is the round trip, entering `submit`, and the commit."""
    with new_store(cluster) as connection:
        connection.execute("SELECT everwas.set_writers(%s), pg_stat_force_next_flush()", [mode])
        submit_all(connection, payloads(workload.versions(0, 100), 1))
        connection.execute("SET track_functions = 'all'")
        whole = 1000 * seconds(submit_all, connection, payloads(workload.versions(100, 1100), 1))
        connection.execute("SELECT pg_stat_force_next_flush()")
        parts = connection.execute("SELECT funcname, self_time FROM pg_stat_user_functions ORDER BY 2 DESC").fetchall()
    print(f"One version a commit, {mode}: {whole:.0f} µs, of which {sum(own for _, own in parts):.0f} in functions")
    print("  " + ", ".join(f"{name} {own:.0f}" for name, own in parts if own >= 5))


def run(cluster):
    for mode in ("serial", "parallel"):
        single_saves(cluster, mode)
    store = new_store(cluster)
    store.execute("SET track_functions = pl")
    print("Time for each version, and space for 100,000")
    show("the whole call", load(store, 0, VERSIONS))
    texts = payloads(workload.versions(0, VERSIONS))
    show("sending and parsing the JSON", sum(seconds(store.execute, "SELECT %s::jsonb IS NULL", [t]) for t in texts))
    store.execute("SELECT pg_stat_force_next_flush()")
    times = {
        name: (total, own)
        for name, total, own in store.execute("SELECT funcname, total_time, self_time FROM pg_stat_user_functions")
    }
    for stage, function in STAGES.items():
        show(stage, times[function][0] / 1000)
    show("receipts", times["save_items"][1] / 1000)

    print("\nWriting, split by inserting the same rows into copies with one index or foreign key each")
    store.execute("SET search_path = public, everwas_btree_gist")
    for table in TABLES:
        parts = store.execute(
            """SELECT indexname, replace(indexdef, 'everwas.' || tablename, 'copy') FROM pg_indexes
               WHERE schemaname = 'everwas' AND tablename = %(table)s
               UNION ALL
               SELECT conname, 'ALTER TABLE copy ADD ' || pg_get_constraintdef(oid) FROM pg_constraint
               WHERE contype = 'f' AND conrelid = ('everwas.' || %(table)s)::regclass""",
            {"table": table},
        ).fetchall()
        best = Counter()
        for name, definition in [("rows", ""), *parts] * 5:
            with store.transaction(force_rollback=True):
                store.execute(f"CREATE TABLE copy (LIKE everwas.{table} INCLUDING CONSTRAINTS); {definition}")
                taken = seconds(store.execute, f"INSERT INTO copy SELECT * FROM everwas.{table}")
            best[name] = min(best[name] or taken, taken)
        show(f"{table}: rows", best["rows"], size(store, table))
        for name, _ in parts:
            show(f"  {name}", max(best[name] - best["rows"], 0), "" if name.startswith("fk_") else size(store, name))
