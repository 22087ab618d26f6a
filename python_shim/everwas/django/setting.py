"""Reading the EVERWAS setting: which tables it tracks, and which list each of their columns is in."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import connections, router

# If a field is in several, the last of them counts.
LISTS = ("ignored", "unmasked", "masked", "excluded")
SECRETS = ("masked", "excluded")


@dataclass
class Setting:
    models: dict[Any, dict[str, str]] = field(default_factory=dict)
    """For the model of each table, the list that each named column is in."""
    faults: list[str] = field(default_factory=list)

    def tables_on(self, alias: str) -> dict[str, dict[str, str]]:
        """The same by the names that SQL spells, for the tables that belong in this database."""
        connection = connections[alias]
        tables: dict[str, dict[str, str]] = {}
        for model, lists in self.models.items() if connection.vendor == "postgresql" else ():
            if router.allow_migrate_model(alias, model._meta.auto_created or model):
                tables.setdefault(connection.ops.quote_name(model._meta.db_table), {}).update(lists)
        return tables


def read_setting() -> Setting:
    given = getattr(settings, "EVERWAS", {})
    if not (isinstance(given, dict) and given.keys() <= {"track", *LISTS} and all(map(_is_list, given.values()))):
        return Setting(faults=[f"EVERWAS must be a dict that has lists of names under track, {', '.join(LISTS)}."])
    setting, named = Setting(), []
    for name in given.get("track", []):
        if not (found := _models_named(name)):
            setting.faults.append(f"EVERWAS['track'] has {name!r}, which is no installed app with models, or model.")
        named += found
    setting.models = {each: {} for model in named for each in _with_relatives(model)}
    fields = [
        (model, each) for model in dict.fromkeys([*named, *setting.models]) for each in model._meta.concrete_fields
    ]
    for model, each in fields:
        if each.name == "password" and hasattr(model, "USERNAME_FIELD"):
            setting.models[each.model][each.column] = "masked"
    for list_name in LISTS:
        for pattern in given.get(list_name, []):
            matching = [each for model, each in fields if _matches(pattern, model, each)]
            if not matching:
                setting.faults.append(
                    f"EVERWAS[{list_name!r}] has {pattern!r}, which is no field of a tracked model, apart from its key."
                )
            for each in matching:
                lists = setting.models[each.model]
                if not (list_name == "ignored" and each.column in lists):
                    lists[each.column] = list_name
    return setting


def _is_list(names: Any) -> bool:
    return isinstance(names, list | tuple | set) and all(isinstance(name, str) for name in names)


def _models_named(name: str) -> list[Any]:
    """A model that is not managed may be a view, so only its own name tracks it."""
    metas = [model._meta for model in apps.get_models()]
    of_app = [meta for meta in metas if name in (meta.app_label, meta.app_config.name) and not meta.proxy]
    return [meta.model for meta in metas if name.lower() == meta.label_lower or (meta in of_app and meta.managed)]


def with_parents(model: Any) -> list[Any]:
    """The models whose tables hold an instance, its own first."""
    concrete = model._meta.concrete_model
    return [concrete, *(parent for parent in concrete._meta.get_parent_list() if not parent._meta.proxy)]


def _with_relatives(model: Any) -> Iterator[Any]:
    yield from with_parents(model)
    for relation in model._meta.many_to_many:
        # Some fields, such as those for tags, only look like Django's own.
        if through := getattr(relation.remote_field, "through", None):
            yield from with_parents(through)


def _matches(pattern: str, model: Any, each: Any) -> bool:
    names = (f"{model._meta.label}.{name}".lower() for name in (each.name, each.attname))
    return any(fnmatchcase(name, pattern.lower()) for name in names) and each not in key_fields(each.model)


def key_fields(model: Any) -> list[Any]:
    # Keys of several fields came with Django 5.2.
    return list(getattr(model._meta, "pk_fields", [model._meta.pk]))
