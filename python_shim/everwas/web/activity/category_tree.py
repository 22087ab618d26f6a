"""A report by category as a tree, in which Work holds Work/Acme whether or not Work has a rule."""

from collections import defaultdict
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from everwas.client.activity_results import ActivityTotal
from everwas.web.activity import pictures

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


def category_tree(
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
        below = category_tree([row for row in inside if (row.key or "") != name], total_of, level + 1)
        own = next((row for row in inside if row.key == name), None)
        branches.append(Branch(name, parts[-1], covered, pictures.stacked(inside, 100), below, own))
    return sorted(branches, key=lambda branch: (-branch.covered, branch.name))
