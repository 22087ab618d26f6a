"""Bringing the summaries up to date after a job that has changed activity."""

from contextlib import suppress

from psycopg.errors import InsufficientPrivilege, LockNotAvailable, QueryCanceled

from everwas.client import Store
from everwas.client.calls import OnNotice


def refresh_if_possible(store: Store, on_notice: OnNotice | None = None) -> None:
    """The job is done, and reports are right without summaries. So a role's rights and timeouts do not fail it."""
    with suppress(InsufficientPrivilege, LockNotAvailable, QueryCanceled):
        store.refresh_activity(on_notice=on_notice)
