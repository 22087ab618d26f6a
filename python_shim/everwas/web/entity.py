"""The view of one entity: what it says, its history, and its references in both directions."""

from collections.abc import Callable
from uuid import UUID

from starlette.responses import Response

from everwas.ui.lookups import find_version, is_archived, redactions_of
from everwas.web.records import type_namer
from everwas.web.site import Visit

_PAGE_SIZE = 25


def entity(visit: Visit, any_id: UUID) -> Response:
    """By a version's id, it is shown as that version has it."""
    entity_id = visit.store.entity_id_of(any_id)
    history = visit.store.history(entity_id)[::-1]
    if history[0].version_id is None:
        return visit.page("deleted.html", entity_id=entity_id, deletion=history[0])
    at = visit.clock.optional_moment(visit.asked("at"))
    version = (
        visit.store.get_entity(entity_id, as_of=at, include_archived=True) if at else find_version(visit.store, any_id)
    )
    references = visit.store.list_references(version.version_id)
    skipped = max(int(visit.asked("skip") or 0), 0)
    return visit.page(
        "entity.html",
        version=version,
        is_current=version.version_id == history[0].version_id,
        history=history[skipped : skipped + _PAGE_SIZE],
        older=skipped + _PAGE_SIZE if len(history) > skipped + _PAGE_SIZE else None,
        is_archived=is_archived(visit.store, version),
        redactions=redactions_of(visit.store, entity_id),
        references=references,
        archived_targets=visit.store.archived_among(filter(None, (each.current_version_id for each in references))),
        referrers=visit.store.list_referrers(entity_id, page_size=_PAGE_SIZE, after=visit.asked("after")).page(),
        type_name=type_namer(visit),
    )


VIEWS: dict[str, Callable[..., Response]] = {"/entities/{any_id:uuid}": entity}
