"""Reading the categories that ActivityWatch exports."""

from pathlib import Path
from typing import NamedTuple

import orjson

from everwas.activity.files import READ_ERRORS, unreadable
from everwas.client.errors import Invalid


class Rule(NamedTuple):
    name: str
    pattern: str
    ignore_case: bool


def read_categories(path: Path) -> list[Rule]:
    """The rules in the file. A category without one only holds others."""
    try:
        exported = orjson.loads(path.read_text(encoding="utf-8-sig"))
    except READ_ERRORS as error:
        raise Invalid(f"{path}: {unreadable(error).detail}") from error
    except orjson.JSONDecodeError as error:
        raise Invalid(f"{path} is cut short, or is not valid JSON ({error}).") from error
    entries = exported.get("categories") if isinstance(exported, dict) else exported
    if not isinstance(entries, list):
        raise Invalid(f"{path} is not an export of ActivityWatch's categories, which its settings page makes.")

    rules = []
    for number, entry in enumerate(entries, start=1):
        match entry:
            case {"rule": {"type": "none" | None} | {"regex": ""}}:
                pass
            case {"name": [*parts], "rule": {"type": "regex", "regex": str(pattern)} as rule} if all(
                isinstance(part, str) for part in parts
            ) and rule.get("ignore_case") in (True, False, None):
                # A slash would start a deeper category.
                name = "/".join(part.replace("/", "∕") for part in parts)
                rules.append(Rule(name, pattern, bool(rule.get("ignore_case"))))
            case _:
                raise Invalid(f"{path}: category {number} needs a list of names, and a rule of the type regex or none.")
    return rules
