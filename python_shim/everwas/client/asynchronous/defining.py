"""Making a model: its type, its indexes, and a warning if it cannot read what is stored."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from everwas.client.asynchronous.model import AsyncModel, M
from everwas.client.calls import listed
from everwas.client.errors import Invalid
from everwas.client.results import Version

if TYPE_CHECKING:
    from everwas.client.asynchronous.store import AsyncStore
    from everwas.client.models.shapes import Shapes


async def async_define_model(
    store: "AsyncStore",
    resource_name: str,
    model: type[M],
    unique: Iterable[str | Sequence[str]],
    indexes: Iterable[str | Sequence[str]],
    upgrade: Callable[..., Any] | None,
) -> AsyncModel[M]:
    try:
        from everwas.client.models.described import Described
        from everwas.client.models.shapes import Shapes, with_ordinal
    except ModuleNotFoundError as error:
        raise Invalid("Models need Pydantic; install Everwas with its extra, [pydantic].") from error
    described, converting = Described(model), None if upgrade is None else with_ordinal(upgrade)
    fields = described.with_free_members(await store.fields_of(described.json_schema()))
    before = (await store.list_entities("entity_schema", containing={"resourceName": resource_name}).page()).rows
    own_id = await store.define_type(resource_name, fields, revert=False)
    chain = []
    async for version in store.list_versions(await store.entity_id_of(own_id)):
        chain.append(version)
        if version.version_id == own_id:
            break
    shapes = Shapes(described, chain, converting)

    keys = [listed(paths) for paths in listed(unique)]
    for paths in keys:
        await store.define_index(resource_name, paths, is_unique=True)
    for paths in map(listed, listed(indexes)):
        await store.define_index(resource_name, paths)

    is_new = before and any(earlier.version_id == before[0].version_id for earlier in chain[:-1])
    if is_new and upgrade is None and (misfit := await _first_misfit(store, shapes, before[0])):
        warnings.warn(
            f"Stored records of {resource_name} do not fit {model.__name__}. Give the model an upgrade function that "
            f"converts them. The first is {misfit}",
            stacklevel=3,
        )
    return AsyncModel(store, shapes, keys[0] if keys else [])


async def _first_misfit(store: "AsyncStore", shapes: "Shapes[Any]", earlier: Version) -> str | None:
    async for versions in store.list_entities(resource_name=shapes.resource_name, outdated=True)._pages():
        for version in versions:
            if error := shapes.migrated(version).get("error"):
                return f"the entity {version.entity_id}: {error}"
        # Then only a new field's default can be at fault, and the first records would have shown that.
        if shapes.only_adds_to(earlier):
            break
    return None
