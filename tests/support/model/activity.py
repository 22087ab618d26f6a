"""Activity's own types and its observers."""

import re
import tomllib
from collections import namedtuple

from tests.support.cluster import ROOT
from tests.support.model.definitions import equal_schema
from tests.support.model.outcomes import Rejected
from tests.support.model.saving import new_version, save, successor

# These definitions are part of the format.
OWN_TYPES = tomllib.loads((ROOT / "procedures/activity/standard_types.toml").read_text())["others"]
WINDOWS, BUCKETS, HOSTS = "app-windows", ["one", "two"], ["desk", "desk", "lap", "unknown"]
Observer = namedtuple("Observer", "head bucket host device")


def ensure_type(model, content):
    if equal := equal_schema(model, content, any_version=True):
        return equal
    if model.type_named(content["resourceName"]):
        raise Rejected(409, "ACTIVITY-1")
    return save(model, new_version("entity_schema", content))["versionId"]


def current_of_own(model, kind):
    """An archived rule applies nowhere, but an archived observer is still its bucket's."""
    return model.current_of(model.type_named(OWN_TYPES[kind]["resourceName"]), include_archived=kind == "observers")


def ensure_rule(model, kind, content):
    if equal := [rule["entityId"] for rule in current_of_own(model, kind) if rule["content"] == content]:
        return model.either(equal)
    return save(model, new_version("business", content, ensure_type(model, OWN_TYPES[kind])))["entityId"]


def require_pattern(pattern):
    try:
        re.compile(pattern)
    except re.error:
        raise Rejected(400) from None


def observers(model):
    """Each keeps the bucket and the host that it came with."""
    firsts = ((head, model.chain(head["entityId"])[0]["content"]) for head in current_of_own(model, "observers"))
    return [Observer(head, first["bucket"], first["host"], head["content"]["host"]) for head, first in firsts]


def own_observer(model, bucket, host):
    return next((o.head for o in observers(model) if (o.bucket, o.host) == (bucket, host)), None)


def device_of(model, bucket, host):
    if own := own_observer(model, bucket, host):
        return own["content"]["host"]
    devices = {observer.device for observer in observers(model) if observer.host == host}
    return devices.pop() if len(devices) == 1 and host != "unknown" else host


def ensure_observer(model, bucket, host):
    if own := own_observer(model, bucket, host):
        return own
    device, schema = device_of(model, bucket, host), ensure_type(model, OWN_TYPES["observers"])
    return move(model, save(model, new_version("business", {"bucket": bucket, "host": host}, schema)), device)


def move(model, head, device):
    if head["content"]["host"] == device:
        return head
    return save(model, successor(head, head["content"] | {"host": device}))
