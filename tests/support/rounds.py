"""Rounds of random transactions on a store that is kept small, so that they often meet."""

from tests.support.model import ROUTINES, Call
from tests.support.transactions import some_transaction
from tests.support.writer import FIELDS, TOPICS

_MOST_ENTITIES = 25


def next_round(referee, writer, mode, isolations, most_calls):
    """One transaction for each of these isolation levels, all on one topic."""
    referee.keep_mode(mode)
    topic = writer.random.choice([*TOPICS, "records"])
    # However rare a routine is, a short run must reach it.
    lacking = [name for name in referee.unreached() if topic in ROUTINES[name].weights]
    firsts = writer.random.sample(lacking, min(len(isolations) // 2, len(lacking))) + [None] * len(isolations)
    _furnish(referee, writer, topic)
    writer.turn_to(referee.model, topic)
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
    if topic == "records" and not model.unique_paths(model.type_named("a")):
        key = writer.random.choice([("/title",), ("/title",), ("/count",)])
        referee.run(
            Call("define_type", resource_name="a", fields=FIELDS),
            Call("define_index", resource_name="a", paths=key, is_unique=True),
            Call("create_entity", resource_name="a", content={"title": "a", "count": 2}),
            Call("create_entity", resource_name="a", content={"title": "b", "count": 3}),
        )
