"""The templates, and how values appear in them. Everything is escaped, and cut so that no page grows large."""

import re
from decimal import Decimal

import jinja2
from rich.filesize import decimal

from everwas.client import exact_json
from everwas.ui.activity_csv import text_of
from everwas.ui.clock import show_duration, show_hours
from everwas.ui.moves import named_ends
from everwas.web.record_types import steps_of

BETWEEN_PARTS = " · "
_WEB_ADDRESS = re.compile(r"https?://[^\s<>\"]{1,1000}", re.IGNORECASE)


def cut(text: object, most: int = 120) -> str:
    written = str(text)
    return written if len(written) <= most else f"{written[: most - 1]}…"


def plain(value: object) -> str:
    """A text as it is, a number with its stored digits, and anything else as JSON."""
    if isinstance(value, Decimal):
        return f"{value:f}"
    return value if isinstance(value, str) else exact_json.json_text(value)


def _field_pointer(path: str) -> str:
    """The field in which a reference with this path lies."""
    return re.sub(r"(?<=.)/\d+(?=/|$)", "", path.removeprefix("/content"))


def _shared_names(elements: list[object]) -> list[str]:
    """The columns, if an array is best shown as a table."""
    objects = [element for element in elements if isinstance(element, dict) and element]
    names = list(dict.fromkeys(name for each in objects for name in each))
    return names if len(objects) == len(elements) > 1 and len(names) <= 8 else []


class Room:
    """How much more stored text a page may show. It bounds a page on which every single value is short."""

    def __init__(self) -> None:
        self.renew()

    def renew(self, characters: int = 60_000) -> str:
        """For the next part of a page. A template prints what this returns."""
        self.left = characters
        return ""

    def fit(self, text: str, most: int) -> str:
        shown = cut(text, max(min(most, self.left), 20))
        # The markup around it takes room too.
        self.left -= len(shown) + 30
        return shown


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("everwas.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    extensions=["jinja2.ext.loopcontrols"],
)
TEMPLATES.filters |= {
    "cut": cut,
    "plain": plain,
    "shared_names": _shared_names,
    "field_pointer": _field_pointer,
    "field_label": lambda path: " › ".join(steps_of(_field_pointer(path))),
    "json": exact_json.json_text,
    "day": lambda moment, clock: clock.show_day(moment),
    "hours": show_hours,
    "named_ends": named_ends,
    "lasting": lambda duration: show_duration(duration)[:-4],
    "count": "{:,}".format,
    "size": decimal,
    "text_of": text_of,
}
TEMPLATES.tests |= {
    "web_address": lambda value: isinstance(value, str) and bool(_WEB_ADDRESS.fullmatch(value)),
}
