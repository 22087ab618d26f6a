"""The store's refusals name the arguments of its SQL. The command line has other names for them."""

import re
from collections.abc import Sequence

from everwas import Error
from everwas.client.errors import reworded

# A name that is also an ordinary word is given with its neighbours.
_WORDS = {
    "from_at": "FROM",
    "to_at": "TO",
    "batch_size": "--batch-size",
    "max_depth": "--depth",
    "day_start": "--day-start",
    "time_zone": "--time-zone",
    "group_by": "--by",
    "order_by": "--order-by",
    "at_least and below": "--at-least and --below",
    "descending need a resource_name": "--descending need --type",
    "during_containing": "--during-containing",
    "during_observer_id": "--during-observer",
    "that during names; give during": "that --during names; give --during",
    "context_containing": "CONTEXT",
    "argument path": "argument POINTER",
    "argument text": "argument TEXT",
    "activity_observers(), or everwas devices,": "everwas devices",
    "list the entity_schema entities": "run everwas list --category entity_schema",
    "run SELECT everwas.set_writers('parallel') first": "add --parallel-writers, which switches the whole store",
    "call track_table with renamed": "run everwas track with --renamed",
    "call track_table": "run everwas track",
    "call untrack_table": "run everwas untrack",
    "track_table": "everwas track",
    "untrack_table": "everwas untrack",
    "pass a resource_name": "pass a --name",
    "another resource_name": "another --name",
    "a new resource_name": "a new --name",
    "take it out of excluded": "take it out of --exclude",
    "renamed must be": "--renamed must be",
    "and history is taken": "and --history is taken",
}
_PATTERN = re.compile("|".join(rf"(?<![\w/]){re.escape(words)}(?!\w)" for words in _WORDS))


def for_the_command_line(error: Error, typed: Sequence[str]) -> Error:
    def replaced(found: re.Match[str]) -> str:
        # A refusal may quote what was typed.
        return found[0] if any(found[0] in argument for argument in typed) else _WORDS[found[0]]

    # A problem with a rule is about content, whose fields can have any names.
    return error if error.rule else reworded(error, _PATTERN.sub(replaced, error.detail))
