"""What a hidden event keeps of how it counted. No window here has an address, and no browser's name is private."""

import hashlib
import re

from tests.support.model.activity import current_of_own
from tests.support.model.private_text import is_private

BLANK = "(?!)"


def _mark(kind, value):
    return int(hashlib.sha256(f"{kind} {value}".encode()).hexdigest()[:12], 16)


def call_mark(pattern):
    return int(pattern[4:]) if re.fullmatch(r"\(\?!\)\d+", pattern) else _mark("call", pattern)


def _matches(rule, text):
    try:
        return rule["pattern"] and re.search(rule["pattern"], text, re.IGNORECASE if rule.get("ignoreCase") else 0)
    except re.error:
        return False


def _rank(rule):
    return rule.get("priority", 10 * len(rule["name"].split("/"))), rule.get("position", 0), rule["name"]


def marks(model, content, patterns, is_window):
    lost = {"title": content.get("title") if is_window else content.get("label")}
    if "everwasCategory" in extra_of(content):
        lost = {}
    if is_private({"app": content.get("app")}, patterns):
        lost["app"] = content["app"]
    lost = {name: text for name, text in lost.items() if text is not None}
    categories, calls = (
        [r["content"] for r in current_of_own(model, kind)] for kind in ("categories", "presence_rules")
    )
    found = {call_mark(r["pattern"]) for r in calls if is_window and any(_matches(r, text) for text in lost.values())}
    ranks = [
        _rank(r)
        for r in categories
        for name, text in lost.items()
        if name in r.get("fields", lost) and _matches(r, text)
    ]
    if ranks:
        priority, position, name = max(ranks)
        found |= {_mark("category", name), _mark("rank", f"{priority} {position} {name}")}
    return found


def extra_of(content):
    return content["extra"] if isinstance(content.get("extra"), dict) else {}


def without_marks(content):
    rest = {name: value for name, value in extra_of(content).items() if name != "countsAs"}
    return content | {"extra": rest} if rest else content
