"""Which changes a member of staff may see and make, by the rules of the admin's own classes."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

from django.apps import apps
from django.contrib.admin.options import InlineModelAdmin, ModelAdmin
from django.contrib.admin.utils import flatten_fieldsets
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db import connections

from everwas.client.errors import Gone
from everwas.client.past import as_of
from everwas.client.results import TableChange
from everwas.django.history import by_fields, changes, table_of
from everwas.django.setting import key_fields, with_parents
from everwas.django.tracking import states_of

_VERBS = {"insert": "add", "update": "change", "delete": "delete"}


@dataclass
class Seen:
    """A change, by its fields' names, with the record that it is part of and the admin that answers for that."""

    change: TableChange
    model: Any
    record: Any
    admin: Any
    fields: set[str]
    relation: Any = None
    """If the row only links the record to another, this is the record's many-to-many field."""


class Access:
    def __init__(self, admin: Any, request: Any, alias: str) -> None:
        self._admin, self._request, self.alias = admin, request, alias
        self._records: dict[tuple[Any, Any], Any] = {}
        self._fields: dict[tuple[Any, Any], set[str]] = {}

    @cached_property
    def models(self) -> dict[str | None, Any]:
        """By the names that the store gives their tables."""
        own = [model for model in apps.get_models(include_auto_created=True) if not model._meta.proxy]
        spelt = {table_of(model, self.alias): model for model in sorted(own, key=lambda each: each._meta.managed)}
        return {state.full_name: spelt[name] for name, state in states_of(connections[self.alias], spelt).items()}

    @cached_property
    def _admins(self) -> dict[Any, list[Any]]:
        """For each table's model, the admins and inlines that show its rows, and this one first."""
        site, found = self._admin.admin_site, defaultdict(list)
        admins = [self._admin, *map(site.get_model_admin, filter(site.is_registered, apps.get_models()))]
        admins += [inline(each.model, site) for each in admins[1:] for inline in each.inlines]
        for admin in dict.fromkeys(admins):
            for table in with_parents(admin.model):
                found[table].append(admin)
        return found

    def _admins_of(self, model: Any) -> list[Any]:
        # A model that no admin shows has its plain permissions.
        if not self._admins[model]:
            self._admins[model].append(ModelAdmin(model, self._admin.admin_site))
        return self._admins[model]

    def seen(self, change: TableChange) -> Seen | None:
        """None if the user may not view it."""
        if not (model := self.models.get(change.table_name)) or not change.key:
            return None
        change = by_fields(change, model)
        key: Any = tuple((change.key or {}).get(each.name) for each in key_fields(model))
        owner, relation, key = model._meta.auto_created or model, None, key if len(key) > 1 else key[0]
        if owner is not model:
            relation = next(each for each in owner._meta.many_to_many if each.remote_field.through is model)
            key = (change.after or change.before or {}).get(relation.m2m_field_name())
        for admin in self._admins_of(owner):
            if (record := self._record(admin, key)) and self._may(admin, "view", record):
                fields = self.shown_fields(admin, record)
                if relation is None or relation.name in fields or self._request.user.is_superuser:
                    return Seen(change, model, record, admin, fields, relation)
        return None

    def seen_in(self, change: TableChange, record: Any) -> Seen:
        """A change that `changes` has given for a record of this admin's."""
        model = self.models.get(change.table_name, self._admin.model)
        return Seen(change, model, record, self._admin, self.shown_fields(self._admin, record))

    def _record(self, admin: Any, key: Any) -> Any:
        """The record if the admin's queryset has it: today's, or for a deleted one as it was last."""
        if (admin, key) not in self._records:
            self._records[admin, key] = self._find(admin, key)
        return self._records[admin, key]

    def _find(self, admin: Any, key: Any) -> Any:
        try:
            records = admin.get_queryset(self._request).using(self.alias).filter(pk=key)
        except (ValidationError, ValueError, TypeError):
            return None
        if (record := records.first()) or admin.model._base_manager.using(self.alias).filter(pk=key).exists():
            return record
        deletions = changes(admin.model, using=self.alias, key=key, operation="delete", descending=True, page_size=1)
        if key is not None and (last := next(deletions, None)):
            with suppress(Gone), as_of(last.recorded_at - timedelta(microseconds=1)):
                return records.first()
        return None

    def may_view(self, model: Any, key: Any) -> bool:
        """Whether the user may view a record that another refers to."""
        admins = [admin for admin in self._admins_of(model._meta.concrete_model) if self._may(admin, "view", None)]
        return any(admin.get_queryset(self._request).using(self.alias).filter(pk=key).exists() for admin in admins)

    def may_take_back(self, seen: Seen) -> bool:
        """A first answer, so that nothing is even tried for a user who may only view."""
        return any(self._may(seen.admin, verb, seen.record) for verb in _VERBS.values())

    def may_make(self, seen: Seen) -> bool:
        """Whether the user could have made this change through the admin's forms."""
        change, admin = seen.change, seen.admin
        verb = "change" if seen.relation else _VERBS.get(change.operation, "change")
        if not self._may(admin, verb, seen.record):
            return False
        if verb != "change" or self._request.user.is_superuser:
            return True
        editable = {each.name for each in seen.model._meta.concrete_fields if each.editable}
        written = {seen.relation.name} if seen.relation else editable.intersection(change.after or ())
        return written <= seen.fields - set(admin.get_readonly_fields(self._request, _argument(admin, seen.record)))

    def _may(self, admin: Any, verb: str, record: Any) -> bool:
        if verb == "add":
            return bool(admin.has_add_permission(self._request, *([None] if _is_inline(admin) else [])))
        ask = getattr(admin, f"has_{'view_or_change' if verb == 'view' else verb}_permission")
        # The rule may follow a deleted record's reference to another that is gone.
        with suppress(ObjectDoesNotExist):
            return bool(ask(self._request, _argument(admin, record)))
        return False

    def shown_fields(self, admin: Any, record: Any) -> set[str]:
        if (admin, record.pk) not in self._fields:
            names = flatten_fieldsets(admin.get_fieldsets(self._request, _argument(admin, record)))
            self._fields[admin, record.pk] = {*names, *(each.name for each in key_fields(admin.model))}
        return self._fields[admin, record.pk]


def _is_inline(admin: Any) -> bool:
    return isinstance(admin, InlineModelAdmin)


def _argument(admin: Any, record: Any) -> Any:
    """An inline's methods take the parent's record."""
    if record is None or not _is_inline(admin):
        return record
    for each in record._meta.concrete_fields:
        leads_there = each.is_relation and issubclass(admin.parent_model, each.related_model)
        if leads_there and admin.fk_name in (None, each.name):
            with suppress(ObjectDoesNotExist):
                return getattr(record, each.name)
    return None
