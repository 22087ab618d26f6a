"""Operations for a project's migrations. Like Django's own for PostgreSQL, they skip every other database."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from django.db import router
from django.db.backends.ddl_references import Statement, Table
from django.db.migrations.operations.base import Operation
from psycopg import sql

from everwas.client import migration_sql
from everwas.client.calls import listed
from everwas.django.connections import install_on

# A model's state remembers its tracking in this option. Django ignores those that begin with an underscore.
_OPTION = "_everwas_tracking"


class InstallStore(Operation):  # type: ignore[misc]
    """Install or upgrade the store, and give it parallel writers."""

    atomic = True

    def describe(self) -> str:
        return "Install the Everwas store"

    def state_forwards(self, app_label: str, state: Any) -> None:
        pass

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        connection = schema_editor.connection
        if connection.vendor != "postgresql" or not router.allow_migrate(connection.alias, app_label):
            return

        if schema_editor.collect_sql:
            schema_editor.collected_sql.append(migration_sql.INSTALL_BY_HAND)
        else:
            install_on(connection)
        schema_editor.execute(migration_sql.PARALLEL_WRITERS, None)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        """The store stays, because its history cannot be made again."""


@dataclass(frozen=True)
class _Tracking:
    """What the migrations so far have said about a table. A reverse goes back to it."""

    is_tracked: bool = False
    resource_name: str | None = None
    lists: Mapping[str, list[str]] = field(default_factory=dict)
    """These outlive the tracking, as they do in the store. A name may be one that its column no longer has."""


class _TableOperation(Operation):  # type: ignore[misc]
    def __init__(self, model: str) -> None:
        """`model` is "Policy" in the migration's own app, "auth.User" in another, or "auth.User.groups"."""
        self.model = model

    def _parts(self, app_label: str) -> tuple[str, str, str]:
        """The app, the model, and its many-to-many field if the table is that field's."""
        app, _, rest = (self.model if "." in self.model else f"{app_label}.{self.model}").partition(".")
        name, _, relation = rest.partition(".")
        return app, name.lower(), relation

    def _model_state(self, app_label: str, state: Any) -> Any:
        if (found := state.models.get(self._parts(app_label)[:2])) is None:
            raise LookupError(
                f"The migrations before this one make no model {self.model}. Name it as app_label.Model, "
                "and add a migration of that app to the dependencies."
            )
        return found

    def _tracking(self, app_label: str, state: Any) -> _Tracking:
        known: dict[str, _Tracking] = self._model_state(app_label, state).options.get(_OPTION, {})
        return known.get(self._parts(app_label)[2], _Tracking())

    def _remember(self, app_label: str, state: Any, tracking: _Tracking) -> None:
        options = self._model_state(app_label, state).options
        options[_OPTION] = options.get(_OPTION, {}) | {self._parts(app_label)[2]: tracking}

    def _table(self, app_label: str, schema_editor: Any, state: Any) -> str | None:
        """The table's name, if this database has it. That includes the table of a model that is not managed."""
        app, name, relation = self._parts(app_label)
        model = state.apps.get_model(app, name)
        if model._meta.swapped:
            raise LookupError(f"The model {self.model} is swapped out; track {model._meta.swapped} instead.")
        if relation:
            model = model._meta.get_field(relation).remote_field.through
        connection = schema_editor.connection
        is_here = connection.vendor == "postgresql" and router.allow_migrate_model(connection.alias, model)
        return model._meta.db_table if is_here else None


class TrackTable(_TableOperation):
    """Start to track a model's table, or save what has changed with its columns. The reverse goes back to before."""

    def __init__(
        self,
        model: str,
        resource_name: str | None = None,
        excluded: Iterable[str] | None = None,
        renamed: Mapping[str, str] | None = None,
        history: str | None = None,
        masked: Iterable[str] | None = None,
        ignored: Iterable[str] | None = None,
        unmasked: Iterable[str] | None = None,
        later: bool = False,
    ) -> None:
        # No argument is keyword-only, because squashmigrations would leave such a one out without a word.
        super().__init__(model)
        self.resource_name, self.renamed, self.history, self.later = resource_name, renamed, history, later
        given = {"excluded": excluded, "masked": masked, "ignored": ignored}
        self.lists = {name: listed(columns) for name, columns in given.items() if columns is not None}
        self.unmasked = None if unmasked is None else listed(unmasked)

    def describe(self) -> str:
        return f"Track the table of {self.model}"

    def state_forwards(self, app_label: str, state: Any) -> None:
        earlier = self._tracking(app_label, state)
        name = self.resource_name or earlier.resource_name
        self._remember(app_label, state, _Tracking(True, name, {**earlier.lists, **self.lists}))

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if table := self._table(app_label, schema_editor, to_state):
            name, lists = schema_editor.quote_name(table), {**self.lists, "unmasked": self.unmasked}
            statement = migration_sql.track(name, self.resource_name, self.renamed, self.history, self.later, **lists)
            schema_editor.execute(statement, None)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if not (table := self._table(app_label, schema_editor, from_state)):
            return
        if not (earlier := self._tracking(app_label, to_state)).is_tracked:
            schema_editor.execute(migration_sql.untrack(schema_editor.quote_name(table)), None)
            return
        # The rest of the reverse may write rows, so the earlier secrets come back now, and this one's go at the end.
        lists = {name: earlier.lists.get(name, []) for name in self.lists}
        both = {name: columns + self.lists[name] for name, columns in lists.items()}
        schema_editor.execute(_tracking_again(schema_editor, table, both, later=True), None)
        schema_editor.deferred_sql.append(_tracking_again(schema_editor, table, lists, later=self.later))


def _tracking_again(schema_editor: Any, table: str, lists: Mapping[str, list[str]], later: bool) -> Any:
    """When it runs, the table may have another name or no triggers, and a listed name may be no column's."""
    arguments, taken = "", []
    for name in filter(lists.__contains__, ("excluded", "masked", "ignored")):
        names = sql.quote([column for column in lists[name] if column not in taken]).replace("%", "%%")
        arguments += f""", {name} => ARRAY(SELECT DISTINCT column_name FROM everwas.list_columns(%(table)s)
                                           WHERE former_names || column_name && {names}::text[])"""
        taken += lists[name]
    return Statement(
        f"""SELECT everwas.track_table(%(table)s, later => {later}{arguments})
            FROM everwas.list_tables() t WHERE t.tracked::regclass = %(table)s::regclass""",
        table=Table(table, lambda name: sql.quote(schema_editor.quote_name(name))),
    )


class UntrackTable(_TableOperation):
    """Stop tracking a model's table, and keep its history. The reverse tracks it again."""

    def describe(self) -> str:
        return f"Stop tracking the table of {self.model}"

    def state_forwards(self, app_label: str, state: Any) -> None:
        self._remember(app_label, state, replace(self._tracking(app_label, state), is_tracked=False))

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if table := self._table(app_label, schema_editor, to_state):
            schema_editor.execute(migration_sql.untrack(schema_editor.quote_name(table)), None)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if table := self._table(app_label, schema_editor, from_state):
            earlier = self._tracking(app_label, to_state)
            statement = migration_sql.track(schema_editor.quote_name(table), earlier.resource_name, later=True)
            schema_editor.execute(statement, None)
            schema_editor.execute(_tracking_again(schema_editor, table, earlier.lists, later=False), None)
