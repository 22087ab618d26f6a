"""A report by category as a tree, in which Work holds Work/Acme whether or not Work has a rule."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import NamedTuple

from everwas.client.activity_results import ActivityTotal
from everwas.web.activity import pictures
from everwas.web.activity.selection import Selection

# The rest of a deeper name is shown as one part.
_MOST_LEVELS = 6


class Branch(NamedTuple):
    # Both are empty for the time that has no category.
    name: str
    label: str
    covered: timedelta
    # The report's rows for it and for all below it.
    marks: list[pictures.Mark]
    branches: list["Branch"]
    # Its time that is in none of its branches.
    own: ActivityTotal | None


def category_tree(selection: Selection, rows: list[ActivityTotal]) -> list[Branch]:
    has_overlap = pictures.sum_of(rows) != pictures.sum_of(selection.report())

    def total_of(name: str, sum_of_rows: timedelta) -> timedelta:
        # Time that two of its parts share counts once, and only the store knows how much that is.
        return pictures.sum_of(selection.report(category=name)) if has_overlap else sum_of_rows

    return _branches(rows, total_of)


def lines_of(tree: list[Branch], level: int = 1) -> Iterator[tuple[str, int, timedelta]]:
    """The name, level and time of each line of the tree. A branch's own time is one level below the branch."""
    for branch in tree:
        yield branch.name, level, branch.covered
        yield from lines_of(branch.branches, level + 1)
        if branch.branches and branch.own:
            yield branch.name, level + 1, branch.own.covered


def _branches(
    rows: list[ActivityTotal], total_of: Callable[[str, timedelta], timedelta], level: int = 0
) -> list[Branch]:
    """Longest first. `total_of` gets the name of a branch that has several rows, and the sum of those."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple((row.key or "").split("/", _MOST_LEVELS - 1)[: level + 1])].append(row)
    branches = []
    for parts, inside in groups.items():
        name = "/".join(parts)
        covered = total_of(name, pictures.sum_of(inside)) if inside[1:] else inside[0].covered
        below = _branches([row for row in inside if (row.key or "") != name], total_of, level + 1)
        own = next((row for row in inside if row.key == name), None)
        branches.append(Branch(name, parts[-1], covered, pictures.stacked(inside, 100), below, own))
    return sorted(branches, key=lambda branch: (-branch.covered, branch.name))
