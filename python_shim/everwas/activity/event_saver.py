"""Turning events into versions, given what the store has already."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import orjson

from everwas.activity.batches import ReadyEvent
from everwas.activity.ids import EPOCH, derived_ids
from everwas.activity.items import Bucket
from everwas.activity.kinds import OBSERVERS, Kind, kind_of
from everwas.activity.report import Counts
from everwas.activity.saving import CannotImport, submit
from everwas.client import Store
from everwas.client.batch import observation_content, version_dict
from everwas.client.calls import Call
from everwas.client.errors import Conflict

# The events that the store knows: whether they were deleted, and the current version of those that have
# grown. Growth is past the end of every earlier version, so that a user's correction is not undone.
_KNOWN = """
SELECT e.place - 1, o.deleted_at IS NOT NULL OR c.deleted_at IS NOT NULL, grown.version_id, grown.content
FROM ROWS FROM (unnest(%s::uuid[]), unnest(%s::uuid[]), unnest(%s::timestamptz[]))
     WITH ORDINALITY e (observation_id, content_id, end_at, place)
LEFT JOIN LATERAL (SELECT * FROM everwas.entities WHERE entity_id = e.observation_id OFFSET 0) o ON true
LEFT JOIN LATERAL (SELECT * FROM everwas.entities WHERE entity_id = e.content_id OFFSET 0) c ON true
LEFT JOIN LATERAL (
    SELECT v.version_id, v.content FROM everwas.versions v
    WHERE v.version_id = o.current_version_id
      AND e.end_at > (SELECT max((l.content ->> 'endAt')::timestamptz) FROM everwas.versions l
                      WHERE l.entity_id = e.observation_id)
    OFFSET 0) grown ON true
WHERE o.entity_id IS NOT NULL OR c.deleted_at IS NOT NULL
"""


class EventSaver:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._live: dict[bytes, str] = {}

    def saver(self, bucket: Bucket, counts: Counts) -> Callable[[Sequence[ReadyEvent]], None]:
        def save(events: Sequence[ReadyEvent]) -> None:
            try:
                self._save(bucket, events, counts)
            except Conflict:
                # Another import may have saved some of these since they were looked up.
                self._save(bucket, events, counts)

        return save

    def _save(self, bucket: Bucket, events: Sequence[ReadyEvent], counts: Counts) -> None:
        columns = zip(*((e.observation_id, e.content_entity_id, e.end) for e in events), strict=True)
        arrays = ["{" + ",".join(column) + "}" for column in columns]
        known = self._store._run(Call(_KNOWN, arrays, lambda rows: {row[0]: row[1:] for row in rows}))
        if len(known) < len(events):
            schema, observer = self._type(kind_of(bucket.type)), self._observer(bucket)

        versions: list[dict[str, Any]] = []
        unsent = Counts()
        # Oldest first, which keeps the indexes denser than a file's own order does.
        for place, event in sorted(enumerate(events), key=lambda entry: entry[1].start):
            is_deleted, previous, content = known.get(place, (False, None, None))
            if is_deleted:
                unsent.left_out += 1 + event.repeats
                continue
            unsent.already_there += event.repeats
            if previous:
                content = content | {"endAt": event.end}
            elif place in known:
                unsent.already_there += 1
                continue
            else:
                seen = orjson.Fragment(event.content)
                versions.append(
                    version_dict(event.content_entity_id, event.content_version_id, "business", seen, schema)
                )
                content = observation_content(observer, event.content_version_id, event.start, event.end)
            versions.append(
                version_dict(event.observation_id, event.observation_version_id, "observation", content, None, previous)
            )

        receipts = submit(self._store, orjson.dumps(versions)) if versions else []
        counts.left_out += unsent.left_out
        counts.already_there += unsent.already_there
        for version, receipt in zip(versions, receipts, strict=True):
            if version["category"] != "observation":
                continue
            if receipt["skipped"]:
                counts.left_out += 1
                # The observer or the type may have been deleted during this import.
                self._live.clear()
            elif not receipt["created"]:
                counts.already_there += 1
            elif version["previousVersionId"]:
                counts.grown += 1
            else:
                counts.added += 1

    def _type(self, kind: Kind) -> str:
        try:
            return self._live_version(["type", kind.resource_name], "entity_schema", kind.schema_content())
        except Conflict as error:
            raise CannotImport(
                f"The import needs the resource name {kind.resource_name}, which a type of your own has; "
                "import into another store, or delete that type."
            ) from error

    def _observer(self, bucket: Bucket) -> str:
        content = {"bucket": bucket.name, "host": bucket.host}
        return self._live_version(["observer", bucket.name, bucket.host], "business", content, OBSERVERS)

    def _live_version(self, name: list[str], category: str, content: Any, kind: Kind | None = None) -> str:
        """Save the one version of a type or an observer. Deleted ids stay deleted, so its successor has the next."""
        key = orjson.dumps(name)
        generations = itertools.count()
        while key not in self._live:
            entity_id, version_id = derived_ids(EPOCH, b"%b%d" % (key, next(generations)), 2)
            version = version_dict(entity_id, version_id, category, content, self._type(kind) if kind else None)
            if submit(self._store, orjson.dumps([version]))[0]["skipped"]:
                self._live.clear()
            else:
                self._live[key] = version_id
        return self._live[key]
