"""All that a release made public is still there, and can be used in the same way."""

import json
import re

import pytest

from tests.support.cluster import ROOT, connect
from tests.support.data import FIRST_PUBLIC_TABLES
from tests.support.released_stores import IN_RELEASE
from tests.support.releases import RELEASED_COMMITS, run_released

each_release = pytest.mark.parametrize("format_no", RELEASED_COMMITS)

ROUTINES = """
    SELECT proname, pg_get_function_arguments(oid), pg_get_function_result(oid), provolatile,
           ARRAY(SELECT role FROM unnest('{everwas_reader, everwas_writer, everwas_admin}'::text[]) role
                 WHERE has_function_privilege(role, oid, 'EXECUTE'))
    FROM pg_proc WHERE pronamespace = 'everwas'::regnamespace"""
COLUMNS = """
    SELECT c.relname, array_agg(a.attname || ' ' || format_type(a.atttypid, a.atttypmod) ORDER BY a.attnum)
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    WHERE c.relnamespace = 'everwas'::regnamespace AND (c.relkind = 'c' OR c.relname = ANY (%s)) GROUP BY 1"""
# An appended argument has a default, and adds no column to a procedure's result.
APPENDED = r"((^|, )(?!INOUT |OUT )[^,]+ DEFAULT [^,]+)*"


def sql_surface(db):
    routines = {name: rest for name, *rest in db.execute(ROUTINES)}
    return routines, dict(db.execute(COLUMNS, [FIRST_PUBLIC_TABLES]).fetchall())


@each_release
def test_routines_only_gain_optional_arguments_and_rows_keep_their_columns(
    cluster, new_database, release_of, format_no, db
):
    old_dsn = new_database("")
    cluster.install(old_dsn, release_of(format_no))
    with connect(old_dsn) as old_db:
        old_routines, old_columns = sql_surface(old_db)
    routines, columns = sql_surface(db)
    # No caller could use this trigger function.
    old_routines.pop("track_rows", None)

    assert {"submit", "forget"} <= set(old_routines) <= set(routines)
    for name, (old_arguments, *result_and_rights) in old_routines.items():
        kept = ", ".join(re.escape(each) + "( DEFAULT [^,]+)?" for each in old_arguments.split(", "))
        assert re.fullmatch(kept + APPENDED, routines[name][0]), name
        if name == "remove_privacy_rule":
            result_and_rights[-1] = ["everwas_admin"]
        assert routines[name][1:] == result_and_rights, name
    assert {"version", *FIRST_PUBLIC_TABLES} <= set(old_columns)
    assert {name: columns.get(name) for name in old_columns} == old_columns


@each_release
def test_python_names_commands_and_flags_stay(release_of, format_no):
    old, new = (json.loads(run_released(each, IN_RELEASE / "surface.py")) for each in (release_of(format_no), ROOT))
    assert "skip_deleted" in old["Store.submit"] and "--yes" in old["everwas forget"]

    assert sorted(set(old) - set(new)) == []
    for name, parameters in old.items():
        assert sorted(set(parameters) - set(new[name])) == [], name
        for parameter, now in new[name].items():
            before = parameters.get(parameter, {})
            assert before.get("is_required") or not now["is_required"], (name, parameter)
            kept = {key: before[key] for key in ("position", "default") if before.get(key) is not None}
            assert kept.items() <= now.items(), (name, parameter)
