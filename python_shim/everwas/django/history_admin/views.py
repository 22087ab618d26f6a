"""The admin's pages: a record's history, the record as it was, a request's changes, and the deleted records."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import groupby, islice
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from django.contrib import messages
from django.contrib.admin.utils import quote, unquote
from django.core.exceptions import PermissionDenied
from django.db import router
from django.http import Http404, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import path, reverse

from everwas.client.errors import Error, Invalid
from everwas.client.results import TableChange
from everwas.client.store_format import NeedsMigration
from everwas.django.connections import store_on
from everwas.django.history import changes, table_of
from everwas.django.history_admin.access import Access
from everwas.django.history_admin.rehearsing import MOST_CHANGES, NOT_ALLOWED, TOO_MANY, Outcome, attempt, fill_for
from everwas.django.history_admin.showing import as_it_was, name_of, shown
from everwas.django.setting import with_parents

PER_PAGE, OTHERS_SHOWN = 25, 5


class HistoryAdmin:
    """A mixin that comes before `ModelAdmin`, or before a class such as `UserAdmin`."""

    def get_urls(self: Any) -> list[Any]:
        def page(route: str, view: Any, name: str) -> Any:
            return path(route, self.admin_site.admin_view(view), name=_view_name(self, name))

        return [
            page("history/deleted/", self.deleted_view, "deleted"),
            page("history/request/", self.request_view, "request"),
            page("<path:object_id>/history/<uuid:version_id>/", self.version_view, "version"),
            *super().get_urls(),  # type: ignore[misc]
        ]

    def changelist_view(self: Any, request: Any, extra_context: Any = None) -> Any:
        response = super().changelist_view(request, extra_context)  # type: ignore[misc]
        # Ours extends whichever template the admin has chosen, and adds a link.
        if isinstance(response, TemplateResponse) and "cl" in (response.context_data or {}):
            theirs = response.resolve_template(response.template_name)
            response.context_data |= {"everwas_list": theirs, "everwas_deleted": _url(self, "deleted")}
            response.template_name = "everwas/change_list.html"
        return response

    def history_view(self: Any, request: Any, object_id: str, extra_context: Any = None) -> Any:
        access = _access(self, request)
        record = _record(self, request, object_id)
        listing = changes(record, using=access.alias, descending=True, to_at=_before(request), page_size=2 * PER_PAGE)
        try:
            groups, older = _page(listing)
        except (Invalid, NeedsMigration) as error:
            self.message_user(request, f"Add this model to the EVERWAS setting, and migrate. {error.detail}", "warning")
            return super().history_view(request, object_id, extra_context)  # type: ignore[misc]
        store, entries = store_on(access.alias), []
        for own in groups:
            together = store.table_changes(transaction_id=own[0].transaction_id, page_size=20)
            rows = {each.entity_id for each in own}
            # The rows that tracking found share a transaction, and nothing else.
            rest = islice((each for each in together if each.entity_id not in rows), OTHERS_SHOWN)
            others = [] if own[0].operation == "found" else filter(None, map(access.seen, rest))
            entry = _entry(self, own[0]) | {"others": [shown(each, access) for each in others]}
            entry["changes"] = [shown(access.seen_in(each, record), access) for each in own]
            if own[0].operation in ("insert", "update", "found"):
                entry["version_url"] = _url(self, "version", quote(record.pk), own[0].version_id)
            entries.append(entry)
        title = f"Change history: {name_of(record)}"
        return _render(self, request, "history", title, record, entries=entries, older=older, **extra_context or {})

    def version_view(self: Any, request: Any, object_id: str, version_id: UUID) -> Any:
        access = _access(self, request)
        record, store = _record(self, request, object_id), store_on(access.alias)
        listing = changes(record, using=access.alias, descending=True)
        if not (change := next((each for each in listing if each.version_id == version_id), None)):
            raise Http404("This record has no such version.")

        # The times of a page are exact, and `to_at` leaves its own out.
        until = change.recorded_at + timedelta(microseconds=1)
        latest: dict[str | None, TableChange] = {}
        for each in changes(record, using=access.alias, descending=True, to_at=until, page_size=PER_PAGE):
            if each.operation in ("insert", "update", "found"):
                latest.setdefault(each.table_name, each)
            if len(latest) == len(with_parents(self.model)):
                break

        def revert() -> list[UUID]:
            for each in latest.values():
                store.revert_entity(str(each.version_id))
            return []

        outcome = None
        if self.has_change_permission(request, record):
            outcome = attempt(self, request, access.alias, revert)
        if response := _after_post(self, request, outcome, _url(self, "history", quote(record.pk))):
            return response
        lines = as_it_was(access.seen_in(change, record), latest.values(), access)
        details = _entry(self, change) | {"lines": lines, "outcome": outcome}
        return _render(self, request, "version", f"{name_of(record)}, as it was", record, **details)

    def request_view(self: Any, request: Any) -> Any:
        access = _access(self, request)
        store, job = store_on(access.alias), _job(request)
        try:
            made = list(islice(store.table_changes(**job), MOST_CHANGES + 1))
        except Error as error:
            raise Http404(error.detail) from error
        if not (seen := list(filter(None, map(access.seen, made[:MOST_CHANGES])))):
            raise Http404("There are no such changes.")

        def undo() -> Iterator[UUID]:
            tables = {each.change.resource_name: each.model for each in seen if each.change.operation == "delete"}
            undone = store.undo(**job, fill=fill_for(tables, access.alias))
            # A request can also save entities of declared types, for which the admin has no permissions.
            beyond = {each.entity_id for each in undone} - {each.entity_id for each in made}
            if beyond and not request.user.is_superuser:
                raise Invalid(NOT_ALLOWED)
            return (each.entity_id for each in undone if each.outcome == "left")

        if len(made) > MOST_CHANGES:
            outcome = Outcome(refusal=TOO_MANY)
        elif not ((request.user.is_superuser or len(seen) == len(made)) and all(map(access.may_take_back, seen))):
            outcome = Outcome(refusal=NOT_ALLOWED)
        else:
            outcome = attempt(self, request, access.alias, undo)
        if response := _after_post(self, request, outcome, _url(self, "changelist")):
            return response
        left = dict.fromkeys(shown(each, access).title for each in seen if each.change.entity_id in outcome.left)
        details = {"changes": [shown(each, access) for each in seen], "outcome": outcome, "left": left}
        title = "Changes of one request" if "context_containing" in job else "Changes of one transaction"
        return _render(self, request, "request", title, **_entry(self, seen[0].change), **details)

    def deleted_view(self: Any, request: Any) -> Any:
        access = _access(self, request)
        table = table_of(self.model._meta.concrete_model, access.alias)
        filters: dict[str, Any] = {"operation": "delete", "descending": True, "page_size": PER_PAGE}
        try:
            page = store_on(access.alias).table_changes(table, after=request.GET.get("after"), **filters).page()
        except Invalid as error:
            raise Http404(error.detail) from error
        present = self.model._base_manager.using(access.alias)
        entries = [
            _entry(self, each.change, whole_request=False) | {"name": name_of(each.record)}
            for each in filter(None, map(access.seen, page.rows))
            if each.admin is self and not present.filter(pk=each.record.pk).exists()
        ]
        older = page.next and urlencode({"after": page.next})
        title = f"Deleted {self.opts.verbose_name_plural}"
        return _render(self, request, "deleted", title, entries=entries, older=older)


def _access(admin: Any, request: Any) -> Access:
    if not admin.has_view_or_change_permission(request):
        raise PermissionDenied
    # A preview writes, and an admin for another database says so in its queryset.
    own = admin.get_queryset(request).db
    is_routed = own == router.db_for_read(admin.model)
    return Access(admin, request, router.db_for_write(admin.model) if is_routed else own)


def _record(admin: Any, request: Any, object_id: str) -> Any:
    if (record := admin.get_object(request, unquote(object_id))) is None:
        raise Http404(f"There is no such {admin.opts.verbose_name}.")
    if not admin.has_view_or_change_permission(request, record):
        raise PermissionDenied
    return record


def _view_name(admin: Any, page: str) -> str:
    return f"{admin.opts.app_label}_{admin.opts.model_name}_{page}"


def _url(admin: Any, name: str, *arguments: Any) -> str:
    return str(reverse(f"admin:{_view_name(admin, name)}", args=arguments, current_app=admin.admin_site.name))


def _before(request: Any) -> datetime | None:
    with suppress(KeyError, ValueError):
        if (moment := datetime.fromisoformat(request.GET["before"])).tzinfo:
            return moment
    return None


def _page(listing: Iterable[TableChange]) -> tuple[list[list[TableChange]], str | None]:
    """The changes of the first transactions, and the query for the page after them."""
    groups: list[list[TableChange]] = []
    for _, together in groupby(listing, lambda change: change.transaction_id):
        own = list(together)
        # The next page begins before a time, so this one must have all that happened at that time.
        if len(groups) >= PER_PAGE and own[0].recorded_at < groups[-1][-1].recorded_at:
            return groups, urlencode({"before": groups[-1][-1].recorded_at.isoformat()})
        groups.append(own)
    return groups, None


def _entry(admin: Any, change: TableChange, whole_request: bool = True) -> dict[str, Any]:
    """Who made a change and when, and where its request is shown."""
    members = change.context or {}
    is_request = whole_request and isinstance(members.get("request"), str)
    job = {"request": members["request"]} if is_request else {"transaction": change.transaction_id}
    return {
        "when": change.recorded_at,
        "who": members.get("actor") or change.saved_by,
        "why": [(name, value) for name, value in members.items() if name not in ("actor", "request")],
        "job": next(iter(job)),
        "job_url": None if change.operation == "found" else f"{_url(admin, 'request')}?{urlencode(job)}",
    }


def _job(request: Any) -> dict[str, Any]:
    if "request" in request.GET:
        return {"context_containing": {"request": request.GET["request"]}}
    return {"transaction_id": request.GET.get("transaction", "")}


def _after_post(admin: Any, request: Any, outcome: Outcome | None, then: str) -> Any:
    if request.method != "POST":
        return None
    if outcome is None or outcome.refusal == NOT_ALLOWED:
        raise PermissionDenied
    if outcome.is_done:
        admin.message_user(request, "The changes were taken back.", messages.SUCCESS)
        return HttpResponseRedirect(then)
    text = "Nothing was changed, because the records are no longer as the preview showed them. Here is a new preview."
    admin.message_user(request, outcome.refusal or text, messages.ERROR)
    return None


def _render(admin: Any, request: Any, page: str, title: str, record: Any = None, /, **details: Any) -> Any:
    request.current_app = admin.admin_site.name
    shared = {"title": title, "opts": admin.opts, "object": record, "object_name": record and name_of(record)}
    return TemplateResponse(request, f"everwas/{page}.html", admin.admin_site.each_context(request) | shared | details)
