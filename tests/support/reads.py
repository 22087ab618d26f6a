"""The store's reads against the model's state, now and at earlier times."""

import json
from types import SimpleNamespace

import psycopg
import pytest

from tests.support.data import at
from tests.support.model.migrating import outdated
from tests.support.model.shortcuts import as_row
from tests.support.transactions import sent


def check_reads(referee, past, random):
    """`past` has earlier times, each with the model as it was."""
    model, db = referee.model, referee.session.db

    def read(routine, **arguments):
        names = ", ".join(f"{name} => %s" for name in arguments)
        return db.execute(f"SELECT * FROM everwas.{routine}({names})", list(map(sent, arguments.values()))).fetchall()

    def pages(routine, **arguments):
        size, rows = random.randint(1, 4), []
        while page := read(routine, page_size=size, after=rows[-1]["next"] if rows else None, **arguments):
            rows += page
            if not rows[-1]["next"]:
                break
        return rows

    as_of, then = random.choice([(None, model), random.choice(past)])
    heads = [model.versions[v["versionId"]] for v in then.current() if v["versionId"] in model.versions]
    schema = random.choice([None, *model.current("entity_schema")])
    entity = random.choice(list(model.chains))
    asked = SimpleNamespace(
        read=read,
        pages=pages,
        as_of=as_of,
        heads=sorted(heads, key=lambda version: version["entityId"]),
        entity=entity,
        referring={own for own, _, _, target in model.references() if target == entity},
        name=schema and schema["content"]["resourceName"],
        type_id=schema and schema["entityId"],
    )
    for check in (_entities, _referrers, _observations, _history, _audit_log, _trace):
        check(model, asked, random)
    for schema in model.current("entity_schema"):
        _type(model, asked, db, schema["content"]["resourceName"], schema["entityId"])


def _assert_same(rows, versions):
    expected = list(map(as_row, versions))
    assert len(rows) == len(expected), (rows, expected)
    assert [{name: row[name] for name in other} for row, other in zip(rows, expected, strict=True)] == expected


def _live(model, heads):
    return [head for head in heads if head["versionId"] not in model.archived]


def _entities(model, asked, random):
    _assert_same(asked.read("list_versions", entity_id=asked.entity), model.chain(asked.entity))
    archived = [head for head in asked.heads if head["versionId"] in model.archived]
    for head in random.sample(asked.heads, min(2, len(asked.heads))) + archived[:2]:
        which = {"entity_id": head["entityId"], "as_of": asked.as_of}
        _assert_same(asked.read("get_version", version_id=head["versionId"]), [head])
        _assert_same(asked.read("get_entity", **which, include_archived=True), [head])
        if head in archived:
            with pytest.raises(psycopg.Error) as refusal:
                asked.read("get_entity", **which)
            assert json.loads(refusal.value.diag.message_detail)["rule"] == "ARCHIVE-1"
        else:
            _assert_same(asked.read("get_entity", **which), [head])

    for filters, passes in [
        (
            {"resource_name": asked.name},
            lambda v: not asked.name or model.entity_of(v["schemaVersionId"]) == asked.type_id,
        ),
        ({"referring_to": asked.entity}, lambda v: v["versionId"] in asked.referring),
    ]:
        heads, filters = list(filter(passes, asked.heads)), filters | {"as_of": asked.as_of}
        _assert_same(asked.pages("list_entities", **filters), _live(model, heads))
        _assert_same(asked.pages("list_entities", **filters, include_archived=True), heads)


def _referrers(model, asked, _):
    current = {head["versionId"] for head in _live(model, model.current())}
    for versions, expected in [("all", asked.referring), ("current", asked.referring & current)]:
        rows = asked.pages("list_referrers", entity_id=asked.entity, versions=versions)
        assert [row["version_id"] for row in rows] == sorted(expected)


def _type(model, asked, db, name, type_id):
    behind = sorted(outdated(model, type_id), key=lambda version: version["entityId"])
    _assert_same(asked.pages("list_entities", resource_name=name, outdated=True), behind)
    [view] = asked.read("view_sql", resource_name=name)
    in_view = db.execute(f"SELECT id FROM ({view['view_sql']}) v".encode())
    assert sorted(row["id"] for row in in_view) == sorted(head["entityId"] for head in model.current_of(type_id))
    if ("/title",) in model.unique_paths(type_id):
        for title in "abcd":
            holder = model.holder_of(type_id, ["/title"], json.dumps([title]))
            _assert_same(
                asked.read("find_entity", resource_name=name, key={"title": title}), [holder] if holder else []
            )
        for include_archived in (False, True):
            rows = asked.pages(
                "list_entities", resource_name=name, order_by="/title", include_archived=include_archived
            )
            expected = model.current_of(type_id, include_archived)
            assert sorted(row["version_id"] for row in rows) == sorted(head["versionId"] for head in expected)


def _observations(model, asked, random):
    start = random.randint(0, 6)
    period = {"from_at": at(start), "to_at": at(start + random.randint(1, 4))}
    for filters, modelled in [
        ({}, {}),
        ({"containing": {"title": "a"}}, {"containing": {"title": "a"}}),
        ({"referring_to": asked.entity}, {"referring_to": asked.entity}),
        ({"observer_id": asked.entity}, {"observers": [asked.entity]}),
    ]:
        rows = asked.pages("list_observations", **period, resource_name=asked.name, as_of=asked.as_of, **filters)
        listed = model.observations(*period.values(), asked.type_id, asked.heads, **modelled)
        _assert_same(rows, listed)
        assert [row["observed"] for row in rows] == [(model.observed(v) or {}).get("content") for v in listed]


def _history(model, asked, _):
    ended = [model.entity_of(own) for own in model.versions if own in model.archived]
    for entity in [asked.entity, *ended[-1:]]:
        chain, rows = model.chains[entity], asked.read("history", entity_id=entity)
        assert [row["context"] for row in rows] == [model.feed[model.row_of(own)].context for own in chain]
        for earlier, later, row in zip(chain, chain[1:], rows[1:], strict=False):
            paths = [d["path"] for d in asked.read("diff", from_version_id=earlier, to_version_id=later)]
            assert paths == [change["path"] for change in row["changes"]]
            if (earlier in model.archived) != (later in model.archived):
                assert paths == [""]
            else:
                one, other = (model.versions[own]["content"] for own in (earlier, later))
                assert bool(paths) == (one != other)


def _audit_log(model, asked, random):
    job = random.choice(list(model.feed.values())[-10:]).context["job"]
    for filters, passes in [
        ({"entity_id": asked.entity}, lambda row: row[1] == asked.entity),
        ({"context_containing": {"job": job}}, lambda row: model.feed[row].context["job"] == job),
    ]:
        expected = [seq for seq, row in model.seqs.items() if passes(row)]
        assert [row["seq"] for row in asked.read("audit_log", **filters)] == expected
        assert [row["seq"] for row in asked.read("audit_log", **filters, descending=True, page_size=3)] == expected[
            :-4:-1
        ]


def _trace(model, asked, _):
    start, references = model.chains[asked.entity][-1], model.references()
    reached, level = {}, {start}
    for depth in range(1, 11):
        found = {
            (own, path): target for own, path, target, _ in references if own in level and (own, path) not in reached
        }
        reached |= dict.fromkeys(found, depth)
        level = set(found.values())
    assert {(row["version_id"], row["path"]): row["depth"] for row in asked.read("trace", version_id=start)} == reached
