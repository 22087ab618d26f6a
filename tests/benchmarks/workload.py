"""A made-up year of activity: nine key events to each foreground period, each with its observation.

Versions are numbered, and version n is the same in every run. An even one is content, and the next
is its observation. 5.1 million of them fill a year.
"""

import hashlib
from datetime import UTC, datetime, timedelta

import orjson

from everwas.client.batch import observation_content, type_content, version_dict

START = datetime(2025, 1, 1, tzinfo=UTC)
SPACING = timedelta(microseconds=12_367_059)
APPS = [f"application-{n}" for n in range(20)]
_START_MILLISECONDS = int(START.timestamp() * 1000)


def id_of(n, kind):
    """Ids rise with n, as a writer's do."""
    time, digits = f"{_START_MILLISECONDS + n:012x}", hashlib.md5(f"{kind}{n}".encode()).hexdigest()
    return f"{time[:8]}-{time[8:]}-7{digits[:3]}-8{digits[3:6]}-{digits[6:18]}"


def version(n, kind, category, content, schema=None):
    return version_dict(id_of(n, f"{kind} entity"), id_of(n, kind), category, content, schema and schema["versionId"])


def field(type_name, **more):
    return {"type": type_name, "nullable": False, "required": True, **more}


def _type(name, /, **fields):
    return version(0, name, "entity_schema", type_content(name, fields))


DEVICES = _type("devices", name=field("string"))
KEYS = _type("key-events", code=field("integer"), action=field("string"), repeat=field("boolean"))
PERIODS = _type("foreground-periods", app=field("string"), title=field("string"))
PRESENCE = _type("presence", status=field("string"))
FLAT_LINKS = _type("flat-links", **{f"link{n}": field("reference") for n in range(4)})
_TAB = {"type": "object", "nullable": False, "fields": {"link": field("reference")}}
NESTED_LINKS = _type("nested-links", window=field("object", fields={"tabs": field("array", items=_TAB)}))
DEVICE = version(0, "device", "business", {"name": "laptop"}, DEVICES)
SET_UP = [DEVICES, KEYS, PERIODS, PRESENCE, FLAT_LINKS, NESTED_LINKS, DEVICE]


def time_of(n):
    return START + n // 2 * SPACING


def _text(moment):
    return f"{moment.isoformat(timespec='microseconds')[:26]}Z"


def _observed(n, kind, schema, content, lasting):
    seen = version(n, kind, "business", content, schema)
    start = time_of(n)
    body = observation_content(
        DEVICE["versionId"], seen["versionId"], _text(start), _text(start + lasting), "Europe/Oslo"
    )
    return [seen, version(n + 1, kind, "observation", body)]


def versions(first, last):
    made = []
    for n in range(first, last, 2):
        if n % 20:
            content = {"code": n * 7 % 101, "action": "down" if n % 4 else "up", "repeat": False}
            made += _observed(n, "main", KEYS, content, timedelta())
        else:
            content = {"app": APPS[n // 20 * 7 % 20], "title": f"Notes on chapter {n % 9973} - Editor"}
            made += _observed(n, "main", PERIODS, content, 10 * SPACING)
    return made


def presence(first, last):
    """A small type: one period for each thousand versions, covering half of their time."""
    pairs = (_observed(n, "small", PRESENCE, {"status": "here"}, 250 * SPACING) for n in range(first, last, 1000))
    return [made for pair in pairs for made in pair]


def corrections(first, last):
    """A next version for each version. An observation gets a later end."""
    made = []
    for n, old in enumerate(versions(first, last), start=first):
        if old["category"] == "observation":
            change = {"endAt": _text(time_of(n) + 11 * SPACING)}
        else:
            change = {"code": 0} if "code" in old["content"] else {"title": "Corrected"}
        ids = {"versionId": id_of(10**7 + n, "correction"), "previousVersionId": old["versionId"]}
        made.append(old | ids | {"content": old["content"] | change})
    return made


def links(first, last, nested):
    """Versions with four references each."""
    target = DEVICE["versionId"]
    if nested:
        schema, content = NESTED_LINKS, {"window": {"tabs": [{"link": target}] * 4}}
    else:
        schema, content = FLAT_LINKS, {f"link{n}": target for n in range(4)}
    return [version(n, "links", "business", content, schema) for n in range(first, last)]


def write_lines(path, count):
    with path.open("wb") as file:
        file.writelines(orjson.dumps(made) + b"\n" for made in SET_UP)
        for first in range(0, count, 10_000):
            file.writelines(orjson.dumps(made) + b"\n" for made in versions(first, min(first + 10_000, count)))


def write_activitywatch(path, events):
    """An export of window events, newest first."""
    with path.open("wb") as file:
        file.write(b'{"buckets":{"w":{"id":"w","type":"currentwindow","hostname":"laptop","events":[')
        for n in reversed(range(events)):
            data = {"app": APPS[n * 7 % 20], "title": f"Notes on chapter {n % 9973} - Editor"}
            event = {"timestamp": time_of(2 * n).isoformat(), "duration": n % 12_000 / 1000, "data": data}
            file.write(orjson.dumps(event) + (b"," if n else b"]}}}"))
