"""Renewing the summaries of activity after a form has written. Reports are right meanwhile, so no page waits."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psycopg

from everwas import Store
from everwas.activity.refreshing import refresh_if_possible


class Refresher:
    def __init__(self, dsn: str) -> None:
        self._dsn, self._thread = dsn, ThreadPoolExecutor(max_workers=1)
        self._connection: psycopg.Connection[Any] | None = None

    def start(self) -> None:
        """If it fails, the next form, import or command does the work."""
        self._thread.submit(self._refresh)

    def stop(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        if self._connection:
            self._connection.cancel_safe()

    def _refresh(self) -> None:
        with psycopg.connect(self._dsn, autocommit=True, prepare_threshold=None, client_encoding="UTF8") as connection:
            self._connection = connection
            refresh_if_possible(Store(connection))
