"""Importing ActivityWatch exports and files of versions."""

import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from everwas.activity.batches import Batch, batches
from everwas.activity.files import Source
from everwas.activity.items import UNKNOWN_HOST, Bucket, Item, Options, VersionText
from everwas.activity.recording import Recorder
from everwas.activity.refreshing import refresh_if_possible
from everwas.activity.report import Counts, ImportReport, Refusal
from everwas.activity.saving import save_batch
from everwas.client import Store
from everwas.client.calls import OnNotice
from everwas.client.errors import Error, Invalid, Unavailable, reworded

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
    refresh: bool = True,
    on_notice: OnNotice | None = None,
) -> ImportReport:
    """Import a file, or standard input for "-", committing as it goes. Importing it again adds nothing.

    `bucket` and `bucket_type` are for a file that names none, and `host` for every bucket whose host is unknown.
    An item that cannot be used goes to `on_refusal`, and the rest go in. A file that cannot be read to its end raises
    `Invalid`; pass a `report` to keep the counts in that case too. `on_progress` gets the bytes read and the size.
    It ends with `refresh_activity`, whose progress goes to `on_notice`; turn `refresh` off if another file follows.
    """
    source = Source(os.fspath(path), Options(bucket, bucket_type, host))

    def tell_progress() -> None:
        if on_progress:
            on_progress(source.bytes_read, source.size)

    return import_items(store, source.name, source.items(), host, on_refusal, tell_progress, report, refresh, on_notice)


def import_items(
    store: Store,
    name: str,
    items: Iterable[Item],
    host: str | None = None,
    on_refusal: Callable[[Refusal], None] | None = None,
    on_batch: Callable[[], None] | None = None,
    report: ImportReport | None = None,
    refresh: bool = True,
    on_notice: OnNotice | None = None,
) -> ImportReport:
    store.require_autocommit()
    report = ImportReport() if report is None else report
    before = report.total.in_store

    def refuse(counts: Counts, where: str, cause: str) -> None:
        refusal = Refusal(name, where, cause)
        report.note_refusal(counts, refusal)
        if on_refusal:
            on_refusal(refusal)

    try:
        with closing(_batches_ahead(store, iter(items), host)) as ahead:
            for batch in ahead:
                counts = report.counts_of(batch.recorder.bucket.label if batch.recorder else "versions")
                save_batch(store, batch, counts, partial(refuse, counts))
                if on_batch:
                    on_batch()
        if refresh:
            refresh_if_possible(store, on_notice)
    except Error as error:
        saved = report.total.in_store - before
        if isinstance(error, Unavailable) and not saved:
            raise reworded(error, f"{name}: {error.detail}") from error
        raise reworded(error, f"{name}: {error.detail} {saved} of its items are saved.") from error
    store.trim_log()
    return report


def unused_options(paths: Iterable[str], options: Options) -> list[str]:
    """The options that apply to none of these files. What can be read only once, or not at all, may use any."""
    unused = {name for name, given in options._asdict().items() if given is not None}
    for path in paths:
        if not unused or not Path(path).is_file():
            return []
        try:
            with closing(Source(path, options).items()) as items:
                for item in items:
                    if isinstance(item, Bucket) and item.host == UNKNOWN_HOST:
                        unused -= set(Options._fields) if item.is_bare else {"host"}
                    if isinstance(item, VersionText) or "host" not in unused:
                        break
        except Invalid:
            return []
    return sorted(unused)


def _batches_ahead(store: Store, items: Iterator[Item], host: str | None) -> Generator[Batch, None, None]:
    """The reading thread can outlive a failed import, so it must not use the store. It stops at each bucket instead."""
    recorder = None
    while True:
        next_bucket = None
        with closing(_read_ahead(batches(items, recorder))) as ahead:
            for found in ahead:
                if isinstance(found, Bucket):
                    next_bucket = found
                else:
                    yield found
        if next_bucket is None:
            return
        recorder = Recorder(store, next_bucket, host)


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
