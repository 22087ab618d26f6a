"""The setting has today's names. A migration that is yet to run may make and fill a secret under an earlier one."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django.db.migrations import RenameField, RenameModel

from everwas.django.setting import read_setting


def lists_under_earlier_names(plan: Sequence[Any], first_state: Any, connection: Any) -> dict[str, dict[str, str]]:
    """For each name that a table has on the way, the list that each name of its columns is in."""
    by_model, tables = {}, {}
    for model, lists in read_setting().models.items():
        by_model[model._meta.app_label, model._meta.model_name] = tables[model._meta.db_table] = dict(lists)
    for migration in reversed([migration for migration, is_backwards in plan if not is_backwards]):
        app = migration.app_label
        for operation in reversed(migration.operations):
            if isinstance(operation, RenameModel) and (app, operation.new_name_lower) in by_model:
                lists = by_model[app, operation.old_name_lower] = by_model.pop((app, operation.new_name_lower))
                tables.setdefault(f"{app}_{operation.old_name_lower}", lists)
            elif isinstance(operation, RenameField):
                lists = by_model.get((app, operation.model_name_lower), {})
                if operation.new_name in lists:
                    lists.setdefault(operation.old_name, lists[operation.new_name])
    for key, lists in by_model.items():
        with suppress(LookupError):
            tables.setdefault(first_state.get_model(*key)._meta.db_table, lists)
    return {connection.ops.quote_name(table): lists for table, lists in tables.items()}
