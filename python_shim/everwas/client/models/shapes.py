"""What a model makes of content that was saved under another Schema version than its own."""

import copy
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic
from uuid import UUID

from everwas.client.errors import Conflict, Invalid
from everwas.client.models.described import Described, M, Unreadable
from everwas.client.models.values import as_stored, differences, pointer, storable
from everwas.client.results import Content, Version

WithOrdinal = Callable[[Content, int], Any]
_JSON_TYPES = {"string": "string", "reference": "string", "integer": "number", "number": "number"}


def with_ordinal(upgrade: Callable[..., Any]) -> WithOrdinal:
    """A second parameter that has a default may mean something else, so it gets the ordinal only by that name."""
    try:
        signature = inspect.signature(upgrade)
    except TypeError:
        raise Invalid(f"upgrade must be a function, and is of the type {type(upgrade).__name__}.") from None
    except ValueError:
        return lambda content, ordinal: upgrade(content)
    if _takes(signature, "content", ordinal=1) and "ordinal" in signature.parameters:
        return lambda content, ordinal: upgrade(content, ordinal=ordinal)
    if _takes(signature, "content"):
        return lambda content, ordinal: upgrade(content)
    if _takes(signature, "content", 1):
        return upgrade
    raise Invalid("upgrade must take the earlier content, and may take its Schema version's ordinal too.")


def _takes(signature: inspect.Signature, *arguments: Any, **named: Any) -> bool:
    try:
        signature.bind(*arguments, **named)
    except TypeError:
        return False
    return True


class Shapes(Generic[M]):
    def __init__(self, described: Described[M], chain: Sequence[Version], upgrade: WithOrdinal | None) -> None:
        """`chain` is the type's Schema versions up to the model's own. Any other is a later one."""
        *earlier, own = chain
        self.described, self._upgrade = described, upgrade
        self.has_upgrade = upgrade is not None
        self.resource_name: str = own.content["resourceName"]
        self.schema_version_id, self._fields = own.version_id, own.content["fields"]
        self._earlier = {each.version_id: each.content["fields"] for each in earlier}
        self.migrated_keys: set[str] = set()
        self._ordinals: dict[UUID | None, int] = {each.version_id: n for n, each in enumerate(earlier, start=1)}

    def upgraded(self, version: Version) -> tuple[dict[str, Any] | None, Invalid | None]:
        """That argument of `revert_entity` for a version of an earlier shape, and why it would not read back."""
        if version.schema_version_id not in self._ordinals:
            return None, None
        # `upgrade` may change the dict that it is given.
        stored = copy.deepcopy(version.content)
        content, refusal = self.described.content_of(self.instance_of(version))
        return {"stored": stored, "content": content, "schemaVersionId": self.schema_version_id}, refusal

    def without_key(self, name: str) -> set[UUID | None]:
        """The earlier Schema versions whose records get this field, or its type, only from `upgrade`."""
        own = _kind(self._fields.get(name))
        return {each for each, fields in self._earlier.items() if self.has_upgrade and _kind(fields.get(name)) != own}

    def lacking(self, name: str) -> str | None:
        """A jsonpath that passes over the contents that already have this field in its type."""
        kind = _JSON_TYPES.get(self._fields.get(name, {}).get("type"))
        return kind and f'!exists($.{json.dumps(name)} ? (@.type() == "{kind}"))'

    def instance_of(self, version: Version) -> M:
        try:
            return self.described.instance_of(self._content_of(version))
        except Unreadable as error:
            raise self._conflict(version, error) from error.__cause__

    def migrated(self, version: Version) -> dict[str, Any]:
        """An item for `try_migration` and `migrate_entities`: the content as the model reads it, or why it cannot."""
        try:
            return {"versionId": version.version_id, "content": self._converted(version)}
        except Unreadable as error:
            return {"versionId": version.version_id, "error": _sendable(error)}

    def only_adds_to(self, earlier: Version) -> bool:
        """Whether all content that fits an earlier Schema version is sure to fit this one."""
        fields = earlier.content["fields"]
        return all(self._fields.get(name) == field for name, field in fields.items()) and not any(
            field["required"] for name, field in self._fields.items() if name not in fields
        )

    def _converted(self, version: Version) -> Any:
        given = self._content_of(version)
        dumped, refusal = self.described.content_of(self.described.instance_of(given))
        content = as_stored(dumped)
        # A read passes over a member that the model lacks. Saving that would lose it, perhaps by a misspelling.
        if lost := next((place for place, _, got in differences(given, content) if got is ...), None):
            raise Unreadable(lost, "the model has no such field, so upgrade must rename or remove it")
        if refusal:
            raise Unreadable((), refusal.detail.rstrip("."))
        return content

    def _content_of(self, version: Version) -> Any:
        if version.schema_version_id == self.schema_version_id:
            return version.content
        if (ordinal := self._ordinals.get(version.schema_version_id)) is None:
            # The store keeps a later Schema version's fields, so the model need not take them.
            return {name: value for name, value in version.content.items() if name in self._fields}
        if self._upgrade is None:
            return version.content
        try:
            upgraded = self._upgrade(version.content, ordinal)
        except Exception as error:
            raise Unreadable((), f"upgrade raised {type(error).__name__}: {str(error).rstrip('.')}") from error
        if not isinstance(upgraded, Mapping | self.described.model):
            raise Unreadable((), f"upgrade returned {type(upgraded).__name__}, and must return the content")
        try:
            return as_stored(storable(upgraded))
        except (Invalid, ValueError, RecursionError) as error:
            cause = str(getattr(error, "detail", error)).rstrip(".")
            raise Unreadable((), f"upgrade returned what cannot be stored ({cause})") from error

    def _conflict(self, version: Version, error: Unreadable) -> Conflict:
        path = pointer(error.place)
        return Conflict(
            f"{self.described.model.__name__} cannot read {path or 'the content'} of the entity "
            f"{version.entity_id}: {error.cause}. {self._remedy(version)}",
            path=f"/content{path}",
            entity_id=version.entity_id,
        )

    def _remedy(self, version: Version) -> str:
        ordinal = self._ordinals.get(version.schema_version_id)
        if ordinal and self._upgrade:
            return f"It was saved under Schema version {ordinal}; make upgrade convert that."
        if ordinal:
            return f"It was saved under Schema version {ordinal}; give the model an upgrade function that converts it."
        if version.schema_version_id != self.schema_version_id:
            return "It was saved under a later Schema version; read it with a program that has the later model."
        return "Correct the entity with update_entity, or change the model so that it takes this content."


def _kind(field: Mapping[str, Any] | None) -> Any:
    return field and (field["type"], {name: _kind(inner) for name, inner in field.get("fields", {}).items()})


def _sendable(error: Unreadable) -> str:
    """An exception's text can be of any length, and hold what PostgreSQL cannot store."""
    text = f"at {pointer(error.place)}, {error.cause}" if error.place else error.cause
    return text[:500].encode(errors="backslashreplace").decode().replace("\0", r"\0") + "."
