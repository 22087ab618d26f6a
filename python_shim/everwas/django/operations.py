"""Operations for a project's migrations. Like Django's own for PostgreSQL, they skip every other database."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.db import router
from django.db.backends.ddl_references import Statement, Table
from django.db.migrations.operations.base import Operation
from psycopg import sql

from everwas.client import migration_sql
from everwas.client.calls import json_text, listed
from everwas.embedded.install import migrate_in_transaction

# A model's state remembers its tracking in this option. Django ignores those that begin with an underscore.
_OPTION = "_everwas_tracking"


class InstallStore(Operation):  # type: ignore[misc]
    """Install or upgrade the store, and give it the parallel writers that tracking needs."""

    atomic = True

    def describe(self) -> str:
        return "Install the Everwas store"

    def state_forwards(self, app_label: str, state: Any) -> None:
        pass

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        connection = schema_editor.connection
        if connection.vendor != "postgresql" or not router.allow_migrate(connection.alias, app_label):
            return

        def execute(statement: str) -> Sequence[Any]:
            with connection.cursor() as cursor:
                cursor.execute(statement)
                return list(cursor) if cursor.description else []

        if schema_editor.collect_sql:
            schema_editor.collected_sql.append(migration_sql.INSTALL_BY_HAND)
        else:
            migrate_in_transaction(execute)
        schema_editor.execute(migration_sql.PARALLEL_WRITERS, None)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        """The store stays, because its history cannot be made again."""


@dataclass(frozen=True)
class _Tracking:
    """What the migrations so far have said about a table. A reverse goes back to it."""

    is_tracked: bool = False
    resource_name: str | None = None
    excluded: tuple[str, ...] = ()
    """These outlive the tracking, as they do in the store. Some may be no column."""


class _TableOperation(Operation):  # type: ignore[misc]
    def __init__(self, model: str) -> None:
        """`model` is "Policy" in the migration's own app, "auth.User" in another, or "auth.User.groups"."""
        self.model = model

    def _parts(self, app_label: str) -> tuple[str, str, str]:
        """The app, the model, and its many-to-many field if the table is that field's."""
        app, _, rest = (self.model if "." in self.model else f"{app_label}.{self.model}").partition(".")
        name, _, field = rest.partition(".")
        return app, name.lower(), field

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
        app, name, field = self._parts(app_label)
        model = state.apps.get_model(app, name)
        if model._meta.swapped:
            raise LookupError(f"The model {self.model} is swapped out; track {model._meta.swapped} instead.")
        if field:
            model = model._meta.get_field(field).remote_field.through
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
    ) -> None:
        # No argument is keyword-only, because squashmigrations would leave such a one out without a word.
        super().__init__(model)
        self.resource_name, self.renamed, self.history = resource_name, renamed or {}, history
        self.excluded = None if excluded is None else listed(excluded)

    def describe(self) -> str:
        return f"Track the table of {self.model}"

    def state_forwards(self, app_label: str, state: Any) -> None:
        earlier = self._tracking(app_label, state)
        kept = [self.renamed.get(name, name) for name in earlier.excluded]
        # A new column may have taken the name of a secret.
        kept += [name for name in earlier.excluded if name in self.renamed and name not in self.renamed.values()]
        excluded = tuple(kept if self.excluded is None else self.excluded)
        self._remember(app_label, state, _Tracking(True, self.resource_name or earlier.resource_name, excluded))

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if table := self._table(app_label, schema_editor, to_state):
            arguments = self.resource_name, self.excluded, self.renamed, self.history
            schema_editor.execute(migration_sql.track(schema_editor.quote_name(table), *arguments), None)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if not (table := self._table(app_label, schema_editor, from_state)):
            return
        if (earlier := self._tracking(app_label, to_state)).is_tracked:
            if earlier.excluded and schema_editor.connection.in_atomic_block:
                schema_editor.execute(_pausing(schema_editor.quote_name(table)), None)
            # The columns change back only after this operation, so it waits for the end of its migration.
            schema_editor.deferred_sql.append(self._going_back(schema_editor, table, earlier))
        else:
            schema_editor.execute(migration_sql.untrack(schema_editor.quote_name(table)), None)

    def _going_back(self, schema_editor: Any, table: str, earlier: _Tracking) -> Any:
        """By then the table may have another name or no triggers, and an excluded column may not exist."""
        return Statement(
            """SELECT everwas.track_table(%(table)s, renamed => %(renamed)s, excluded => CASE WHEN %(excludes)s THEN
                   ARRAY(SELECT attname::text FROM pg_attribute
                         WHERE attrelid = %(table)s::regclass AND attname = ANY (%(excluded)s)) END)
               FROM everwas.list_tables() t WHERE t.tracked::regclass = %(table)s::regclass""",
            table=Table(table, lambda name: sql.quote(schema_editor.quote_name(name))),
            renamed=sql.quote(json_text({new: old for old, new in self.renamed.items()} or None)),
            excludes=self.excluded is not None,
            excluded=sql.quote(list(earlier.excluded)),
        )


def _pausing(table: str) -> str:
    """Until the exclusions are back, a step that writes rows could save a secret. `track_table` ends the pause."""
    body = f"""DECLARE v_statement text; BEGIN
        FOR v_statement IN SELECT format('ALTER TABLE %s DISABLE TRIGGER %I', tgrelid::regclass, tgname) FROM pg_trigger
            WHERE tgrelid = {sql.quote(table)}::regclass AND tgfoid = 'everwas.track_rows'::regproc AND tgenabled = 'O'
        LOOP EXECUTE v_statement; END LOOP; END"""
    return f"DO {sql.quote(body)}"


class UntrackTable(_TableOperation):
    """Stop tracking a model's table, and keep its history. The reverse tracks it again."""

    def describe(self) -> str:
        return f"Stop tracking the table of {self.model}"

    def state_forwards(self, app_label: str, state: Any) -> None:
        self._remember(app_label, state, _Tracking(excluded=self._tracking(app_label, state).excluded))

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if table := self._table(app_label, schema_editor, to_state):
            schema_editor.execute(migration_sql.untrack(schema_editor.quote_name(table)), None)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if table := self._table(app_label, schema_editor, from_state):
            earlier = self._tracking(app_label, to_state)
            with schema_editor.connection.cursor() as cursor:
                columns = schema_editor.connection.introspection.get_table_description(cursor, table)
            excluded = [column.name for column in columns if column.name in earlier.excluded] or None
            statement = migration_sql.track(schema_editor.quote_name(table), earlier.resource_name, excluded)
            schema_editor.execute(statement, None)
