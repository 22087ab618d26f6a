"""Turning what a file says about one event into an `Event`."""

import json
import re
import reprlib
from datetime import UTC, datetime, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any

from everwas.activity.items import Event, Unusable

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
_LONGEST_SECONDS = 10**12
_DEEPEST = 100
PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?")
# As Python and pandas print a timedelta, and as ISO 8601 writes one.
_CLOCK_DURATION = re.compile(r"(?:(\d{1,9}) days?,? )?(\d{1,9}):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)
_ISO_DURATION = re.compile(r"P(?:(\d{1,9})D)?T(?=\d)(?:(\d{1,9})H)?(?:(\d{1,9})M)?(?:(\d+(?:\.\d+)?)S)?", re.ASCII)
_quoted = json.encoder.encode_basestring_ascii


def _short(value: Any) -> str:
    return f"{value!r:.60}" if isinstance(value, str) else reprlib.repr(value)


def storable(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)


def read_event(where: str, timestamp: Any, duration: Any, data: Any) -> Event | Unusable:
    try:
        start = datetime.fromisoformat(timestamp.strip().upper())
    except (AttributeError, ValueError):
        return Unusable(where, f"The timestamp {_short(timestamp)} is not a time like 2026-10-06T09:00:00Z.")
    if start.tzinfo is None:
        return Unusable(where, f"The timestamp {_short(timestamp)} has no offset, such as Z or +01:00.")
    if isinstance(duration, str):
        duration = _seconds(duration)
    if type(duration) not in (int, Decimal):
        return Unusable(where, f"The duration {_short(duration)} is not a number of seconds.")
    if duration < 0:
        return Unusable(where, "The duration is negative.")
    if not isinstance(data, dict):
        return Unusable(where, "The data is not a JSON object.")
    try:
        start = start.astimezone(UTC)
        end = start + timedelta(microseconds=int(_EXACT.scaleb(min(duration, _LONGEST_SECONDS), 6)))
        identity = identity_of(data).encode()
        # Deeper data could not be stored, and would exhaust the stack of whatever looks into it next.
        if identity.count(b"[") + identity.count(b"{") > _DEEPEST and _depth(data) > _DEEPEST:
            raise RecursionError
        replaced: list[int] = []
        # The identity is ASCII, so it shows cheaply whether there can be anything to replace.
        if b"\\ud" in identity or b"\\u0000" in identity:
            data = _storable_value(data, replaced)
    except OverflowError:
        return Unusable(where, "The event reaches outside the years 0001 to 9999.")
    except RecursionError:
        return Unusable(where, "The data nests too deeply.")
    return Event(where, start, end, data, identity, sum(replaced))


def _seconds(text: str) -> Decimal | str:
    """A duration that is written as text, in seconds; or else the text."""
    if PLAIN_NUMBER.fullmatch(text.strip()):
        return Decimal(text)
    if found := _CLOCK_DURATION.fullmatch(text.strip()) or _ISO_DURATION.fullmatch(text.strip()):
        days, hours, minutes = (int(part or 0) for part in found.groups()[:3])
        return _EXACT.add(((days * 24 + hours) * 60 + minutes) * 60, Decimal(found[4] or 0))
    return text


def _depth(value: Any) -> int:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, members), default=0)


def identity_of(value: Any) -> str:
    """Text that is the same for equal values. Stored ids derive from it, so it must never change."""
    if isinstance(value, str):
        return _quoted(value)
    if isinstance(value, dict):
        return "{" + ",".join([f"{_quoted(key)}:{identity_of(value[key])}" for key in sorted(value)]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(identity_of, value)) + "]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return str(_EXACT.normalize(value)) if value else "0"


def _storable_value(value: Any, replaced: list[int]) -> Any:
    if isinstance(value, str):
        text, count = _UNSTORABLE.subn("\ufffd", value)
        replaced.append(count)
        return text
    if isinstance(value, dict):
        members: dict[str, Any] = {}
        for key in sorted(value, key=lambda key: (key != storable(key), key)):
            name = _storable_value(key, replaced)
            # Two keys may now be alike, and neither may be lost.
            while name in members:
                name += "\ufffd"
            members[name] = _storable_value(value[key], replaced)
        return members
    if isinstance(value, list):
        return [_storable_value(element, replaced) for element in value]
    return value
