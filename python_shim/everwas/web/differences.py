"""Narrowing a change down to the part that differs. The store's `diff` compares arrays and texts whole."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from everwas.client.exact_json import json_text
from everwas.web.record_types import steps_of

_ABSENT: Any = object()
# Matching takes quadratic time. Past the first length it ignores common items, and past the second it is left out.
_MOST_MATCHED_FULLY, _MOST_MATCHED = 300, 5000
_SHORT_TEXT, _CONTEXT, _LONGEST_PIECE, _MOST_PIECES = 40, 40, 300, 30
_WORD = re.compile(r"\w{1,30}|\W")


@dataclass(frozen=True)
class Edit:
    steps: tuple[str | int, ...]
    """Names, and places in arrays, from 1."""
    before: Any
    after: Any

    @property
    def has_before(self) -> bool:
        return self.before is not _ABSENT

    @property
    def has_after(self) -> bool:
        return self.after is not _ABSENT

    def pieces(self) -> list[tuple[str, str]]:
        """For a long text: its stretches, each "kept", "removed" or "added". Otherwise empty."""
        if not (isinstance(self.before, str) and isinstance(self.after, str)):
            return []
        if max(len(self.before), len(self.after)) <= _SHORT_TEXT:
            return []
        before, after = _WORD.findall(self.before), _WORD.findall(self.after)
        pieces: list[tuple[str, str]] = []
        for is_kept, old, new in _stretches(before, after):
            removed, added = "".join(before[old]), "".join(after[new])
            if is_kept:
                pieces.append(
                    ("kept", _shortened(added, _CONTEXT * (new.start > 0), _CONTEXT * (new.stop < len(after))))
                )
            else:
                half = _LONGEST_PIECE // 2
                pieces += [("removed", _shortened(removed, half, half)), ("added", _shortened(added, half, half))]
        pieces = [piece for piece in pieces if piece[1]]
        return pieces if len(pieces) <= _MOST_PIECES else [*pieces[:_MOST_PIECES], ("kept", "… and more changes")]


def edits(changes: Iterable[Mapping[str, Any]], most: int) -> tuple[list[Edit], bool]:
    """The first edits in the `changes` of `history`, and whether there are more."""
    found: list[Edit] = []
    for change in changes:
        for edit in _edits(
            tuple(steps_of(change["path"])), change.get("before", _ABSENT), change.get("after", _ABSENT)
        ):
            if len(found) == most:
                return found, True
            found.append(edit)
    return found, False


def _edits(steps: tuple[str | int, ...], before: Any, after: Any) -> Iterator[Edit]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            yield from _edits((*steps, name), before.get(name, _ABSENT), after.get(name, _ABSENT))
    elif isinstance(before, list) and isinstance(after, list):
        for is_kept, old, new in _stretches(list(map(json_text, before)), list(map(json_text, after))):
            for n, pair in enumerate([] if is_kept else zip_longest(before[old], after[new], fillvalue=_ABSENT), 1):
                yield from _edits((*steps, n + (old.start if pair[1] is _ABSENT else new.start)), *pair)
    # In Python, True equals 1.
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield Edit(steps, before, after)


def _stretches(before: Sequence[str], after: Sequence[str]) -> Iterator[tuple[bool, slice, slice]]:
    """Where both are the same and where they are not, in order."""
    start = _common_start(before, after)
    end = _common_start(before[start:][::-1], after[start:][::-1])
    old, new = slice(start, len(before) - end), slice(start, len(after) - end)
    yield True, slice(0, start), slice(0, start)
    if max(old.stop, new.stop) - start > _MOST_MATCHED:
        yield False, old, new
    else:
        is_long = max(old.stop, new.stop) - start > _MOST_MATCHED_FULLY
        for tag, *ends in SequenceMatcher(None, before[old], after[new], autojunk=is_long).get_opcodes():
            old_from, old_to, new_from, new_to = (start + each for each in ends)
            yield tag == "equal", slice(old_from, old_to), slice(new_from, new_to)
    yield True, slice(old.stop, len(before)), slice(new.stop, len(after))


def _common_start(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(one), len(other)))


def _shortened(text: str, start: int, end: int) -> str:
    """With about that many characters of its start and its end, in whole words."""
    if len(text) <= start + end + 10:
        return text
    head, tail = re.sub(r"\s\w*\Z", "", text[:start]), re.sub(r"\A\w*\s", "", text[len(text) - end :])
    return f"{head} … {tail}"
