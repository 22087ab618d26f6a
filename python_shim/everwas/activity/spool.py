"""Events that wait on disk, so that memory stays flat."""

import pickle
from array import array
from collections.abc import Iterable, Iterator
from typing import IO

from everwas.activity.items import Event, Unusable


def spool(file: IO[bytes], events: Iterable[Event | Unusable]) -> "array[int]":
    """Write events at the end of a temporary file, and return where each starts."""
    places = array("q")
    file.seek(0, 2)
    for event in events:
        places.append(file.tell())
        pickle.dump(event, file)
    return places


def unspool(file: IO[bytes], places: Iterable[int]) -> Iterator[Event | Unusable]:
    for place in places:
        file.seek(place)
        yield pickle.load(file)
