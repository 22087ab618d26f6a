"""A model's instances as content and back. What is read equals what was given, or the write is refused."""

from contextlib import suppress
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, SchemaValidator

from everwas.client.errors import Invalid
from everwas.client.models.bare import MadeUp, bare_validator, runs_own_code
from everwas.client.models.json_schema import free_members, json_schema_of
from everwas.client.models.values import Place, as_stored, differences, pointer, reference_at, storable, with_floats

M = TypeVar("M")

_BY_NAME: dict[str, Any] = {"strict": False, "by_alias": False, "by_name": True}


class Unreadable(Exception):
    def __init__(self, place: Place, cause: str) -> None:
        self.place, self.cause = place, cause


class Described(Generic[M]):
    storable, reference_at = staticmethod(storable), staticmethod(reference_at)

    def __init__(self, model: type[M]) -> None:
        self.model, self._adapter = model, TypeAdapter(model)

    def json_schema(self) -> dict[str, Any]:
        return json_schema_of(self._adapter)

    def with_free_members(self, fields: dict[str, Any]) -> dict[str, Any]:
        """A class inside `json` has no definition. Naming its members makes a change of them a new Schema version."""
        return fields | {
            name: fields[name] | {"description": f"Has the members {'; or '.join(map(', '.join, classes))}."}
            for name, classes in free_members(self._adapter).items()
            if classes
        }

    def content_of(self, instance: M, index: int | None = None) -> tuple[Any, Invalid | None]:
        """The content and, if it would not read back as this instance, the refusal."""
        dumped = self._dump(instance)
        try:
            content = storable(dumped)
            stored = as_stored(content)
        except (Invalid, ValueError, RecursionError) as error:
            raise _refusal(_unstorable(dumped), getattr(error, "detail", f"{error}."), index) from None
        try:
            read = self._read(stored)
        except (ValidationError, MadeUp) as error:
            place, cause = _fault(error)
            return content, _refusal(place, f"The model could not read it back: {cause}.", index)
        for place, given, got in differences(instance, read):
            if got is ... or not self._is_mere_coercion(instance, given, got):
                return content, _refusal(place, _loss(given, got), index)
        return content, None

    def instance_of(self, content: Any) -> M:
        try:
            return self._read(content)
        except (ValidationError, MadeUp) as error:
            raise Unreadable(*_fault(error)) from error

    def stored(self, instance: M) -> Any:
        """What the store would give back for it."""
        return as_stored(storable(self._dump(instance)))

    def _read(self, stored: Any) -> M:
        """The model's own validation is used if it leaves the stored values alone, since it may also set others."""
        checked: M | None = None
        members = None
        # A validator can raise anything.
        with suppress(Exception):
            checked = self._adapter.validate_python(with_floats(stored), **_BY_NAME)
            if not self._runs_own_code:
                return checked
            members = self.stored(checked)
        if checked is not None and members == stored:
            return checked
        try:
            bare: M = self._bare.validate_python(with_floats(stored), **_BY_NAME)
        except (ValidationError, MadeUp) as error:
            # A validator may know what to make of an earlier shape.
            is_made_up = isinstance(error, MadeUp) and str(error) not in getattr(checked, "model_fields_set", ())
            if checked is None or is_made_up:
                raise
            return checked
        if checked is None or members is None:
            return bare
        # Another caller may have spelt a value differently, such as a time.
        respelt = stored
        with suppress(PydanticSerializationError):
            respelt = self.stored(bare)
        is_kept = all(members[name] in (stored[name], respelt.get(name, ...)) for name in members if name in stored)
        return checked if is_kept else bare

    @cached_property
    def _runs_own_code(self) -> bool:
        return runs_own_code(self._adapter.core_schema)

    @cached_property
    def _bare(self) -> SchemaValidator:
        return bare_validator(self._adapter.core_schema)

    def _dump(self, instance: M) -> Any:
        # Whether it fits its type is for the store to say.
        return self._adapter.dump_python(instance, by_alias=False, round_trip=True, warnings=False)

    def _is_mere_coercion(self, instance: M, given: Any, got: Any) -> bool:
        """Nothing validates a dataclass when it is made, so it may hold a UUID as text, or a list as a tuple."""
        try:
            self._adapter.dump_python(instance, warnings="error")
        except PydanticSerializationError:
            return isinstance(given, dict) or bool(as_stored(storable(given)) == as_stored(storable(got)))
        return False


def _fault(error: ValidationError | MadeUp) -> tuple[Place, str]:
    if isinstance(error, MadeUp):
        return (str(error),), "it has no stored value, and its default_factory would give another on each read"
    first = error.errors()[0]
    return first["loc"], first["msg"].rstrip(".")


def _loss(given: Any, got: Any) -> str:
    if got is ...:
        return "The model has no place for it."
    if type(given) is not type(got):
        return f"It is of the type {type(given).__name__}, and would be read back as {type(got).__name__}."
    return "It would be read back with another value, as when a field is excluded or its serializer changes it."


def _unstorable(dumped: Any) -> Place:
    for name, member in dumped.items() if isinstance(dumped, dict) else ():
        try:
            as_stored(storable(member))
        except (Invalid, ValueError, RecursionError):
            return (name,)
    return ()


def _refusal(place: Place, cause: str, index: int | None) -> Invalid:
    path = pointer(place)
    return Invalid(f"{path or 'The content'} cannot be saved. {cause}", path=f"/content{path}", index=index)
