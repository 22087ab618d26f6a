# Generated from ../asynchronous by `make generate`; do not edit.
"""Indexes, and finding and saving entities by their keys."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from everwas.client.calls import Id, if_given, json_text, listed, many, void
from everwas.client.results import Index, PutVersion, Version
from everwas.client.submission import json_items
from everwas.client.synchronous.runner import Runner


class Keys(Runner):
    def define_index(self, resource_name: str, paths: Sequence[str], is_unique: bool = False) -> None:
        """Index the type's current versions by up to four fields. A repeat changes nothing."""
        self._write(void("define_index", resource_name=resource_name, paths=listed(paths), is_unique=is_unique))

    def drop_index(self, resource_name: str, paths: Sequence[str]) -> None:
        """Drop the type's index on these paths."""
        self._write(void("drop_index", resource_name=resource_name, paths=listed(paths)))

    def list_indexes(self, resource_name: str | None = None) -> list[Index]:
        """The indexes of one type, or of all."""
        return self._run(many("list_indexes", Index, resource_name=resource_name))

    def find_entity(self, resource_name: str, key: Mapping[str, Any]) -> Version | None:
        """The one current version whose fields have these values, if there is one."""
        found = self._run(many("find_entity", Version, resource_name=resource_name, key=json_text(key)))
        return found[0] if found else None

    def put_entities(
        self,
        resource_name: str,
        key: Sequence[str],
        contents: Iterable[Mapping[str, Any]],
        *,
        schema_version_id: Id | None = None,
        keep_newer: bool = False,
        update_outdated: bool = False,
    ) -> list[PutVersion]:
        """For each content: make the entity that has its unique key, save its next version, or leave an equal one."""
        call = many(
            "put_entities",
            PutVersion,
            resource_name=resource_name,
            key=listed(key),
            contents=json_items(contents),
            schema_version_id=schema_version_id,
            **if_given(keep_newer=keep_newer, update_outdated=update_outdated),
        )
        return self._write(call)
