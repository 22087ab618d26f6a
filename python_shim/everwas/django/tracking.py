"""Making `migrate` bring the store and its tracked tables in line with the EVERWAS setting."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from django.core.management import CommandError
from django.db import connections

from everwas.client import Store
from everwas.client.connectors.django import add_wrapper
from everwas.client.errors import Error
from everwas.client.results import ListedColumn
from everwas.client.store_format import FORMAT_VERSION
from everwas.django.connections import rows_of
from everwas.django.setting import SECRETS, read_setting
from everwas.embedded.install import migrate_by, migrate_in_transaction

_STATES = """
    SELECT n.spelt, c.oid::regclass::text, format('%%s.%%I', c.relnamespace::regnamespace, c.relname),
           ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
           EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = '!everwas_rows')
    FROM unnest(%s::text[]) n (spelt) JOIN pg_class c ON c.oid = to_regclass(n.spelt)"""
_NEW_COLUMN = re.compile(r'ALTER TABLE (".+?") (?:ADD|RENAME) COLUMN ')
_MENDED_BY_TRACKING = {"table_swapped", "slow_trigger"}
_MENDED_BY_CATCHING_UP = {"behind", "not_caught_up"}


class TableState(NamedTuple):
    name: str
    full_name: str
    columns: list[str]
    is_tracked: bool


def states_of(connection: Any, tables: Iterable[str]) -> dict[str, TableState]:
    """Those of the tables that exist. The search path finds them, so each tenant's schema has its own."""
    return {spelt: TableState(*rest) for spelt, *rest in rows_of(connection, _STATES, [list(tables)])}


def before_migrating(using: str, plan: Sequence[Any] = (), **_: Any) -> None:
    """A migration may write rows, so the store and the secrets must be ready before it."""
    if plan and (tables := _tables_on(using)):
        connection = connections[using]
        with _as_command():
            _install(connection)
            _track(connection, tables, only_tracked=True)
        add_wrapper(connection, _hide_new_secrets)


def after_migrating(using: str, verbosity: int = 1, stdout: Any = None, **_: Any) -> None:
    if not (tables := _tables_on(using)):
        return
    connection, store = connections[using], Store(connections[using])
    if _hide_new_secrets in connection.execute_wrappers:
        connection.execute_wrappers.remove(_hide_new_secrets)

    def say(line: str) -> None:
        if verbosity:
            (stdout or sys.stdout).write(f"  {line}\n")

    with _as_command():
        _install(connection)
        findings = store.health()
        stale = {each.subject for each in findings if each.check_name in _MENDED_BY_TRACKING}
        unmatched = {each.subject for each in findings if each.check_name == "columns_unmatched"}
        if _track(connection, tables, stale=stale, unmatched=unmatched, say=say):
            findings = store.health()
        # Any table, since a reversed migration can leave one under a name that today's models do not have.
        for name in dict.fromkeys(each.subject for each in findings if each.check_name in _MENDED_BY_CATCHING_UP):
            saved = store.catch_up(name) if connection.get_autocommit() else store.track_table(name)
            say(f"Caught up with {name}: {saved} rows saved")


def _tables_on(alias: str) -> dict[str, dict[str, str]]:
    setting = read_setting()
    # The checks may have been skipped, and a misspelt secret would be saved.
    if setting.faults:
        raise CommandError(" ".join(setting.faults))
    return setting.tables_on(alias)


@contextmanager
def _as_command() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise CommandError(f"Everwas: {error}") from error


def _install(connection: Any) -> None:
    has_routines = rows_of(connection, "SELECT to_regproc('everwas_internal.rights_faults') IS NOT NULL")[0][0]
    if not has_routines or (rows_of(connection, "SELECT everwas.format_version()")[0][0] or 0) < FORMAT_VERSION:
        (migrate_by if connection.get_autocommit() else migrate_in_transaction)(partial(rows_of, connection))


def _track(
    connection: Any,
    tables: Mapping[str, Mapping[str, str]],
    *,
    only_tracked: bool = False,
    stale: Iterable[str] = (),
    unmatched: Iterable[str] = (),
    say: Callable[[str], None] = lambda line: None,
) -> bool:
    """Returns whether any table needed a call."""
    store, has_called, states = Store(connection), False, states_of(connection, tables)
    known = defaultdict(list)
    for column in store.list_columns():
        known[column.table_name].append(column)
    for spelt, state in states.items():
        wanted = {name: kind for name, kind in tables[spelt].items() if name in state.columns}
        # At an earlier migration, a secret may go by another name.
        lacks_secret = any(kind in SECRETS and name not in wanted for name, kind in tables[spelt].items())
        if not state.is_tracked and (only_tracked or lacks_secret):
            continue
        is_unmatched = {state.name, state.full_name} & set(unmatched)
        lists = {} if is_unmatched else _changed_lists(wanted, known[state.full_name])
        if lists or not state.is_tracked or {state.name, state.full_name} & set(stale):
            store.track_table(spelt, later=True, **lists)
            has_called = True
            if not state.is_tracked:
                say(f"Tracking {state.name}")
    return has_called


def _changed_lists(wanted: Mapping[str, str], columns: Sequence[ListedColumn]) -> dict[str, Any]:
    """A secret stays one until the setting has it under `unmasked`, since a migration or a person may have named it."""
    now = {each.column_name: each.list for each in columns if not each.is_dropped and each.list}
    then: dict[str, str] = {name: kind for name, kind in now.items() if kind != "ignored"}
    for name, kind in wanted.items():
        if then.get(name) != "retired" and not (kind == "ignored" and name in then):
            then[name] = kind
    if now == {name: kind for name, kind in then.items() if kind != "unmasked"}:
        return {}
    return {kind: [name for name in then if then[name] == kind] for kind in (*SECRETS, "ignored", "unmasked")}


def _hide_new_secrets(execute: Callable[..., Any], statement: Any, params: Any, many: bool, call: Any) -> Any:
    """The rest of the migration may fill a new column, before the end of `migrate` would make it a secret."""
    result = execute(statement, params, many, call)
    if isinstance(statement, str) and (altered := _NEW_COLUMN.match(statement)):
        connection = call["connection"]
        lists = read_setting().tables_on(connection.alias).get(altered[1], {})
        if any(kind in SECRETS and f'"{name}"' in statement for name, kind in lists.items()):
            _track(connection, {altered[1]: lists}, only_tracked=True)
    return result
