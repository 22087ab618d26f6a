"""Undo takes back a job's changes to rows and nothing else, and says why it leaves a row."""

import json

import psycopg
import pytest

import everwas
from tests.support.cluster import value
from tests.support.plain_sql import call, one, refused, with_context
from tests.support.tables import entity, new_role, now, rows_of, versions

JOB = {"job": "mistake"}
AS_IT_WAS = [(1, "Ann", 10), (2, "Bo", 20)]


def by_mistake(db, statements):
    with with_context(db, **JOB):
        db.execute(statements)


def undo(db, **options):
    """The warnings, of which each row that is left must have one. A dry run must foresee it all."""
    warnings = []

    def note(notice):
        warnings.append((json.loads(notice.message_detail)["entityId"], notice.message_primary))

    foreseen = call(db, "undo", JOB, True, **options)
    db.add_notice_handler(note)
    outcomes = call(db, "undo", JOB, **options)
    db.remove_notice_handler(note)
    assert outcomes == foreseen
    assert [row for row, _ in warnings] == [str(row) for row, outcome in outcomes if outcome == "left"]
    return [message.removeprefix("The row ").replace(" is left, because", ":") for _, message in warnings]


def test_only_the_jobs_columns_are_set_under_todays_names(policies):
    db, role = policies, new_role(policies, "IN ROLE everwas_writer")
    by_mistake(db, "UPDATE policies SET holder = 'x'")
    db.execute(f"""
        ALTER TABLE policies ALTER premium TYPE integer USING premium * 100;
        UPDATE policies SET premium = 5 WHERE id = 2; ALTER TABLE policies RENAME holder TO name;
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE division_by_zero; END';
        CREATE TRIGGER fail AFTER UPDATE OF premium ON policies EXECUTE FUNCTION fail();
        SELECT everwas.track_table('policies'); GRANT SELECT (id), UPDATE (name) ON policies TO {role};
        SET ROLE {role}""")
    assert undo(db) == []
    db.execute("RESET ROLE")
    assert rows_of(db) == [(1, "Ann", 1000), (2, "Bo", 5)]


UPDATE, INSERT = "UPDATE policies SET premium = 0 WHERE id = 1", "INSERT INTO policies VALUES (3, 'Cy', 30)"
DELETE, NEW_KEY = "DELETE FROM policies WHERE id = 1", "UPDATE policies SET id = 3 WHERE id = 1"
RETYPE = "ALTER TABLE policies ALTER premium TYPE numeric USING premium * 100"
MASK = "SELECT everwas.track_table('policies', masked => '{premium}')"
EXCLUDE = MASK.replace("masked", "excluded")
OTHER_HALF = "the other row of its change of key is left"


@pytest.mark.parametrize(
    ("earlier", "mistake", "later", "causes"),
    [
        ("", UPDATE, "UPDATE policies SET premium = 0.0", ["someone else has changed its column premium"]),
        ("", UPDATE, DELETE, ["someone else has deleted it"]),
        ("", DELETE, "INSERT INTO policies VALUES (1)", ["someone else has inserted a row with its key"]),
        ("", INSERT, "UPDATE policies SET holder = 'Di'", ["someone else has changed its column holder"]),
        ("", INSERT, "ALTER TABLE policies ADD n int; UPDATE policies SET n = 1", ["changed its column n"]),
        (MASK, INSERT, "UPDATE policies SET premium = 1", ["someone else has changed its column premium"]),
        *[("", mistake, RETYPE, ["its column premium has changed its type"]) for mistake in (UPDATE, DELETE)],
        ("", UPDATE, "ALTER TABLE policies DROP premium, ADD premium int DEFAULT 0", ["column premium was dropped"]),
        (MASK, UPDATE, "", ["does not have the values of its column premium"]),
        (MASK, UPDATE, "SELECT everwas.track_table('policies', masked => '{}')", ["values of its column premium"]),
        ("", UPDATE, EXCLUDE, ["does not have the values of its column premium"]),
        *[(secret, NEW_KEY, "", [OTHER_HALF, "would lose a secret's value"]) for secret in (MASK, EXCLUDE)],
        ("", NEW_KEY, "UPDATE policies SET holder = 'Di'", [OTHER_HALF, "changed its column holder"]),
        ("", NEW_KEY, "INSERT INTO policies VALUES (1)", ["has inserted a row with its key", OTHER_HALF]),
        ("", UPDATE, "SELECT everwas.untrack_table('policies')", ["its table is gone or no longer tracked"]),
        ("", UPDATE, "ALTER TABLE policies DROP CONSTRAINT policies_pkey, ADD PRIMARY KEY (holder)", ["another key"]),
        ("", UPDATE, "ALTER TABLE policies ALTER id TYPE text USING 'P' || id", ["another key"]),
    ],
)
def test_a_row_is_left_with_its_cause(db, earlier, mistake, later, causes):
    db.execute(f"""
        CREATE TABLE policies (id integer PRIMARY KEY, holder text, premium numeric);
        INSERT INTO policies VALUES (1, 'Ann', 10); SELECT everwas.track_table('policies'); {earlier}""")
    by_mistake(db, mistake)
    db.execute(later)
    before = rows_of(db)
    for cause, warning in zip(causes, undo(db), strict=True):
        assert warning.startswith(('{"id": 1} of policies: ', '{"id": 3} of policies: '))
        assert cause in warning
    assert rows_of(db) == before


def test_what_others_did_between_two_changes_of_the_job_stays(policies):
    by_mistake(policies, "UPDATE policies SET premium = 0")
    policies.execute("UPDATE policies SET premium = 5 WHERE id = 1; UPDATE policies SET holder = 'Al' WHERE id = 2")
    by_mistake(policies, "UPDATE policies SET premium = 1; DELETE FROM policies WHERE id = 2")
    assert undo(policies) == ['{"id": 1} of policies: someone else has changed its column premium.']
    assert rows_of(policies) == [(1, "Ann", 1), (2, "Al", 20)]


@pytest.mark.parametrize(
    ("earlier", "mistake", "later"),
    [
        (MASK, INSERT, ""),
        (MASK, f"{INSERT}; UPDATE policies SET id = 4, premium = 1 WHERE id = 3", ""),
        ("", UPDATE, "ALTER TABLE policies ALTER id TYPE bigint; SELECT everwas.track_table('policies')"),
        ("", f"{RETYPE.replace('100', '1')}; {UPDATE}", "SELECT everwas.track_table('policies')"),
        ("", INSERT, "UPDATE policies SET holder = 'Di' WHERE id = 3; UPDATE policies SET holder = 'Cy' WHERE id = 3"),
        ("SELECT everwas.untrack_table('policies')", f"SELECT everwas.track_table('policies', 'new'); {UPDATE}", ""),
    ],
)
def test_a_row_goes_back_in_spite_of_what_does_not_concern_it(policies, earlier, mistake, later):
    policies.execute(earlier)
    by_mistake(policies, mistake)
    policies.execute(later)
    assert (undo(policies), rows_of(policies)) == ([], AS_IT_WAS)


def test_a_column_that_was_added_with_a_default_gets_it_back(policies):
    policies.execute("ALTER TABLE policies ADD unit text NOT NULL DEFAULT 'EUR'; UPDATE policies SET premium = 1")
    version = versions(policies, 2)[-1].version_id
    by_mistake(policies, "UPDATE policies SET unit = 'USD'")
    assert (undo(policies), rows_of(policies)) == ([], [(1, "Ann", 1, "EUR"), (2, "Bo", 1, "EUR")])
    policies.execute("UPDATE policies SET unit = 'USD'")
    assert one(policies, "revert_entity", version).content["unit"] == "EUR"


@pytest.mark.parametrize("action", ["CASCADE", "SET NULL", "SET DEFAULT"])
@pytest.mark.parametrize("is_tracked", [True, False])
@pytest.mark.parametrize(
    ("mistake", "refers", "left"),
    [(INSERT, "(id)", 1), ("UPDATE policies SET holder = 'Cy' WHERE id = 2", "(holder)", 1), (NEW_KEY, "(id)", 2)],
)
def test_no_foreign_key_acts_on_the_rows_of_others(policies, action, is_tracked, mistake, refers, left):
    db, (kind, parent) = policies, ("integer", 3) if refers == "(id)" else ("text", "Cy")
    db.execute(f"""
        ALTER TABLE policies ADD UNIQUE (holder); CREATE TABLE claims (
            id integer PRIMARY KEY, of {kind} REFERENCES policies {refers} ON DELETE {action} ON UPDATE {action})""")
    if is_tracked:
        one(db, "track_table", "claims")
    by_mistake(db, mistake)
    db.execute("INSERT INTO claims VALUES (1, %s)", [parent])
    before, warnings = rows_of(db), undo(db)
    assert warnings[-1].endswith("a row of public.claims that must stay refers to it.")
    assert (len(warnings), rows_of(db), rows_of(db, "claims")) == (left, before, [(1, parent)])


@pytest.mark.parametrize("action", ["CASCADE", "NO ACTION"])
def test_a_row_that_is_left_keeps_its_parents_and_holds_back_its_children(policies, action):
    db = policies
    db.execute(f"""
        CREATE TABLE claims (id integer PRIMARY KEY, of integer REFERENCES policies ON DELETE {action}, n integer);
        CREATE TABLE notes (id integer PRIMARY KEY, of integer REFERENCES claims ON DELETE {action}, n integer);
        INSERT INTO claims VALUES (1, 1), (2, 2); INSERT INTO notes VALUES (1, 1);
        SELECT everwas.track_schema('public')""")
    by_mistake(db, f"{INSERT}; INSERT INTO claims VALUES (3, 3), (4, 3); INSERT INTO notes VALUES (3, 3)")
    by_mistake(db, f"DELETE FROM notes WHERE id = 1; DELETE FROM claims WHERE id < 3; {DELETE}")
    db.execute("UPDATE notes SET n = 1; INSERT INTO policies VALUES (1, 'Other')")
    assert len(undo(db)) == 6
    assert [[row[0] for row in rows_of(db, t)] for t in ("policies", "claims", "notes")] == [[1, 2, 3], [2, 3], [3]]


CLAIMS = """
    ALTER TABLE policies ADD UNIQUE (holder);
    CREATE TABLE claims (
        id integer PRIMARY KEY, of text REFERENCES policies (holder) ON DELETE CASCADE ON UPDATE CASCADE);
    INSERT INTO claims VALUES (1, 'Ann'), (2, 'Bo'); SELECT everwas.track_table('claims')"""


@pytest.mark.parametrize(
    "mistake",
    [
        f"{DELETE}; INSERT INTO policies VALUES (3, 'Ann')",
        f"UPDATE claims SET of = 'Bo'; {DELETE}; INSERT INTO policies VALUES (3, 'Ann')",
        "UPDATE policies SET holder = 'x' WHERE id = 1; UPDATE policies SET holder = 'Ann' WHERE id = 2",
    ],
)
def test_a_child_goes_back_to_its_parent_whose_values_the_job_gave_to_another(policies, mistake):
    policies.execute(CLAIMS)
    by_mistake(policies, mistake)
    assert (undo(policies), rows_of(policies), rows_of(policies, "claims")) == ([], AS_IT_WAS, [(1, "Ann"), (2, "Bo")])


def test_a_child_that_comes_back_keeps_the_parent_that_the_job_made(policies):
    policies.execute(CLAIMS)
    by_mistake(policies, INSERT)
    policies.execute("UPDATE claims SET of = 'Cy'")
    by_mistake(policies, "DELETE FROM claims")
    assert undo(policies) == ['{"id": 3} of policies: a row of public.claims that must stay refers to it.']
    assert rows_of(policies, "claims") == [(1, "Cy"), (2, "Cy")]


@pytest.mark.parametrize(
    "hiding", ["", "GRANT SELECT ON claims TO PUBLIC; ALTER TABLE claims ENABLE ROW LEVEL SECURITY"]
)
def test_a_parent_is_left_if_the_caller_cannot_read_all_its_children(policies, hiding):
    db = policies
    db.execute(f"CREATE TABLE claims (of integer REFERENCES policies ON DELETE CASCADE); {hiding}")
    by_mistake(db, f"{INSERT}; {UPDATE}")
    db.execute(f"GRANT ALL ON policies TO PUBLIC; SET ROLE {new_role(db, 'IN ROLE everwas_writer')}")
    [warning] = undo(db)
    assert ("cannot read all of public.claims" in warning, rows_of(db)) == (True, [*AS_IT_WAS, (3, "Cy", 30)])


def test_a_total_stays_with_its_trigger_if_a_row_is_left(policies):
    db = policies
    db.execute("""
        CREATE TABLE lines (id integer PRIMARY KEY, amount integer, note text);
        CREATE FUNCTION add_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            UPDATE policies SET premium = premium + coalesce(NEW.amount, -OLD.amount) WHERE id = 1; RETURN NULL; END $$;
        CREATE TRIGGER add_up AFTER INSERT OR DELETE ON lines FOR EACH ROW EXECUTE FUNCTION add_up();
        SELECT everwas.track_table('lines')""")
    by_mistake(db, "INSERT INTO lines VALUES (1, 5), (2, 7)")
    db.execute("UPDATE lines SET note = 'mine' WHERE id = 2")
    assert '{"id": 1} of policies: a trigger sets its column premium.' in undo(db)
    assert (rows_of(db)[0], rows_of(db, "lines")) == ((1, "Ann", 17), [(2, 7, "mine")])


def test_a_trigger_may_stamp_a_row_but_not_keep_its_value_from_coming_back(policies):
    db = policies
    db.execute("""
        ALTER TABLE policies ADD at timestamptz, ADD writes integer DEFAULT 0;
        CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            NEW.at := clock_timestamp(); NEW.writes := OLD.writes + 1; NEW.premium := greatest(NEW.premium, 15);
            RETURN NEW; END $$;
        CREATE TRIGGER stamp BEFORE UPDATE ON policies FOR EACH ROW EXECUTE FUNCTION stamp()""")
    by_mistake(db, "UPDATE policies SET premium = 99, holder = 'x'")
    assert undo(db) == ['{"id": 1} of policies: a trigger sets its column premium.']
    assert db.execute("SELECT holder, premium, writes FROM policies ORDER BY id").fetchall() == [
        ("x", 99, 1),
        ("Bo", 20, 2),
    ]


def test_an_ignored_column_is_never_compared(policies):
    one(policies, "track_table", "policies", ignored=["holder"])
    by_mistake(policies, f"UPDATE policies SET premium = 0, holder = 'x'; {INSERT}")
    policies.execute("UPDATE policies SET holder = 'y'")
    assert (undo(policies), rows_of(policies)) == ([], [(1, "y", 10), (2, "y", 20)])


@pytest.mark.parametrize("routine", ["undo", "revert_entity"])
@pytest.mark.parametrize(
    "lack",
    [
        f"{MASK}; ALTER TABLE policies ALTER premium SET NOT NULL",
        f"{EXCLUDE}; ALTER TABLE policies ALTER premium SET NOT NULL",
        "ALTER TABLE policies DROP premium, ADD premium int NOT NULL DEFAULT 0;"
        "ALTER TABLE policies ALTER premium DROP DEFAULT",
        "DELETE FROM policies; CREATE DOMAIN sum AS int NOT NULL; ALTER TABLE policies DROP premium, ADD premium sum",
    ],
)
def test_fill_gives_what_the_history_lacks(policies, routine, lack):
    db, job = policies, JOB if routine == "undo" else versions(policies, 1)[0].version_id
    by_mistake(db, DELETE)
    db.execute(lack)
    with refused(400, says="policies needs a value for the column premium, which its history lacks"):
        call(db, routine, job, **({"dry_run": True} if routine == "undo" else {}))
    call(db, routine, job, fill={"public.policies": {"premium": 7, "holder": "unused"}})
    assert rows_of(db)[0] == (1, "Ann", 7)
    one(db, "track_table", "policies")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({}, "either context_containing or transaction_id"),
        ({"context_containing": JOB, "transaction_id": "1-1"}, "either context_containing or transaction_id"),
        ({"transaction_id": "12"}, "transaction_id is none"),
        ({"context_containing": JOB, "fill": {"policies": 1}}, "fill must be"),
        ({"context_containing": JOB, "fill": {"polices": {}}}, "fill names polices"),
        ({"context_containing": JOB, "fill": {"policies": {"price": 1}}}, "price is no column"),
    ],
)
def test_bad_arguments_are_named(policies, arguments, says):
    by_mistake(policies, DELETE)
    with refused(400, says=says):
        call(policies, "undo", **arguments)


def test_one_transaction_is_undone_by_its_id(policies):
    policies.execute(f"{DELETE}; {INSERT}")
    policies.execute("UPDATE policies SET premium = 0 WHERE id = 2")
    [deletion] = call(policies, "table_changes", operation="delete")
    assert dict(call(policies, "undo", transaction_id=deletion.transaction_id)) == {
        entity(policies, 1): "reverted",
        entity(policies, 3): "archived",
    }
    assert rows_of(policies) == [(1, "Ann", 10), (2, "Bo", 0)]


@pytest.mark.parametrize("key", ["serial", "bigint GENERATED ALWAYS AS IDENTITY (INCREMENT -1)"])
def test_the_sequence_passes_the_rows_that_come_back(tables, key):
    db = tables
    db.execute(f"CREATE TABLE t (id {key} PRIMARY KEY, n integer); INSERT INTO t (n) VALUES (1), (2), (3)")
    one(db, "track_table", "t")
    by_mistake(db, "TRUNCATE t RESTART IDENTITY")
    call(db, "undo", JOB, dry_run=True)
    assert value(db, "SELECT is_called FROM t_id_seq") is False
    call(db, "undo", JOB)
    assert value(db, "INSERT INTO t DEFAULT VALUES RETURNING abs(id)") == 4


def test_a_truncation_is_taken_back_for_rows_that_its_snapshot_missed(dsn, policies):
    with psycopg.connect(dsn, autocommit=True) as other:
        other.execute(f"SET everwas.context = '{json.dumps(JOB)}'; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
        policies.execute(INSERT)
        other.execute("TRUNCATE policies; INSERT INTO policies VALUES (2, 'New'); COMMIT")
    assert (undo(policies), rows_of(policies)) == ([], [*AS_IT_WAS, (3, "Cy", 30)])


def test_a_row_moves_back_to_its_partition_unless_it_holds_a_secret(tables):
    db = tables
    db.execute("""
        CREATE TABLE t (id integer, zone text, pin text, PRIMARY KEY (id, zone)) PARTITION BY LIST (zone);
        CREATE TABLE north PARTITION OF t FOR VALUES IN ('n'); CREATE TABLE rest PARTITION OF t DEFAULT;
        INSERT INTO t VALUES (1, 'n', NULL), (2, 'n', '4711'); SELECT everwas.track_table('t', excluded => '{pin}')""")
    by_mistake(db, "UPDATE t SET zone = 's'")
    assert (len(undo(db)), rows_of(db, "north"), rows_of(db, "rest")) == (2, [(1, "n", None)], [(2, "s", "4711")])


def test_what_was_erased_or_pruned_does_not_come_back(policies):
    db = policies
    by_mistake(db, "UPDATE policies SET premium = 0")
    db.execute("CALL everwas.prune(%s)", [now(db)])
    by_mistake(db, "DELETE FROM policies")
    one(db, "delete_entity", entity(db, 1))
    call(db, "redact", entity(db, 2), {"holder": "erased"})
    assert (undo(db), rows_of(db)) == ([], [(2, "erased", 0)])


def test_an_old_key_does_not_come_back_if_the_new_one_was_erased(policies):
    by_mistake(policies, NEW_KEY)
    policies.execute("DELETE FROM policies")
    one(policies, "delete_entity", entity(policies, 3))
    assert (len(undo(policies)), rows_of(policies)) == (1, [])


@pytest.mark.parametrize("catches_up", [False, True])
def test_a_version_from_after_a_change_of_type_has_the_new_units(policies, catches_up):
    policies.execute(f"{RETYPE}; UPDATE policies SET holder = 'Al'")
    first, later = ([versions(policies, key)[no].version_id for key in (1, 2)] for no in (0, -1))
    if catches_up:
        one(policies, "track_table", "policies")
    policies.execute(f"UPDATE policies SET holder = 'x'; {DELETE}")
    for version in first:
        with refused(409, says="premium of public.policies has changed its type"):
            one(policies, "revert_entity", version)
    for version in later:
        one(policies, "revert_entity", version)
    assert rows_of(policies) == [(1, "Al", 1000), (2, "Al", 2000)]
    one(policies, "track_table", "policies")


def test_a_role_that_may_not_read_the_log_learns_nothing_of_it_from_undo(dsn, policies):
    db, role = policies, new_role(policies)
    by_mistake(db, UPDATE)
    db.execute(f"GRANT ALL ON policies TO {role}; GRANT USAGE ON SCHEMA everwas TO {role}")
    db.execute(f"GRANT EXECUTE ON FUNCTION everwas.undo TO {role}")
    everwas.migrate(dsn)
    db.execute(f"SET ROLE {role}")
    for context in (JOB, {"job": "none"}):
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="rows_of_job"):
            call(db, "undo", context, True)
