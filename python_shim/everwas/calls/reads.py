"""Reading, and asking questions."""

from datetime import datetime, time
from typing import Any, Literal
from uuid import UUID

from everwas.calls.call import (
    Call,
    Id,
    Moment,
    Page,
    Row,
    columns_of,
    filters,
    json_text,
    many,
    moment,
    one,
    paged,
    scalar,
    select,
)
from everwas.results import Change, Observation, Reference, Referrer, SummaryRow, TraceStep, Version

PAGE_SIZE = 1000


def get_version(version_id: Id) -> Call[Version]:
    """That version."""
    return one("get_version", Version, version_id=version_id)


def get_entity(entity_id: Id, *, as_of: Moment | None = None) -> Call[Version]:
    """The entity's current version, or the one that was current at `as_of`."""
    return one("get_entity", Version, entity_id=entity_id, as_of=moment(as_of))


def list_versions(entity_id: Id) -> Call[Page[Version]]:
    """The entity's chain, from the first version to the current one."""
    return select(
        "list_versions", columns_of(Version), lambda rows: Page([Version(*row) for row in rows]), entity_id=entity_id
    )


def list_entities(
    category: str | None = None,
    resource_name: str | None = None,
    *,
    as_of: Moment | None = None,
    containing: Any = None,
    matching: str | None = None,
    referring_to: Id | None = None,
    page_size: int = PAGE_SIZE,
    after: str | None = None,
) -> Call[Page[Version]]:
    """Current versions, by entity id."""
    return paged(
        "list_entities",
        Version,
        Version,
        category=category,
        resource_name=resource_name,
        as_of=moment(as_of),
        **filters(containing, matching, referring_to),
        page_size=page_size,
        after=after,
    )


def list_observations(
    from_at: Moment,
    to_at: Moment,
    resource_name: str | None = None,
    *,
    as_of: Moment | None = None,
    containing: Any = None,
    matching: str | None = None,
    referring_to: Id | None = None,
    observer_id: Id | None = None,
    page_size: int = PAGE_SIZE,
    after: str | None = None,
) -> Call[Page[Observation]]:
    """Current observations that overlap [from_at, to_at), by their start."""
    return paged(
        "list_observations",
        Observation,
        Observation,
        from_at=moment(from_at),
        to_at=moment(to_at),
        resource_name=resource_name,
        as_of=moment(as_of),
        **filters(containing, matching, referring_to),
        observer_id=observer_id,
        page_size=page_size,
        after=after,
    )


def _referrer(*row: Any) -> Referrer:
    refs = tuple(Reference(ref["path"], UUID(ref["targetVersionId"])) for ref in row[-1])
    return Referrer(*row[:-1], refs=refs)  # type: ignore[misc]


def list_referrers(
    entity_id: Id,
    versions: Literal["current", "all"] = "current",
    *,
    page_size: int = PAGE_SIZE,
    after: str | None = None,
) -> Call[Page[Referrer]]:
    """The versions that refer to any version of the entity."""
    return paged(
        "list_referrers", Referrer, _referrer, entity_id=entity_id, versions=versions, page_size=page_size, after=after
    )


def changes(after: int = 0, *, page_size: int = PAGE_SIZE) -> Call[Page[Change]]:
    """What was saved, deleted or retired after the seq `after`, in commit order."""

    def decode(rows: list[Row]) -> Page[Change]:
        found = [Change(*row) for row in rows]
        return Page(found, changes(found[-1].seq, page_size=page_size) if len(found) == page_size else None)

    return select("changes", columns_of(Change), decode, after=after, page_size=page_size)


def trace(version_id: Id, max_depth: int | None = None) -> Call[list[TraceStep]]:
    """Every reference that can be reached from a version, at its least depth."""
    return many("trace", TraceStep, version_id=version_id, max_depth=max_depth)


def summarize(
    from_at: Moment,
    to_at: Moment,
    resource_name: str,
    *,
    group_by: str | None = None,
    bucket: str | None = None,
    time_zone: str | None = None,
    day_start: time | None = None,
    containing: Any = None,
    matching: str | None = None,
    referring_to: Id | None = None,
    observer_id: Id | None = None,
    during: str | None = None,
    during_containing: Any = None,
    during_observer_id: Id | None = None,
) -> Call[list[SummaryRow]]:
    """How many observations there are, and how much time they cover, for each bucket and key."""
    return many(
        "summarize",
        SummaryRow,
        from_at=moment(from_at),
        to_at=moment(to_at),
        resource_name=resource_name,
        group_by=group_by,
        bucket=bucket,
        time_zone=time_zone,
        day_start=day_start,
        **filters(containing, matching, referring_to),
        observer_id=observer_id,
        during=during,
        during_containing=json_text(during_containing),
        during_observer_id=during_observer_id,
    )


def view_sql(resource_name: str) -> Call[str]:
    """A SELECT of the type's current entities, with a typed column for each top-level field."""
    return scalar("view_sql", resource_name=resource_name)


def extent_of(resource_name: str, from_at: Moment, to_at: Moment) -> Call[tuple[datetime, datetime] | None]:
    """A range around those of a type's observations that overlap this one, if any do."""
    query = """
        SELECT min(lower(o.fact_range)), max(upper(o.fact_range)) + interval '1 microsecond'
        FROM everwas.entities t JOIN everwas.current_observations o ON o.content_schema_id = t.entity_id
        WHERE t.resource_name = %s AND o.fact_range && tstzrange(%s, %s)"""
    return Call(query, [resource_name, moment(from_at), moment(to_at)], lambda rows: rows[0] if rows[0][0] else None)
