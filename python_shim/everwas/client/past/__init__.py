"""`everwas.as_of`: an ORM's own queries, on the tracked tables as they were."""

from contextlib import AbstractContextManager
from datetime import datetime

from everwas.client import connectors, exact_json
from everwas.client.blocks import Block
from everwas.client.errors import Invalid
from everwas.client.past.blocks import at


def as_of(moment: datetime) -> Block:
    """Inside the block, Django and SQLAlchemy read the tracked tables as they were then, and refuse to write."""
    if not isinstance(moment, datetime):
        raise Invalid(f"as_of needs a datetime with a time zone, and got {type(moment).__name__}.")
    text = exact_json.time_text(moment)

    def enter() -> AbstractContextManager[None]:
        # With no set-up to forget, no query can read the present by mistake.
        for connector in connectors.loaded():
            connector.follow_as_of()
        return at(text)

    return Block(enter)
