"""Reading the past of tracked tables across transactions, and what it costs."""

from datetime import timedelta

import pytest

from tests.support.cluster import buffers, connect, value
from tests.support.plain_sql import call, one, refused
from tests.support.tables import as_of, entity, now

TICK = timedelta(microseconds=1)


def test_a_transaction_has_one_time_so_no_read_shows_part_of_it(dsn, policies):
    with policies.transaction(), connect(dsn) as other:
        policies.execute("UPDATE policies SET premium = 15 WHERE id = 1")
        halfway = now(policies)
        assert as_of(policies, halfway) == [(1, "Ann", 15), (2, "Bo", 20)]
        assert len(call(policies, "table_changes", to_at=halfway)) == 3
        other.execute("INSERT INTO policies VALUES (3, 'Cy', 0)")
        policies.execute("UPDATE policies SET premium = 15 WHERE id = 2")
    *_, inserted, first, second = call(policies, "table_changes")
    assert (inserted.key, first.key, first.recorded_at) == ({"id": 3}, {"id": 1}, second.recorded_at)
    for moment, premiums in [
        (halfway, [10, 20]),
        (first.recorded_at - TICK, [10, 20, 0]),
        (first.recorded_at, [15, 15, 0]),
    ]:
        assert [row[2] for row in as_of(policies, moment)] == premiums
        assert sorted(policies.execute(one(policies, "as_of_sql", "policies", moment))) == as_of(policies, moment)
        assert one(policies, "get_entity", entity(policies, 1), moment).content["premium"] == premiums[0]


def test_found_rows_are_known_from_the_time_of_their_transaction(tables):
    with tables.transaction():
        tables.execute("CREATE TABLE t AS SELECT 1 AS id; ALTER TABLE t ADD PRIMARY KEY (id)")
        one(tables, "track_table", "t")
        halfway = now(tables)
        tables.execute("INSERT INTO t VALUES (2)")
    with refused(410) as problem:
        as_of(tables, halfway, "t")
    assert as_of(tables, problem["earliest"], "t") == [(1,), (2,)]


def test_a_pruned_row_begins_with_what_was_left_of_it(policies):
    policies.execute("UPDATE policies SET premium = 11 WHERE id = 1")
    early, kept = call(policies, "list_versions", row := entity(policies, 1))
    policies.execute("CALL everwas.prune(%s)", [moment := now(policies)])
    policies.execute("UPDATE policies SET holder = 'Anne' WHERE id = 1")
    base, _ = call(policies, "list_versions", row)
    assert base == kept._replace(previous_version_id=None) == one(policies, "get_version", kept.version_id)
    assert one(policies, "get_entity", row, moment) == base
    for routine, *arguments in [("get_version", early.version_id), ("get_entity", row, moment - TICK)]:
        with refused(410):
            call(policies, routine, *arguments)


def test_it_warns_of_a_history_that_is_behind_and_of_values_that_no_longer_fit(policies):
    moment, warnings = now(policies), []
    policies.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    policies.execute("ALTER TABLE policies ALTER holder TYPE char(2) USING left(holder, 2)")
    assert as_of(policies, moment) == [(1, None, 10), (2, "Bo", 20)]
    assert ["catch_up" in warnings[0], "holder" in warnings[1]] == [True, True]
    one(policies, "track_table", "policies")
    warnings.clear()
    assert (as_of(policies, now(policies))[0], warnings) == ((1, "An", 10), [])


def test_the_text_of_as_of_sql_holds_through_later_writes(policies):
    then = as_of(policies, moment := now(policies))
    text = one(policies, "as_of_sql", "policies", moment)
    for statement in [
        "UPDATE policies SET id = 3, premium = 0 WHERE id = 1",
        "TRUNCATE policies",
        "INSERT INTO policies VALUES (1), (9)",
    ]:
        policies.execute(statement)
        with policies.transaction():
            policies.execute("SET TRANSACTION READ ONLY; SET LOCAL search_path = ''")
            assert sorted(policies.execute(text)) == then


def test_a_generated_column_has_its_value_of_then(tables):
    kind = "VIRTUAL" if tables.info.server_version >= 180000 else "STORED"
    tables.execute(f"""
        CREATE TABLE t (id integer PRIMARY KEY, n integer, twice integer GENERATED ALWAYS AS (2 * n) {kind});
        INSERT INTO t VALUES (1, 1), (2, 2); SELECT everwas.track_table('t')""")
    moment = now(tables)
    tables.execute("UPDATE t SET n = 2")
    assert (
        as_of(tables, moment, "t")
        == sorted(tables.execute(one(tables, "as_of_sql", "t", moment)))
        == [(1, 1, 2), (2, 2, 4)]
    )
    assert value(tables, """SELECT array_agg(id) FROM everwas.table_as_of(NULL::t, %s, '{"twice": 4}')""", moment) == [
        2
    ]


READS = [
    "SELECT * FROM everwas.history(everwas.row_entity('t', '7'))",
    "SELECT * FROM everwas.get_entity(everwas.row_entity('t', '7'), '{moment}')",
    "SELECT * FROM everwas.get_version('{version_id}')",
    "SELECT * FROM everwas.table_changes('t', '7')",
    "SELECT * FROM everwas.table_changes(page_size => 10)",
    "SELECT * FROM everwas.table_changes(page_size => 10, descending => true)",
    "SELECT * FROM everwas.table_changes(page_size => 10, from_at => '{moment}')",
    "SELECT * FROM everwas.table_changes(page_size => 10, to_at => '{moment}', descending => true)",
    "SELECT * FROM everwas.table_changes(page_size => 10, transaction_id => '{transaction_id}')",
    "SELECT * FROM everwas.table_feed(page_size => 10)",
    """SELECT * FROM everwas.table_as_of(NULL::t, '{moment}', '{{"id": 7}}')""",
    """SELECT * FROM everwas.table_as_of(NULL::t, '{moment}', '{{"code": "7"}}')""",
    "SELECT * FROM ({as_of_sql}) t WHERE code = '7'",
]


def costs(db, first, last):
    db.execute(f"INSERT INTO t SELECT n, n, 0 FROM generate_series({first}, {last}) n; ANALYZE t")
    moment = now(db)
    db.execute("UPDATE t SET n = n + 1 WHERE id <= 20")
    change = one(db, "table_changes", to_at=moment, descending=True, page_size=1)
    given = {"moment": moment, "as_of_sql": one(db, "as_of_sql", "t", moment)} | change._asdict()
    return [buffers(db, read.format(**given)) for read in READS]


@pytest.mark.parametrize("analysed", [False, True])
def test_reads_cost_no_more_in_a_large_log(db, analysed):
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, code text UNIQUE, n integer); SELECT everwas.track_table('t')")
    # A page looks at some transactions ahead, so the small log needs as many as that.
    for key in range(-30, 0):
        db.execute("INSERT INTO t VALUES (%s)", [key])
    small = costs(db, 1, 300)
    db.execute("INSERT INTO t SELECT n, n, 0 FROM generate_series(301, 20000) n" + "; ANALYZE" * analysed)
    large = costs(db, 20001, 30000)
    assert [(read, few, many) for read, few, many in zip(READS, small, large, strict=True) if many > 2 * few] == []


def test_the_state_of_a_row_costs_no_more_after_many_changes(policies):
    def cost(changes):
        with policies.transaction():
            policies.cursor().executemany("UPDATE policies SET premium = premium + 1 WHERE id = 1", [()] * changes)
        return buffers(policies, f"SELECT * FROM everwas.get_entity('{entity(policies, 1)}', '{now(policies)}')")

    assert cost(50) * 3 > cost(3000)
