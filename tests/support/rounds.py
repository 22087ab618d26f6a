"""Rounds of random transactions on a store that is kept small, so that they often meet."""

from tests.support.model import Call
from tests.support.transactions import some_transaction
from tests.support.writer import FIELDS, OLD_FIELDS

_MOST_ENTITIES = 25
# What a routine that removes a rare thing needs first.
_MAKERS = {
    "remove_category": Call("add_category", name="Work", pattern="a"),
    "remove_presence_rule": Call("add_presence_rule", pattern="a"),
    "remove_privacy_rule": Call("add_privacy_rule", pattern="BANK"),
    "remove_entry": Call("assign_category", from_at="2026-03-01T12:00:00Z", to_at="2026-03-01T12:02:00Z", category=""),
}


def round_numbers(referee, least, *outcomes):
    """At least that many, and then more until every routine has succeeded and each of these outcomes has been seen.

    The server's timing and ids steer a run too, so no seed can promise what a fixed number of rounds reaches.
    """
    for number in range(1, 10 * least):
        yield number
        if number >= least and not referee.unreached(*outcomes):
            break
    print(f"{number} rounds: {dict(referee.seen)}\nSucceeded: {dict(referee.succeeded)}")
    assert referee.unreached(*outcomes) == []


def next_round(referee, writer, mode, isolations, most_calls):
    """One transaction for each of these isolation levels, all on one topic."""
    # However rare a routine is, a short run must reach it.
    unreached = {t: [name for name in referee.unreached() if writer.weights(t).get(name)] for t in writer.topics}
    [topic] = writer.random.choices(writer.topics, [1 + len(names) for names in unreached.values()])
    lacking = unreached[topic]
    firsts = writer.random.sample(lacking, min(len(isolations) // 2, len(lacking))) + [None] * len(isolations)
    referee.keep_mode(mode)
    _furnish(referee, writer, topic)
    if makers := [_MAKERS[name] for name in firsts if name in _MAKERS]:
        referee.run(*makers)
    favourites = _deploy(referee, writer) if topic == "types" and writer.chance(0.3) else []
    writer.turn_to(referee.model, topic, favourites)
    return [
        some_transaction(writer, isolation, most_calls, first)
        for isolation, first in zip(isolations, firsts, strict=False)
    ]


def _furnish(referee, writer, topic):
    """Most calls need a type, a key and some entities to be more than a refusal."""
    model = referee.model
    if len(model.chains) > _MOST_ENTITIES or sum(map(len, model.retired.values())) > 1:
        referee.run(*(Call("delete_entity", entity_id=entity) for entity in reversed(model.chains)))
        model = referee.model
    if topic != "activity" and not model.unique_paths(model.type_named("a")):
        key = writer.random.choice([("/title",), ("/title",), ("/count",)])
        referee.run(
            Call("define_type", resource_name="a", fields=FIELDS),
            Call("define_index", resource_name="a", paths=key, is_unique=True),
            Call("create_entity", resource_name="a", content={"title": "a", "count": 2}),
            Call("create_entity", resource_name="a", content={"title": "b", "count": 3}),
        )


def _deploy(referee, writer):
    """Gives the type new fields, and a record a nested member that an old writer cannot know.

    Returns the type's name, its old Schema version and that record, for the round's calls to meet at.
    """
    calls = [Call("define_type", resource_name="a", fields=fields) for fields in (OLD_FIELDS, FIELDS)]
    heads = referee.model.current_of(referee.model.type_named("a"))
    changed = writer.random.sample(heads, min(1, len(heads)))
    for head in changed:
        content = head["content"] | {"page": {"title": "a"}}
        calls.append(Call("update_entity", previous_version_id=head["versionId"], content=content))
    old_schema, *_ = referee.run(*calls)
    return ["a", old_schema, *(head["entityId"] for head in changed)]
