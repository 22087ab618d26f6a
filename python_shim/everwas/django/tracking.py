"""Making `migrate` bring the store and its tracked tables in line with the EVERWAS setting."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.core.management import CommandError
from django.db import connections

from everwas.client.connectors.django import add_wrapper
from everwas.client.errors import Error
from everwas.client.results import Finding
from everwas.client.store_format import FORMAT_VERSION
from everwas.django.connections import install_on, rows_of, store_on
from everwas.django.earlier_names import lists_under_earlier_names
from everwas.django.setting import LISTS, SECRETS, read_setting

_STATES = """
    SELECT n.spelt, c.oid::regclass::text, format('%%s.%%I', c.relnamespace::regnamespace, c.relname),
           ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
           EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = '!everwas_rows')
    FROM unnest(%s::text[]) n (spelt) JOIN pg_class c ON c.oid = to_regclass(n.spelt)"""
_LISTS = "SELECT table_name, column_name, list FROM everwas.list_columns() WHERE list IS NOT NULL AND NOT is_dropped"
_NEW_COLUMN = re.compile(r'ALTER TABLE (".+?") (?:ADD|RENAME) COLUMN ')
_DROPPING = re.compile(r'DROP TABLE (".+") CASCADE$')
_MENDED = {"slow_trigger", "behind", "not_caught_up"}


class TableState(NamedTuple):
    name: str
    full_name: str
    columns: list[str]
    is_tracked: bool


def states_of(connection: Any, tables: Iterable[str]) -> dict[str, TableState]:
    """Those of the tables that exist. The search path finds them, so each tenant's schema has its own."""
    return {spelt: TableState(*rest) for spelt, *rest in rows_of(connection, _STATES, [list(tables)])}


def before_migrating(using: str, plan: Sequence[Any] = (), apps: Any = None, **_: Any) -> None:
    """A migration may write rows, so the store and the secrets must be ready before it."""
    if plan and (tables := _tables_on(using)):
        connection = connections[using]
        tables |= lists_under_earlier_names(plan, apps, connection)
        with _as_command():
            _install(connection)
            _track(connection, tables, _health(connection), only_tracked=True)
        _stop_following(connection)
        add_wrapper(connection, _Follower(tables))


def after_migrating(using: str, plan: Sequence[Any] = (), verbosity: int = 1, stdout: Any = None, **_: Any) -> None:
    if not (tables := _tables_on(using)):
        return
    connection = connections[using]
    _stop_following(connection)
    with _as_command():
        _install(connection)
        findings = _health(connection)
        called = _track(connection, tables, findings)
        lines = [f"Tracking {state.name}" for state in called if not state.is_tracked]
        ours = {state.full_name for state in states_of(connection, tables).values()}
        for finding in _health(connection) if called else findings:
            # A reversed migration can leave a table under a name that today's models do not have.
            if finding.check_name in _MENDED and (plan or finding.subject in ours):
                lines += _mend(connection, finding)
            else:
                lines.append(f"Warning: {finding.detail}")
    for line in lines if verbosity else ():
        (stdout or sys.stdout).write(f"  {line}\n")


def _mend(connection: Any, finding: Finding) -> list[str]:
    store, table = store_on(connection.alias), finding.subject
    if finding.check_name == "slow_trigger":
        store.track_table(table, later=True)
        return []
    saved = store.catch_up(table) if connection.get_autocommit() else store.track_table(table)
    return [f"Caught up with {table}: {saved} rows saved"]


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


def _health(connection: Any) -> list[Finding]:
    """By plain SQL, so that a `migrate` with nothing to do need not load the client."""
    return [Finding(*row) for row in rows_of(connection, "SELECT * FROM everwas.health()")]


def _install(connection: Any) -> None:
    has_routines = rows_of(connection, "SELECT to_regproc('everwas_internal.rights_faults') IS NOT NULL")[0][0]
    if not has_routines or (rows_of(connection, "SELECT everwas.format_version()")[0][0] or 0) < FORMAT_VERSION:
        install_on(connection)


def _track(
    connection: Any, tables: Mapping[str, Mapping[str, str]], findings: Iterable[Finding], only_tracked: bool = False
) -> list[TableState]:
    """Returns the tables that needed a call."""
    known: dict[str, dict[str, str]] = defaultdict(dict)
    called = []
    # After some restores every column looks masked, and only a person can say which were.
    unmatched = {each.subject for each in findings if each.check_name == "columns_unmatched"}
    for table, column, kind in rows_of(connection, _LISTS):
        known[table][column] = kind
    for spelt, state in states_of(connection, tables).items():
        wanted = {name: kind for name, kind in tables[spelt].items() if name in state.columns}
        # At an earlier migration, a secret may go by another name.
        lacks_secret = any(kind in SECRETS and name not in wanted for name, kind in tables[spelt].items())
        if state.full_name in unmatched or (not state.is_tracked and (only_tracked or lacks_secret)):
            continue
        now = {name: kind for name, kind in known[state.full_name].items() if name in state.columns}
        lists = _lists_with(wanted, now)
        if not state.is_tracked or now != {name: kind for name, kind in lists.items() if kind != "unmasked"}:
            arguments: dict[str, Any] = {kind: [name for name in lists if lists[name] == kind] for kind in LISTS}
            store_on(connection.alias).track_table(spelt, later=True, **arguments)
            called.append(state)
    return called


def _lists_with(wanted: Mapping[str, str], now: Mapping[str, str]) -> dict[str, str]:
    """A secret stays one until the setting has it under `unmasked`, since a migration or a person may have named it."""
    lists = {name: kind for name, kind in now.items() if kind != "ignored"}
    for name, kind in wanted.items():
        if lists.get(name) != "retired" and not (kind == "ignored" and name in lists):
            lists[name] = kind
    return lists


@dataclass
class _Follower:
    """Does what cannot wait for the end of `migrate`. Django has no signal for a single operation."""

    tables: Mapping[str, Mapping[str, str]]

    def __call__(self, execute: Callable[..., Any], statement: Any, params: Any, many: bool, call: Any) -> Any:
        connection, text = call["connection"], statement if isinstance(statement, str) else ""
        # Otherwise `health` would report the table as lost.
        if dropped := _DROPPING.match(text):
            for state in states_of(connection, [dropped[1]]).values():
                if state.is_tracked:
                    store_on(connection.alias).untrack_table(state.full_name)
        result = execute(statement, params, many, call)
        # The rest of the migration may fill a new secret.
        if altered := _NEW_COLUMN.match(text):
            lists = self.tables.get(altered[1], {})
            if any(kind in SECRETS and f'"{name}"' in text for name, kind in lists.items()):
                _track(connection, {altered[1]: lists}, _health(connection), only_tracked=True)
        return result


def _stop_following(connection: Any) -> None:
    connection.execute_wrappers[:] = [each for each in connection.execute_wrappers if not isinstance(each, _Follower)]
