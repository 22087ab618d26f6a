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
    "call track_table with replicated => true": "run everwas track with --replicated",
    "call catch_up": "run everwas track",
    "run CALL everwas.catch_up": "run everwas track",
    "catch_up saves": "everwas track saves",
    "call retire_field": "run everwas retire-field",
    "call track_table": "run everwas track",
    "call untrack_table": "run everwas untrack",
    "track_table": "everwas track",
    "untrack_table": "everwas untrack",
    "pass a resource_name": "pass a --name",
    "another resource_name": "another --name",
    "a new resource_name": "a new --name",
    "pass tracked or resource_name": "pass --table or --name",
    "list_tables shows": "everwas stats shows",
    "; list_columns shows those that it has": "; correct it, and mind its case",
    "except_tables": "--except",
    "transaction_id is none that table_changes": "--transaction is none that everwas changes",
    "fill must": "--fill must",
    "fill names": "--fill names",
    "in fill": "in --fill",
    "renamed must be": "--renamed must be",
    "and history is taken": "and --history is taken",
}
_PATTERN = re.compile("|".join(rf"(?<![\w/]){re.escape(words)}(?!\w)" for words in _WORDS))
_BY_NAME = re.compile(r"(?:call untrack_table\(|resource_name => )(?:resource_name => )?'([a-z0-9-]+)'\)?")


def in_its_words(text: str, typed: Sequence[str] = ()) -> str:
    def replaced(found: re.Match[str]) -> str:
        # A refusal may quote what was typed.
        return found[0] if any(found[0] in argument for argument in typed) else _WORDS[found[0]]

    text = _BY_NAME.sub(lambda found: f"{'run everwas untrack ' * found[0].startswith('call')}--name {found[1]}", text)
    return _PATTERN.sub(replaced, text)


def for_the_command_line(error: Error, typed: Sequence[str]) -> Error:
    # A problem with a rule is about content, whose fields can have any names.
    return error if error.rule else reworded(error, in_its_words(error.detail, typed))
