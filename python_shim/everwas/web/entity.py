"""The view of one entity: what it says, its history, and its references in both directions."""

from collections.abc import Callable
from datetime import datetime
from uuid import UUID

from starlette.responses import Response

from everwas import Invalid, Page
from everwas.client.exact_json import json_text
from everwas.ui.lookups import find_version, is_archived, is_row_id, redactions_of
from everwas.web import times
from everwas.web.catalog import Catalog
from everwas.web.site import Visit
from everwas.web.tables import row_page

_PAGE_SIZE = 25


def _referrers(visit: Visit, entity_id: UUID, at: datetime | None) -> Page[tuple[UUID, list[str]]]:
    """The versions that referred to the entity at that time, or do now, each with the paths of its references."""
    store, after = visit.store, visit.asked("after")
    if at is None:
        now = store.list_referrers(entity_id, page_size=_PAGE_SIZE, after=after).page()
        return Page([(each.version_id, [ref.path for ref in each.refs]) for each in now.rows], now.next)
    then = store.list_entities(referring_to=entity_id, as_of=at, page_size=_PAGE_SIZE, after=after).page()
    references = {each.version_id: store.list_references(each.version_id) for each in then.rows}
    rows = [(by, [each.path for each in own if each.target_entity_id == entity_id]) for by, own in references.items()]
    return Page(rows, then.next)


def entity(visit: Visit, any_id: UUID) -> Response:
    """By a version's id, it is shown as that version has it."""
    if is_row_id(any_id):
        return row_page.by_id(visit, any_id)
    catalog, store = Catalog(visit), visit.store
    entity_id = store.entity_id_of(any_id)
    history = store.history(entity_id)[::-1]
    if history[0].version_id is None:
        referrers = _referrers(visit, entity_id, None)
        return catalog.page("deleted.html", entity_id=entity_id, deletion=history[0], referrers=referrers)
    at = mistake = None
    try:
        at = times.typed_moment(visit.clock, typed) if (typed := visit.asked("at")) else None
    except Invalid as error:
        mistake = error.detail
    if at and at < history[-1].recorded_at:
        at, mistake = (
            None,
            f"This record was first saved later, at {times.shown(visit.clock, history[-1].recorded_at)}.",
        )
    version = store.get_entity(entity_id, as_of=at, include_archived=True) if at else find_version(store, any_id)
    is_current = version.version_id == history[0].version_id
    at = at or (None if is_current else version.recorded_at)
    skipped = max(int(visit.asked("skip") or 0), 0)
    return catalog.page(
        "entity.html",
        400 if mistake else 200,
        version=version,
        at=at,
        mistake=mistake,
        is_current=is_current,
        history=history[skipped : skipped + _PAGE_SIZE],
        saved_at=times.shown_apart(visit.clock, (entry.recorded_at for entry in history)),
        newer=max(skipped - _PAGE_SIZE, 0) if skipped else None,
        older=skipped + _PAGE_SIZE if len(history) > skipped + _PAGE_SIZE else None,
        is_archived=is_archived(store, version),
        redactions=redactions_of(store, entity_id),
        references=store.list_references(version.version_id),
        referrers=_referrers(visit, entity_id, at),
    )


def content(visit: Visit, any_id: UUID) -> Response:
    """Whole, which the page is not."""
    return Response(json_text(find_version(visit.store, any_id).content), media_type="application/json")


VIEWS: dict[str, Callable[..., Response]] = {"/entities/{any_id:uuid}": entity, "/entities/{any_id:uuid}/json": content}
