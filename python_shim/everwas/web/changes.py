"""The view of the latest changes: which record, who and why, and what differs."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from everwas import AuditEntry, Page
from everwas.web.catalog import Catalog
from everwas.web.site import Visit

_PAGE_SIZE = 50


def changes(visit: Visit) -> Response:
    catalog, of_type = Catalog(visit), visit.asked("type")

    def log(after: str | int, descending: bool) -> Page[AuditEntry]:
        return visit.store.audit_log(after, page_size=_PAGE_SIZE, descending=descending, resource_name=of_type).page()

    def differences(entry: AuditEntry) -> list[dict[str, Any]]:
        """In the form that `history` has."""
        if entry.kind != "saved" or not (entry.version_id and entry.previous_version_id):
            return []
        return [
            {"path": each.path}
            | ({} if each.is_added else {"before": each.before})
            | ({} if each.is_removed else {"after": each.after})
            for each in visit.store.diff(entry.previous_version_id, entry.version_id)
        ]

    after = visit.asked("after")
    page = log(after or 0, descending=True)
    newer = log(page.rows[0].seq, descending=False).rows if after and page.rows else []
    catalog.look_up(entry.version_id or entry.entity_id for entry in page.rows)
    return catalog.page(
        "changes.html",
        page=page,
        differences_of=differences,
        newer=visit.link(after=newer[-1].seq + 1 if len(newer) == _PAGE_SIZE else None) if after else None,
    )


VIEWS: dict[str, Callable[..., Response]] = {"/changes": changes}
