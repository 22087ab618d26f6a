"""Importing ActivityWatch exports and files of versions."""

import os
import queue
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from typing import TypeVar

from everwas.activity.batches import Batch, batches
from everwas.activity.event_saver import EventSaver
from everwas.activity.files import Source
from everwas.activity.report import ImportReport, Refusal
from everwas.activity.saving import save_or_refuse, save_versions
from everwas.client import Store
from everwas.client.errors import Error

T = TypeVar("T")


def import_file(
    store: Store,
    path: str | os.PathLike[str],
    *,
    bucket: str | None = None,
    bucket_type: str | None = None,
    host: str | None = None,
    on_refusal: Callable[[Refusal], None] | None = None,
    on_progress: Callable[[int, int | None], None] | None = None,
    report: ImportReport | None = None,
) -> ImportReport:
    """Import a file, or standard input for "-", committing as it goes. Importing it again adds nothing.

    `bucket`, `bucket_type` and `host` name the bucket of a CSV file. An item that cannot be used goes to
    `on_refusal`, and the rest go in. A file that cannot be read to its end raises `Invalid`; pass a
    `report` to keep the counts in that case too. `on_progress` gets the bytes read and the file's size.
    """
    store.require_autocommit()
    report = ImportReport() if report is None else report
    source = Source(os.fspath(path), bucket, bucket_type, host)
    events = EventSaver(store)
    before = report.total.in_store

    def save(batch: Batch) -> None:
        counts = report.counts_of(batch.bucket.label if batch.bucket else "versions")

        def refuse(where: str, cause: str) -> None:
            refusal = Refusal(source.name, where, cause)
            report.note_refusal(counts, refusal)
            if on_refusal:
                on_refusal(refusal)

        for unusable in batch.unusable:
            refuse(unusable.where, unusable.cause)
        if batch.bucket:
            counts.replaced_characters += batch.replaced_characters
            save_or_refuse(list(batch.events.values()), events.saver(batch.bucket, counts), refuse)
        else:
            save_or_refuse(batch.versions, lambda versions: save_versions(store, versions, counts), refuse)
        if on_progress:
            on_progress(source.bytes_read, source.size)

    try:
        with closing(_read_ahead(batches(source.items()))) as ahead:
            for batch in ahead:
                save(batch)
    except Error as error:
        saved = report.total.in_store - before
        raise type(error)(f"{source.name}: {error.detail} {saved} of its items are saved.") from error
    return report


def _read_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """Produce the next item in a thread, so that parsing goes on while the server saves."""
    ready: queue.Queue[tuple[T] | BaseException | None] = queue.Queue(maxsize=1)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put((item,))
                if abandoned.is_set():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    threading.Thread(target=produce, daemon=True).start()
    try:
        while (entry := ready.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            yield entry[0]
    finally:
        abandoned.set()
        with suppress(queue.Empty):
            ready.get_nowait()
