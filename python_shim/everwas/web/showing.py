"""The templates, and how values appear in them. Everything is escaped, and cut so that no page grows large."""

import re
import shlex

import jinja2
from rich.filesize import decimal

from everwas.client import exact_json
from everwas.ui.activity_csv import text_of
from everwas.ui.clock import show_duration, show_hours

_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}", re.IGNORECASE)
_WEB_ADDRESS = re.compile(r"https?://[^\s<>\"]{1,1000}", re.IGNORECASE)


def cut(text: object, most: int = 120) -> str:
    written = str(text)
    return written if len(written) <= most else f"{written[: most - 1]}…"


def _command_to_categorise(key: str, key_name: str) -> str:
    literal = re.sub(r"([\\.^$*+?()\[\]{}|])", r"\\\1", key[:200])
    pattern = f"^{literal}{'$' * (len(key) <= 200)}" if key_name == "app" else literal
    return f"everwas category add NAME {'-- ' * pattern.startswith('-')}{shlex.quote(pattern)}"


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("everwas.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "cut": cut,
    "json": exact_json.json_text,
    "day": lambda moment, clock: clock.show_day(moment),
    "hours": show_hours,
    "lasting": lambda duration: show_duration(duration)[:-4],
    "count": "{:,}".format,
    "size": decimal,
    "text_of": text_of,
    "command_to_categorise": _command_to_categorise,
}
TEMPLATES.tests |= {
    "id": lambda value: isinstance(value, str) and bool(_ID.fullmatch(value)),
    "web_address": lambda value: isinstance(value, str) and bool(_WEB_ADDRESS.fullmatch(value)),
}
